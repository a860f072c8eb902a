"""Questions for the user. Each pauses only the work that asked."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from zlib import crc32

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from agentflow.core.errors import RunHalted
from agentflow.core.state import RunState
from agentflow.prompts import render
from agentflow.store.journal import Journal


class Questions:
    def __init__(self, journal: Journal, timeout: float, *, wait_for_words: bool) -> None:
        self.wait_for_words = wait_for_words  # Otherwise an agent that asks goes on at once.
        self._journal = journal
        self._state = journal.state
        self._timeout = timeout
        self._silence = f"Nobody answered in {timeout:g} seconds."
        # Nobody waits for these now. The work that asked will ask again, and gets the same id.
        self._abandoned = journal.state.open_questions

    async def ask(self, task: str | None, subject: str, name: str | None = None) -> Answer:
        """Ask for approval. Silence is a no.

        A question with a `name` is asked once in a run, however often its step repeats.
        """
        name = name or self._take_abandoned(task, subject) or str(len(self._state.questions) + 1)
        if not await self._wait(ev.ApprovalAsked(task=task, approval=name, subject=subject)):
            self.answer(Answer(approval=name), self._silence)
        return self._answer_to(name)

    async def ask_about_plan(self, subject: str, name: str) -> Answer:
        """Silence interrupts the run, and the question stays open."""
        if not await self._wait(ev.ApprovalAsked(approval=name, subject=subject)):
            cause = f"The plan waits for your approval. {self._silence}"
            raise RunHalted(cause, "Resume the run to be asked again.", code="plan_unanswered")
        return self._answer_to(name)

    async def ask_in_words(self, task: str | None, question: str, assumption: str) -> Answer:
        """An agent's question. It is answered once, and with no answer the assumption stands."""
        state, first = self._state, f"ask-{crc32(ascii((task, question)).encode()):x}"
        name = first
        while (old := state.answers.get(name)) and old.withdrawn:
            name = f"{first}-{old.seq}"
        asked = ev.ApprovalAsked(task=task, approval=name, subject=question, assumption=assumption)
        if name in state.answers or (self.wait_for_words and await self._wait(asked)):
            return self._answer_to(name)
        self._journal.emit(ev.AssumptionMade(task=task, question=question, assumption=assumption))
        self.answer(Answer(approval=name), self._silence, withdrawn=True)
        return Answer(granted=True)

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
            if question.task and question.assumption is not None and answer.text:
                # The other workers may have the same doubt.
                said = render("agent.answered", question=question.subject, text=answer.text)
                self._journal.emit(ev.NotePosted(task=question.task, text=said))

    def withdraw(self, task: str | None = None) -> None:
        """Close the task's open questions, or all of them, so that no answer goes astray."""
        for question in self._state.open_questions:
            if task in (None, question.task):
                self.answer(Answer(approval=question.approval), withdrawn=True)

    async def _wait(self, asked: ev.ApprovalAsked) -> bool:
        """Return whether it has an answer."""
        answers = self._state.answers
        if asked.approval not in answers:
            # After a resume it keeps its words, to which an answer may be on its way.
            self._journal.emit(replace(self._state.questions.get(asked.approval, asked)))
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._timeout):
                        await self._journal.wait_until(lambda: asked.approval in answers)
            except asyncio.CancelledError:
                self._abandoned.append(asked)
                raise
        return asked.approval in answers

    def _answer_to(self, name: str) -> Answer:
        return Answer(self._state.answers[name].granted, self._state.answers[name].text)

    def _take_abandoned(self, task: str | None, subject: str) -> str | None:
        for question in self._abandoned:
            if (question.task, question.subject) == (task, subject):
                self._abandoned.remove(question)
                return question.approval
        return None


def answers_in_words(state: RunState, *, supervisors: bool) -> list[str]:
    """What the user has answered to the supervisor's questions, or else to the workers'."""
    return [
        render("agent.answered", question=question.subject, text=answer.text)
        for name, answer in state.answers.items()
        if answer.text and (answer.task is None) == supervisors
        if (question := state.questions[name]).assumption is not None
    ]


def said_to_supervisor(state: RunState) -> str:
    """The user's answers to the supervisor, and the additions that it has planned for."""
    said = [*answers_in_words(state, supervisors=True), *state.additions[: state.additions_read]]
    return "\n".join(f"- {text}" for text in said)
