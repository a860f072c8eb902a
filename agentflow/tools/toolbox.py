"""The one path of every tool call: validate, approve, middleware, run, redact, truncate."""

import json
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from agentflow.core.commands import Answer
from agentflow.core.errors import AgentflowError, RunHalted, ToolError
from agentflow.core.events import Emit, ToolFinished, ToolStarted
from agentflow.core.messages import ToolCall, ToolResult, ToolSpec
from agentflow.core.protocols import AskUser, Middleware, Tool, ToolRequest, wrapped
from agentflow.core.secrets import Secrets
from agentflow.core.text import clip, headline, listing
from agentflow.tools.arguments import parse_arguments

MAX_RESULT_CHARS = 50_000


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool],
        *,
        task: str | None,
        emit: Emit,
        secrets: Secrets,
        ask_user: AskUser | None = None,
        needs_approval: Collection[str] = (),
        middleware: Sequence[Middleware] = (),
        max_chars: int = MAX_RESULT_CHARS,
    ) -> None:
        self._tools: dict[str, Tool] = {}
        self._task = task
        self._emit = emit
        self._secrets = secrets
        self._ask_user = ask_user
        self._needs_approval = needs_approval
        self._max_chars = max_chars
        self._chain = wrapped(self._run, [layer.tool for layer in middleware])
        for tool in tools:
            self.add(tool)

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self._tools.values())

    def add(self, tool: Tool) -> None:
        self._tools.setdefault(tool.spec.name, tool)

    def runs_unasked(self, name: str) -> bool:
        return name in self._tools and name not in self._needs_approval

    async def call(self, call: ToolCall) -> ToolResult:
        """Every error becomes a failed result, except RunHalted and cancellation."""
        started = time.monotonic()
        # A call that was restored from a checkpoint has its secrets sealed.
        call = replace(call, arguments=self._secrets.unseal(call.arguments))
        try:
            request = self._parse(call)
            await self._require_approval(request)
            result = await self._chain(request)
            result = replace(result, text=self._redact_and_clip(result.text))
        except RunHalted:
            raise
        except AgentflowError as error:
            result = ToolResult(self._redact_and_clip(str(error)), failed=True, code=error.code)
        except Exception as error:
            text = f"{call.name} failed with {type(error).__name__}: {error}"
            result = ToolResult(self._redact_and_clip(text), failed=True, code="tool_crashed")
        self._emit(
            ToolFinished(
                task=self._task,
                call=call.id,
                name=call.name,
                failed=result.failed,
                output=result.text,
                seconds=time.monotonic() - started,
                code=result.code,
            )
        )
        return result

    def _parse(self, call: ToolCall) -> ToolRequest:
        arguments: dict[str, Any] = {}
        try:
            arguments = parse_arguments(call.arguments, self._find(call.name).spec.parameters)
        finally:
            self._emit(
                ToolStarted(
                    task=self._task,
                    call=call.id,
                    name=call.name,
                    brief=headline(self._redact_and_clip(_main_argument(arguments)), 120),
                    arguments=self._redact_and_clip(call.arguments),
                )
            )
        return ToolRequest(call.name, arguments, self._task)

    def _find(self, name: str) -> Tool:
        if name not in self._tools:
            cure = f"Tools: {listing(list(self._tools), 40) or 'none'}."
            raise ToolError(f"There is no tool named {name!r}.", cure, code="unknown_tool")
        return self._tools[name]

    async def _require_approval(self, request: ToolRequest) -> None:
        if request.name not in self._needs_approval:
            return
        # The question is never truncated, since the user must see all that they agree to.
        subject = f"{request.name} {json.dumps(request.arguments, ensure_ascii=False)}"
        answer = await self._ask_user(self._redact(subject)) if self._ask_user else Answer()
        require_granted(request.name, answer)

    async def _run(self, request: ToolRequest) -> ToolResult:
        return await self._find(request.name).run(request.arguments)

    def _redact(self, text: str) -> str:
        # A file name or a JSON escape can bring a lone surrogate, which no encoder accepts.
        return self._secrets.redact(text.encode(errors="replace").decode())

    def _redact_and_clip(self, text: str) -> str:
        return clip(self._redact(text), self._max_chars)


def require_granted(name: str, answer: Answer) -> None:
    """Raise ToolError unless the user has approved the call of this tool."""
    if answer.text:
        cause = f"This call of {name} was not run. The user says: {answer.text}"
        raise ToolError(cause, code="declined")
    if not answer.granted:
        cause = f"The user declined this call of {name}, so it was not run."
        cure = "Do not reach the same end another way. Go on without it, or say what is undone."
        raise ToolError(cause, cure, code="declined")


def _main_argument(arguments: dict[str, Any]) -> str:
    values = [*map(arguments.get, ("command", "pattern", "path")), *arguments.values()]
    return next((value for value in values if isinstance(value, str)), "")
