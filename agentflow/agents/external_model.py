"""What an external agent needs when it stands in for a model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agentflow.core.agent import Closable
from agentflow.core.events import Emit
from agentflow.core.messages import Message, ModelLimits, ModelRequest, ToolSpec
from agentflow.core.protocols import Model
from agentflow.models.budget import RunBudget
from agentflow.prompts import render

# A planner that takes no tools writes the arguments of these between tags.
TOOL_TAGS = {"submit_plan": "plan", "try_setup": "try"}
# No context window is given, since an agent shortens its own history. Agents cut longer results.
LIMITS = ModelLimits(vision=True, max_result=30_000)


@dataclass(frozen=True)
class ModelContext:
    folder: Path
    state: Path  # A folder for the agent's session, which commands cannot read.
    emit: Emit
    budget: RunBudget
    writing: Callable[[], AbstractAsyncContextManager[None]] = nullcontext  # As in TaskSession.


class ExternalModel(Model, Closable, Protocol):
    """Closing it ends its program."""


def tagged_tool(request: ModelRequest) -> ToolSpec:
    return next(spec for spec in request.tools if spec.name in TOOL_TAGS)


def conversation_text(messages: Sequence[Message]) -> str:
    """The messages, for a program that has not seen them or has forgotten them."""
    parts = []
    for message in messages:
        calls = (f"\n{call.name} {call.arguments}" for call in message.calls)
        parts.append(f"{render(f'acp.{message.role}_heading')}\n{message.text}{''.join(calls)}")
    return "\n\n".join(parts).strip()
