"""The interfaces of models, tools, middleware and shells."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from agentflow.core.commands import Answer
from agentflow.core.messages import ModelLimits, ModelRequest, Reply, ToolResult, ToolSpec
from agentflow.core.network import HostFilter
from agentflow.core.outcomes import CommandResult

Q = TypeVar("Q")
A = TypeVar("A")

# Takes a description of what is about to happen, and waits for the user's answer.
AskUser = Callable[[str], Awaitable[Answer]]


class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def limits(self) -> ModelLimits: ...

    async def reply(self, request: ModelRequest) -> Reply:
        """Retry what is worth retrying. Raise RunHalted, ContextOverflow or ModelRefused."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[[dict[str, Any]], Awaitable[ToolResult]]
    read_only: bool = False


@dataclass(frozen=True)
class ToolRequest:
    name: str
    arguments: dict[str, Any]
    task: str | None = None


CallModel = Callable[[ModelRequest], Awaitable[Reply]]
CallTool = Callable[[ToolRequest], Awaitable[ToolResult]]


class Middleware:
    """Subclass this to wrap model and tool calls. The first of a list is the outermost."""

    async def model(self, request: ModelRequest, call: CallModel) -> Reply:
        return await call(request)

    async def tool(self, request: ToolRequest, call: CallTool) -> ToolResult:
        return await call(request)


def wrapped(
    call: Callable[[Q], Awaitable[A]],
    layers: Sequence[Callable[[Q, Callable[[Q], Awaitable[A]]], Awaitable[A]]],
) -> Callable[[Q], Awaitable[A]]:
    """`call` inside the `model` or the `tool` methods of a list of middleware."""
    if not layers:
        return call
    inner = wrapped(call, layers[1:])
    return lambda request: layers[0](request, inner)


class Shell(Protocol):
    """Runs commands in one folder, confined or not. All that it started ends with it."""

    @property
    def folder(self) -> Path: ...

    @property
    def scratch(self) -> Path:
        """A private folder outside `folder`, with the same path for us and for commands."""

    @property
    def private(self) -> Path:
        """The folder that holds `scratch`, and a sandbox's home folder."""

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None,
        network: HostFilter | None = None,
        env: Mapping[str, str] | None = None,
        errors_apart: bool = False,
        on_output: Callable[[bytes], None] | None = None,
    ) -> CommandResult:
        """Run a shell line or an argv to its end. Our keys are redacted from the result.

        In a sandbox, `network` takes the place of `sandbox.allow` for this command.
        `on_output` gets the output in the result's place, whole and not redacted.
        """

    async def start(self, command: str) -> CommandResult:
        """Leave a command running, and return what it printed in its first moments."""

    async def wrap(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
    ) -> tuple[list[str], dict[str, str]]:
        """The argv and whole environment that start a program as one of this shell's commands."""

    async def stop_processes(self) -> None:
        """End all that earlier commands left running. A sandbox's `/tmp` is new after it."""

    async def close(self) -> None: ...
