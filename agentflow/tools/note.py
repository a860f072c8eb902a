"""The `note` tool, by which a worker tells the other workers something."""

from typing import Any

from agentflow.core.events import Emit, NotePosted
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool
from agentflow.core.text import clip
from agentflow.prompts import render

_MAX_CHARS = 2_000
_SPEC = ToolSpec(
    "note",
    render("agent.note_tool"),
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)


def note_tool(task: str, emit: Emit) -> Tool:
    async def run(arguments: dict[str, Any]) -> ToolResult:
        emit(NotePosted(task=task, text=clip(arguments["text"], _MAX_CHARS)))
        return ToolResult("Posted.")

    return Tool(_SPEC, run, read_only=True)
