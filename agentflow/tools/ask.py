"""The `ask` tool, by which the supervisor and the workers put a question to the user."""

from collections.abc import Awaitable, Callable
from typing import Any

from agentflow.core.commands import Answer
from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool
from agentflow.prompts import render

AskQuestion = Callable[[str, str], Awaitable[Answer]]  # It takes the question and the assumption.

_MAX_CHARS = 2_000
_FIELDS = ("question", "assumption")
_SPEC = ToolSpec(
    "ask",
    render("agent.ask_tool"),
    {
        "type": "object",
        "properties": {name: {"type": "string"} for name in _FIELDS},
        "required": list(_FIELDS),
    },
)


def ask_tool(ask: AskQuestion) -> Tool:
    async def run(arguments: dict[str, Any]) -> ToolResult:
        question, assumption = (arguments[name].strip() for name in _FIELDS)
        if not all(0 < len(text) <= _MAX_CHARS for text in (question, assumption)):
            raise ToolError(render("agent.ask_size", most=_MAX_CHARS), code="bad_arguments")
        answer = await ask(question, assumption)
        if answer.text:
            return ToolResult(render("agent.user_message", text=answer.text))
        return ToolResult(render("agent.assume" if answer.granted else "agent.do_not_assume"))

    return Tool(_SPEC, run, read_only=True)
