"""Keeps `apply` from merging a tree that nobody has tested."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError
from agentflow.core.outcomes import Rejection
from agentflow.core.signals import deferring_signals
from agentflow.core.state import RunState
from agentflow.core.text import clip
from agentflow.engine.merge_check import check_merge
from agentflow.git.checkout import UNCHANGED
from agentflow.git.repository import Repository
from agentflow.settings.config import Config

_EVIDENCE_CHARS = 4_000


@dataclass(frozen=True)
class ApplyCheck:
    repo: Repository
    state: RunState
    load_config: Callable[[], Config]  # It is lazy, as a fast-forward needs no secrets.
    emit: ev.Emit

    def __call__(self, ours: str, merged: str) -> None:
        if self._was_judged(ours, merged):
            return
        anyway = f"`agentflow apply {self.state.start.run} --no-check` applies it anyway."
        try:
            rejection = self._check(ours, merged)
        except AgentflowError as error:
            cause = f"The merged result cannot be checked. {error}"
            raise AgentflowError(cause, f"{UNCHANGED} {anyway}", code="cannot_check") from error
        if rejection:
            here = self.repo.current_branch() or "HEAD"
            reason = rejection.reason[:1].upper() + rejection.reason[1:]
            cause = f"The merged result is refused: it must be no worse than {here}. {reason}."
            evidence = clip(rejection.evidence.strip(), _EVIDENCE_CHARS)
            fix = f"`agentflow rebase {self.state.start.run}` has the workers fix it."
            cause, cure = f"{cause}\n\n{evidence}".strip(), f"{UNCHANGED} {fix} {anyway}"
            raise AgentflowError(cause, cure, code="merge_check_failed")

    def _was_judged(self, ours: str, merged: str) -> bool:
        """A run that succeeded unverified is only known to be no worse than its base."""
        end, base = self.state.end, self.state.start.base
        if not (end and end.tip and self._same_tree(end.tip, merged)):
            return False
        is_on_base = base is not None and self._same_tree(base, ours)
        return bool(end.verified or (is_on_base and end.status == "succeeded"))

    def _same_tree(self, recorded: str, commit: str) -> bool:
        return self.repo.rev_parse(f"{recorded}^{{tree}}") == self.repo.tree(commit)

    def _check(self, ours: str, merged: str) -> Rejection | None:
        config = self.load_config()
        if config.settings.check is False:
            return None
        self.emit(ev.Remark(text="The run did not verify this result. Checking it first."))
        repo = Repository.open(config.paths, config.environ, config.secrets)
        events: list[ev.Event] = []

        def emit(event: ev.Event) -> None:
            events.append(event)
            self.emit(event)

        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            checking = loop.create_task(check_merge(config, repo, self.state, ours, merged, emit))
            # Cancelled, it ends its commands and removes its worktree.
            with deferring_signals(partial(loop.call_soon_threadsafe, checking.cancel)):
                rejection = loop.run_until_complete(checking)
        if not (rejection or any(isinstance(event, ev.CheckStarted) for event in events)):
            self.emit(ev.Remark(text="No check was found, so it is not tested.", level="warning"))
        return rejection
