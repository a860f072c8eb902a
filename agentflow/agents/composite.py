"""Roles made of other roles, which take turns in one folder."""

from dataclasses import dataclass, replace
from itertools import cycle, islice

from agentflow.agents.reply_tags import extract_tag, requested_changes
from agentflow.core.agent import Turn
from agentflow.core.errors import TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.text import clip
from agentflow.prompts import render

_TURN_CHARS = 6_000


@dataclass(frozen=True)
class GenerateAndVerify:
    generate: str
    verify: str
    max_turns: int

    async def work(self, job: Turn) -> Outcome:
        request, wanted = job.request, None
        for _ in range(self.max_turns):
            outcome = await job.desk.ask(self.generate, request)
            wanted = requested_changes(await job.desk.review(self.verify, outcome))
            if wanted is None:
                return outcome
            request = render("revise", role=self.verify, feedback=wanted)
        raise TaskFailed(f"{self.verify} did not pass it in {self.max_turns} turns: {wanted}")


@dataclass(frozen=True)
class Handoff:
    members: dict[str, str]  # Each role's description. The first begins.
    max_turns: int

    async def work(self, job: Turn) -> Outcome:
        role, said = next(iter(self.members)), job.request or ""
        for _ in range(self.max_turns):
            request = render("handoff", role=role, members=_listed(self.members), said=said)
            outcome = await job.desk.ask(role, request)
            chosen, summary = extract_tag("handoff", outcome.summary)
            if not chosen:
                return outcome
            if chosen[-1] in self.members:
                role, said = chosen[-1], _quoted(role, summary)
            else:
                said = f"There is no {chosen[-1]!r} to hand over to."
        raise TaskFailed(f"The task was still being handed on after {self.max_turns} turns.")


@dataclass(frozen=True)
class Group:
    members: dict[str, str]
    max_turns: int

    async def work(self, job: Turn) -> Outcome:
        said = [job.request or ""]
        for role in islice(cycle(self.members), self.max_turns):
            unheard = "\n\n".join(said[-max(len(self.members) - 1, 1) :])
            request = render("group", role=role, members=_listed(self.members), said=unheard)
            outcome = await job.desk.ask(role, request)
            done, summary = extract_tag("done", outcome.summary)
            if done:
                return replace(outcome, summary=summary or done[0])
            said.append(_quoted(role, summary))
        raise TaskFailed(f"Nobody in the group said that it was done in {self.max_turns} turns.")


def _listed(members: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {about}".rstrip(": ") for name, about in members.items())


def _quoted(role: str, words: str) -> str:
    return f"{role} said:\n{clip(words, _TURN_CHARS)}"
