"""Tells an agent, once for each, of the files that are not being committed."""

from pathlib import Path

from agentflow.core.text import listing
from agentflow.git.changes import Selection
from agentflow.git.large import large_names
from agentflow.prompts import render


class FileNotices:
    def __init__(self, root: Path) -> None:
        self.may_call_back = True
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

    def call_back(self, selection: Selection) -> bool:
        """Whether an agent that has finished needs another turn, to hear of such files.

        An external agent hears nothing during its turn. It is called back only once.
        """
        work = selection.saved.keys() - selection.probably_built
        unheard = {*work, *large_names(self._root, selection.large - self._named)}
        needed = self.may_call_back and not unheard <= self._named
        self.may_call_back &= not needed
        return needed
