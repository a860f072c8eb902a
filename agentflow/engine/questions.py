"""Questions for the user. Each pauses only the work that asked."""

import asyncio
from collections import defaultdict

from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.store.journal import Journal


class Approvals:
    def __init__(self, journal: Journal, timeout: float) -> None:
        self._journal = journal
        self._timeout = timeout
        self._answered: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        # Asked before a resume. The work that asked will ask again, and gets the same question.
        self._left_over = journal.state.open_questions

    async def ask(self, task: str | None, subject: str, name: str | None = None) -> bool:
        """A question with a `name` is asked once in a run, however often its step repeats."""
        state = self._journal.state
        name = name or self._take_left_over(task, subject) or str(len(state.questions) + 1)
        if name not in state.answers:
            self._journal.emit(ev.ApprovalAsked(task=task, approval=name, subject=subject))
            try:
                await asyncio.wait_for(self._answered[name].wait(), self._timeout)
            except TimeoutError:
                self.answer(name, False, f"Nobody answered in {self._timeout:g} seconds.")
            except asyncio.CancelledError:  # Its worker is lost, and the next will ask again.
                self._left_over.append(state.questions[name])
                raise
        return state.answers[name].granted

    async def require_plan(self, outline: str, name: str) -> None:
        if not await self.ask(None, f"Run this plan:\n{outline}", name):
            raise TaskFailed("The plan was not approved.")

    def answer(self, name: str, granted: bool, reason: str = "", withdrawn: bool = False) -> None:
        state = self._journal.state
        if name in state.questions and name not in state.answers:
            self._journal.emit(
                ev.ApprovalAnswered(
                    task=state.questions[name].task,
                    approval=name,
                    granted=granted,
                    reason=reason,
                    withdrawn=withdrawn,
                )
            )
            self._answered[name].set()

    def withdraw_all(self) -> None:
        for asked in self._journal.state.open_questions:
            self.answer(asked.approval, False, withdrawn=True)

    def _take_left_over(self, task: str | None, subject: str) -> str | None:
        for asked in self._left_over:
            if (asked.task, asked.subject) == (task, subject):
                self._left_over.remove(asked)
                return asked.approval
        return None
