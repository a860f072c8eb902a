"""agentflow as an MCP server, for an editor or another agent."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import Field

from agentflow import __version__
from agentflow.api import Project
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.messages import ToolResult
from agentflow.core.protocols import Tool
from agentflow.core.report import Report
from agentflow.core.threads import in_thread
from agentflow.server import calls
from agentflow.server.service import Service
from agentflow.tools.functions import function_tool

_INSTRUCTIONS = (
    "agentflow splits a coding task among parallel workers, and gives one tested git branch. "
    "Call deploy, then watch until the status is not `running`, then diff."
)
_DIFF_CHARS = 60_000
_WATCH_SECONDS = 50  # Most clients give up on a call after a minute.
_Run = Annotated[str, Field(description="A run's id, or a unique prefix.")]
_Team = Annotated[str | None, Field(description="The path of a team's file in the repository.")]


@dataclass(frozen=True)
class _Actions:
    """Each method is a tool, and its docstring is what the calling model reads."""

    service: Service

    async def plan(self, task: str, team: _Team = None) -> Report:
        """Show how a task would be split among workers. No run starts and nothing changes."""
        path = await in_thread(self.service.trusted, team) if team else None
        project = Project(self.service.paths.root, **self.service.options)
        return vars(await project.aplan(task, team=path))

    def deploy(
        self,
        task: str,
        team: _Team = None,
        count: Annotated[int | None, Field(ge=1, le=256, description="Workers at once.")] = None,
        follows: Annotated[str | None, Field(description="An ended run to build on.")] = None,
    ) -> Report:
        """Start a run from the last commit, and return at once. Workers see only `task` and the
        repository, so say all that they need. The result is a branch; the checkout is untouched."""
        return self.service.deploy(task, team, follows, count=count)

    def run_flow(self, flow: str, inputs: dict[str, Any] | None = None) -> Report:
        """Start the flow file at this path in the repository, and return at once."""
        return self.service.run(flow, inputs, None)

    def runs(self) -> Report:
        """List the twenty newest runs of this repository."""
        reports = self.service.runs.reports(self.service.runs.all()[:20])
        keys = ("run", "status", "verified", "reason", "goal")
        return _in_utf8({"runs": [{key: report[key] for key in keys} for report in reports]})

    def watch(self, run: _Run, seconds: Annotated[float, Field(ge=0)] = 30) -> Report:
        """Return the run's report when it ends, needs an approval, or after `seconds` (at most
        50). Call again while its status is `running`."""
        stored = self.service.find(run)
        state = stored.wait_until(lambda now: now.open_questions, min(seconds, _WATCH_SECONDS))
        doing = {name: task.action for name, task in state.tasks.items() if task.action}
        return _in_utf8(stored.report() | {"doing": doing})

    def diff(self, run: _Run, task: str | None = None) -> Report:
        """What applying the run would add now, or what one task changed, as a unified diff."""
        return self.service.diff(self.service.find(run), task, _DIFF_CHARS)

    def steer(self, run: _Run, task: str, text: str) -> Report:
        """Tell the worker of an unfinished task something. It gets it at its next model call."""
        self.service.find(run).send(task, text)
        return {"message": "Sent."}

    def approve(self, run: _Run, granted: bool = True, approval: str | None = None) -> Report:
        """Answer one of the report's `approvals`, by default the oldest. The question is for the
        user: ask them first."""
        return {"message": self.service.approve(self.service.find(run), granted, approval)}

    def cancel(self, run: _Run) -> Report:
        """Stop a run. Its work is saved, and it can be resumed."""
        return self.service.cancel(self.service.find(run))

    def resume(self, run: _Run) -> Report:
        """Go on with an interrupted run, and return at once."""
        return self.service.resume(self.service.find(run))


def _in_utf8(report: Report) -> Report:
    """A model's text may hold a lone surrogate, which MCP cannot send."""
    return dict(json.loads(json.dumps(report, ensure_ascii=False).encode(errors="replace")))


def mcp_server(service: Service) -> Server:
    do = _Actions(service)
    reading: list[Callable[..., Any]] = [do.plan, do.runs, do.watch, do.diff]
    acting: list[Callable[..., Any]] = [do.deploy, do.run_flow, do.steer, do.approve, do.cancel]
    ours = {
        action.__name__: function_tool(action, read_only=action in reading)
        for action in (*reading, *acting, do.resume)
    }
    server = Server("agentflow", __version__, _INSTRUCTIONS)

    def team_tools() -> dict[str, Tool]:
        own = calls.python_tools(service.config())
        return {f"team_{name}" if name in ours else name: tool for name, tool in own.items()}

    @server.list_tools()  # type: ignore[no-untyped-call, untyped-decorator]
    async def list_tools() -> list[types.Tool]:
        tools = ours
        with suppress(InputError):  # Whatever is called next says what is wrong with the settings.
            tools = ours | await in_thread(team_tools)
        return [_listed(name, tool) for name, tool in tools.items()]

    @server.call_tool(validate_input=False)  # type: ignore[untyped-decorator]
    async def call_tool(name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            if name in ours:
                result = await ours[name].run(arguments)
                return _answer(result, json.loads(result.text))
            if not (tool := (await in_thread(team_tools)).get(name)):
                raise InputError(f"There is no tool {name!r}.")
            config = await in_thread(service.config)
            return _answer(await calls.call_tool(config, tool.spec.name, arguments))
        except AgentflowError as error:
            return _answer(ToolResult(str(error), failed=True))

    return server


def _listed(name: str, tool: Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=tool.spec.description,
        inputSchema=tool.spec.parameters,
        annotations=types.ToolAnnotations(readOnlyHint=tool.read_only),
    )


def _answer(result: ToolResult, data: Report | None = None) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.text)]
    for image in result.images:
        content += [types.ImageContent(type="image", data=image.base64, mimeType=image.media_type)]
    return types.CallToolResult(content=content, structuredContent=data, isError=result.failed)


async def serve_stdio(service: Service) -> None:
    server = mcp_server(service)
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as client:
        os.dup2(2, 1)  # What the team's Python tools print must not reach the protocol.
        async with stdio_server(stdout=anyio.wrap_file(client)) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
