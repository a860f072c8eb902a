"""Tells an agent, once for each, of the files that are not being committed."""

from pathlib import Path

from agentflow.core.text import listing
from agentflow.git.changes import Selection
from agentflow.git.large import large_names
from agentflow.prompts import render


class FileNotices:
    def __init__(self, root: Path) -> None:
        self.may_ask_for_turn = True
        self._root = root
        self._named: set[str] = set()

    def take(self, selection: Selection) -> str:
        """Empty if there is nothing new to tell."""
        reasons: dict[str, list[str]] = {}
        for path, why in sorted((selection.excluded | selection.saved).items()):
            if path not in self._named:
                reasons.setdefault(why, []).append(path)
        lines = [
            f"Not committed: {listing(paths)}. {'Each' if paths[1:] else 'It'} {why}."
            for why, paths in reasons.items()
        ]
        parts = [render("notice_uncommitted", reasons="\n".join(lines))] if lines else []
        if names := large_names(self._root, selection.large - self._named):
            parts.append(render("notice_large", paths=listing(names)))
        self._named.update(selection.excluded, selection.saved, selection.large)
        return "\n\n".join(parts)

    def need_a_turn(self, selection: Selection) -> bool:
        """Whether an agent that has finished needs another turn, to be told of such files.

        An external agent gets no notice during its turn. It gets only one such turn.
        """
        work = selection.saved.keys() - selection.probably_built
        untold = {*work, *large_names(self._root, selection.large - self._named)}
        needed = self.may_ask_for_turn and not untold <= self._named
        self.may_ask_for_turn &= not needed
        return needed
