"""Agents made of other roles, which take turns in one folder."""

from dataclasses import dataclass, replace
from itertools import cycle, islice

from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.reply_tags import extract_tag, requested_changes
from agentflow.core.agent import Turn
from agentflow.core.errors import TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.text import clip
from agentflow.prompts import render
from agentflow.settings.schema import Role

_TURN_CHARS = 6_000


@dataclass(frozen=True)
class _CompositeAgent:
    role: Role
    dependencies: AgentDependencies

    def _list_members(self) -> str:
        roles, names = self.dependencies.config.settings.agents, dict.fromkeys(self.role.members)
        lines = (f"- {name}: {roles[name].description if name in roles else ''}" for name in names)
        return "\n".join(line.rstrip(": ") for line in lines)


class LoopAgent(_CompositeAgent):
    """One role works and another verifies, until the work passes."""

    async def take_turn(self, turn: Turn) -> Outcome:
        (generate, verify), turns = self.role.members, self.role.max_turns
        request, wanted = turn.request, None
        for _ in range(turns):
            outcome = await turn.session.run_turn(generate, request)
            wanted = requested_changes(await turn.session.review(verify, outcome))
            if wanted is None:
                return outcome
            request = render("revise", role=verify, feedback=wanted)
        raise TaskFailed(f"{verify} did not pass it in {turns} turns: {wanted}", code="not_passed")


class HandoffAgent(_CompositeAgent):
    """The first member begins, and each names the next."""

    async def take_turn(self, turn: Turn) -> Outcome:
        role, said = self.role.members[0], turn.request or ""
        for _ in range(self.role.max_turns):
            request = render("handoff", role=role, members=self._list_members(), said=said)
            outcome = await turn.session.run_turn(role, request)
            chosen, summary = extract_tag("handoff", outcome.summary)
            if not chosen:
                return outcome
            if chosen[-1] in self.role.members:
                role, said = chosen[-1], _quoted(role, summary)
            else:
                said = render("agent.unknown_handoff", role=repr(chosen[-1]))
        cause = f"The task was still being handed on after {self.role.max_turns} turns."
        raise TaskFailed(cause, code="too_many_turns")


class GroupAgent(_CompositeAgent):
    """The members take turns in order, until one says that the task is done."""

    async def take_turn(self, turn: Turn) -> Outcome:
        members, said = dict.fromkeys(self.role.members), [turn.request or ""]
        for role in islice(cycle(members), self.role.max_turns):
            unread = "\n\n".join(said[-max(len(members) - 1, 1) :])
            request = render("group", role=role, members=self._list_members(), said=unread)
            outcome = await turn.session.run_turn(role, request)
            done, summary = extract_tag("done", outcome.summary)
            if done:
                return replace(outcome, summary=summary or done[0])
            said.append(_quoted(role, summary))
        cause = f"Nobody in the group said that it was done in {self.role.max_turns} turns."
        raise TaskFailed(cause, code="too_many_turns")


def _quoted(role: str, text: str) -> str:
    return f"{role} said:\n{clip(text, _TURN_CHARS)}"
