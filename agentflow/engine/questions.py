"""Questions for the user. Each pauses only the work that asked."""

import asyncio

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from agentflow.store.journal import Journal


class Questions:
    def __init__(self, journal: Journal, timeout: float) -> None:
        self._journal = journal
        self._state = journal.state
        self._timeout = timeout
        # Nobody waits for these now. The work that asked will ask again, and gets the same id.
        self._abandoned = journal.state.open_questions

    async def ask(self, task: str | None, subject: str, name: str | None = None) -> Answer:
        """A question with a `name` is asked once in a run, however often its step repeats."""
        state = self._state
        name = name or self._take_abandoned(task, subject) or str(len(state.questions) + 1)
        if name not in state.answers:
            self._journal.emit(ev.ApprovalAsked(task=task, approval=name, subject=subject))
            try:
                async with asyncio.timeout(self._timeout):
                    await self._journal.wait_until(lambda: name in state.answers)
            except TimeoutError:
                self.answer(Answer(approval=name), f"Nobody answered in {self._timeout:g} seconds.")
            except asyncio.CancelledError:
                self._abandoned.append(state.questions[name])
                raise
        return Answer(state.answers[name].granted, state.answers[name].text)

    def answer(self, answer: Answer, reason: str = "", *, withdrawn: bool = False) -> None:
        question = self._state.questions.get(answer.approval or "")
        if question and question.approval not in self._state.answers:
            self._journal.emit(
                ev.ApprovalAnswered(
                    task=question.task,
                    approval=question.approval,
                    granted=answer.granted and not answer.text,
                    text=answer.text,
                    reason=reason,
                    withdrawn=withdrawn,
                )
            )

    def withdraw(self, task: str | None = None) -> None:
        """Close the task's open questions, or all of them, so that no answer goes astray."""
        for question in self._state.open_questions:
            if task in (None, question.task):
                self.answer(Answer(approval=question.approval), withdrawn=True)

    def _take_abandoned(self, task: str | None, subject: str) -> str | None:
        for question in self._abandoned:
            if (question.task, question.subject) == (task, subject):
                self._abandoned.remove(question)
                return question.approval
        return None
