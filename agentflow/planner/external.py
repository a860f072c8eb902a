"""An external agent in the place of the supervisor's model."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from secrets import token_hex

from agentflow.agents.external import ExternalAgent
from agentflow.agents.reply_tags import extract_tag, parse_json
from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.events import Emit
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, ToolCall, Usage
from agentflow.core.threads import in_thread
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.prompts import render

_HEADINGS = {
    "system": "",
    "user": "# Request\n",
    "assistant": "# Your reply\n",
    "tool": "# The result\n",
}


@dataclass(frozen=True)
class ExternalPlanner:
    """It reads a throwaway checkout of the run's tip. It calls one tool, by writing a tag."""

    agent: ExternalAgent
    repo: Repository
    run: str
    tip: Callable[[], str]
    emit: Emit
    tool: str = "submit_plan"
    tag: str = "plan"

    @property
    def name(self) -> str:
        return self.agent.name

    async def limits(self) -> ModelLimits:
        return ModelLimits()

    async def reply(self, request: ModelRequest) -> Reply:
        # No task's id starts with an underscore.
        worktree = await in_thread(Worktree.add, self.repo, self.run, f"_{self.tag}", self.tip())
        try:
            prompt = _prompt(request, self.tool, self.tag)
            said = await self.agent.ask(
                worktree.path, self.emit, request.task, prompt, read_only=True
            )
        except TaskFailed as failure:
            cure = f"\nSee that `{self.name}` works on its own."
            raise RunHalted(failure.cause, cure, code=failure.code) from None
        finally:
            await in_thread(worktree.remove)
        plans, text = extract_tag(self.tag, said)
        calls = [ToolCall(token_hex(4), self.tool, _arguments(plan)) for plan in plans[-1:]]
        return Reply(Message("assistant", text, tuple(calls)), Usage(), self.name)


def _prompt(request: ModelRequest, tool: str, tag: str) -> str:
    """It keeps nothing from one run to the next, so it is told the whole conversation."""
    schema = next(spec.parameters for spec in request.tools if spec.name == tool)
    parts = []
    for message in request.messages:
        text = message.text + "".join(
            f"\n<{tag}>{call.arguments}</{tag}>" for call in message.calls
        )
        parts.append(_HEADINGS[message.role] + text)
    return "\n\n".join(
        [*parts, render("external_plan", schema=json.dumps(schema), tool=tool, tag=tag)]
    )


def _arguments(plan: str) -> str:
    try:
        value = parse_json(plan)
    except ValueError:
        return plan  # The tool says what is wrong with it.
    return json.dumps({"tasks": value} if isinstance(value, list) else value, ensure_ascii=False)
