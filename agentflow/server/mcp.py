"""agentflow as an MCP server, for an editor or another agent."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import Field

from agentflow import __version__
from agentflow.core.commands import Deploy, Drop, Rebase, Resume, Retry, RunFlow, Send
from agentflow.core.errors import AgentflowError, InputError, ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.protocols import Tool
from agentflow.core.report import Report
from agentflow.core.threads import in_thread
from agentflow.prompts import render
from agentflow.server import tool_calls
from agentflow.server.flows import trusted_path
from agentflow.server.responses import error_body
from agentflow.server.service import Service, answer, cancel
from agentflow.tools.functions import function_tool

_DIFF_CHARS = 60_000
_WATCH_SECONDS = 50  # Most clients give up on a call after a minute.
_READ_ONLY = ("plan", "runs", "watch", "diff")
_Run = Annotated[str, Field(description=render("mcp_server.run_parameter"))]
_Team = Annotated[str | None, Field(description=render("mcp_server.team_parameter"))]
_Count = Annotated[
    int | None, Field(ge=1, le=256, description=render("mcp_server.count_parameter"))
]
_Follows = Annotated[str | None, Field(description=render("mcp_server.follows_parameter"))]
_Branch = Annotated[str | None, Field(description=render("mcp_server.branch_parameter"))]
_ReviewPlan = Annotated[bool | None, Field(description=render("mcp_server.review_parameter"))]
_Ask = Annotated[bool | None, Field(description=render("mcp_server.ask_parameter"))]


@dataclass(frozen=True)
class _McpTools:
    """Each method is a tool. The descriptions are in `prompts/mcp_server.toml`."""

    service: Service

    async def plan(self, task: str, team: _Team = None) -> dict[str, Any]:
        path = await in_thread(trusted_path, self.service.paths, team) if team else None
        return vars(await self.service.project().aplan(task, team=path))

    def deploy(
        self,
        task: str,
        team: _Team = None,
        count: _Count = None,
        follows: _Follows = None,
        branch: _Branch = None,
        review_plan: _ReviewPlan = None,
        ask: _Ask = None,
    ) -> Report:
        command = Deploy(task, team or None, (), follows or None, branch or None)
        return self.service.start(command, count=count, review_plan=review_plan or None, ask=ask)

    def run_flow(self, flow: str, inputs: dict[str, Any] | None = None) -> Report:
        return self.service.start(RunFlow(flow, inputs or {}))

    def resume(self, run: _Run) -> dict[str, Any]:
        return _in_utf8(self.service.continue_run(Resume(run)))

    def retry(
        self, run: _Run, tasks: list[str] | None = None, text: str | None = None
    ) -> dict[str, Any]:
        return _in_utf8(self.service.continue_run(Retry(run, tuple(tasks or ()), text or None)))

    def drop(self, run: _Run, task: str) -> dict[str, Any]:
        return _in_utf8(self.service.continue_run(Drop(run, task)))

    def rebase(self, run: _Run, onto: str | None = None) -> dict[str, Any]:
        return _in_utf8(self.service.continue_run(Rebase(run, onto or None)))

    def open(self, run: _Run, task: str | None = None) -> dict[str, Any]:
        return self.service.open(self.service.find(run), task or None)

    def runs(self) -> dict[str, Any]:
        reports = self.service.runs.reports(self.service.runs.all()[:20])
        keys = ("run", "status", "verified", "reason", "code", "goal", "applied", "pr")
        return _in_utf8({"runs": [{key: report.get(key) for key in keys} for report in reports]})

    def watch(self, run: _Run, seconds: Annotated[float, Field(ge=0)] = 30) -> dict[str, Any]:
        stored = self.service.find(run)
        state = stored.wait_until(lambda now: now.open_questions, min(seconds, _WATCH_SECONDS))
        doing = {name: task.action for name, task in state.tasks.items() if task.action}
        return _in_utf8({**stored.report(), "doing": doing})

    def diff(
        self, run: _Run, task: str | None = None, paths: list[str] | None = None
    ) -> dict[str, Any]:
        return self.service.diff(self.service.find(run), task, paths or (), _DIFF_CHARS)

    def steer(self, run: _Run, task: str, text: str) -> dict[str, Any]:
        self.service.find(run).send(task, text)
        return {"message": Send(task, text).receipt}

    def approve(
        self,
        run: _Run,
        granted: bool | None = None,
        approval: str | None = None,
        text: str | None = None,
    ) -> dict[str, Any]:
        return {"message": answer(self.service.find(run), granted, approval, text)}

    def cancel(self, run: _Run) -> Report:
        return cancel(self.service.find(run))


def _in_utf8(data: dict[str, Any]) -> dict[str, Any]:
    """A model's text may hold a lone surrogate, which MCP cannot send."""
    return dict(json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace")))


def _own_tool(service: Service, name: str) -> Tool:
    tool = function_tool(getattr(_McpTools(service), name), read_only=name in _READ_ONLY)
    return replace(tool, spec=replace(tool.spec, description=render(f"mcp_server.{name}")))


def mcp_server(service: Service) -> Server:
    ours = {name: _own_tool(service, name) for name in vars(_McpTools) if name[0] != "_"}
    server = Server("agentflow", __version__, render("mcp_server.instructions"))

    def team_tools() -> dict[str, Tool]:
        own = tool_calls.python_tools(service.config())
        return {f"team_{name}" if name in ours else name: tool for name, tool in own.items()}

    @server.list_tools()  # type: ignore[no-untyped-call, untyped-decorator]
    async def list_tools() -> list[types.Tool]:
        tools = ours
        with suppress(InputError):  # Whatever is called next says what is wrong with the settings.
            tools = ours | await in_thread(team_tools)
        return [_describe(name, tool) for name, tool in tools.items()]

    @server.call_tool(validate_input=False)  # type: ignore[untyped-decorator]
    async def call_tool(name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            if name in ours:
                result = await ours[name].run(arguments)
                return _call_result(result, json.loads(result.text))
            if not (tool := (await in_thread(team_tools)).get(name)):
                raise InputError(f"There is no tool {name!r}.", code="unknown_tool")
            config = await in_thread(service.config)
            result = await tool_calls.call_tool(config, tool.spec.name, arguments)
            failure = error_body(ToolError(result.text, code=result.code))
            return _call_result(result, failure if result.failed else None)
        except AgentflowError as error:
            text = f"{error.cause.rstrip()} [{error.code}] {error.cure}".rstrip()
            return _call_result(ToolResult(text, failed=True), error_body(error))

    return server


def _describe(name: str, tool: Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=tool.spec.description,
        inputSchema=tool.spec.parameters,
        annotations=types.ToolAnnotations(readOnlyHint=tool.read_only),
    )


def _call_result(result: ToolResult, data: dict[str, Any] | None = None) -> types.CallToolResult:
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
