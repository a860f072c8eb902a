"""Offers our tools to an agent over MCP, and holds each call until the tool loop answers it."""

import asyncio
import json
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from secrets import compare_digest, token_hex
from typing import Any

from aiohttp import web

from agentflow import __version__
from agentflow.agents.presets import SERVER
from agentflow.core.messages import ToolCall, ToolResult, ToolSpec
from agentflow.prompts import render
from agentflow.tools.arguments import declare

ANSWER_SECONDS = 50  # Most clients give up on a call after a minute.
WAIT = declare("wait", render("acp.wait_tool"), {"call": "string"})
_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_READ_ONLY = ("read", "grep")  # An agent sends several calls of these at once.
_MAX_CALL_BYTES = 16 * 2**20


class ToolServer:
    """Written on aiohttp, since the MCP library's server needs an ASGI server and a task."""

    def __init__(self, specs: Sequence[ToolSpec], on_call: Callable[[], None]) -> None:
        self.specs = [*specs, WAIT]
        self.login = f"Bearer {token_hex(16)}"  # Others on this machine share the loopback.
        self.received = 0
        self.new_calls: list[ToolCall] = []
        self.notices: list[str] = []  # They go with whichever result the agent gets next.
        self._on_call = on_call
        self._results: dict[str, asyncio.Future[ToolResult]] = {}

    async def __aenter__(self) -> "ToolServer":
        app = web.Application(client_max_size=_MAX_CALL_BYTES)
        app.router.add_post("/mcp", self._post)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
        )
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def answer(self, call: str, result: ToolResult) -> None:
        if (future := self._results.get(call)) and not future.done():
            future.set_result(result)

    async def _post(self, request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not compare_digest(given, self.login.encode()):
            raise web.HTTPForbidden
        try:
            message = await request.json()
        except ValueError:
            message = None
        match message:
            case {"id": number, "method": str(method)}:
                answer = await self._respond(method, message.get("params"))
                return web.json_response({"jsonrpc": "2.0", "id": number, **answer})
            case dict():
                return web.Response(status=202)
        return web.json_response({"jsonrpc": "2.0", "id": None, **_error(-32700)}, status=400)

    async def _respond(self, method: str, params: Any) -> dict[str, Any]:
        match method, params:
            case "initialize", {"protocolVersion": asked}:
                version = asked if asked in _PROTOCOL_VERSIONS else _PROTOCOL_VERSIONS[0]
                about = {"serverInfo": {"name": SERVER, "version": __version__}}
                return {
                    "result": {"protocolVersion": version, "capabilities": {"tools": {}}, **about}
                }
            case "ping", _:
                return {"result": {}}
            case "tools/list", _:
                return {"result": {"tools": [*map(_describe, self.specs)]}}
            case "tools/call", {"name": str(name)}:
                result = await self._call(name, params.get("arguments") or {})
                text, self.notices = "\n\n".join([result.text, *self.notices]), []
                return {"result": _content(replace(result, text=text))}
        return _error(-32601)

    async def _call(self, name: str, arguments: Any) -> ToolResult:
        self.received += 1
        if name == WAIT.name:
            call = str(arguments.get("call")) if isinstance(arguments, dict) else ""
            if call not in self._results:
                return ToolResult(render("acp.no_such_call"), failed=True)
        else:
            call = f"call_{token_hex(4)}"
            self._results[call] = asyncio.get_running_loop().create_future()
            self.new_calls.append(ToolCall(call, name, json.dumps(arguments, ensure_ascii=False)))
            self._on_call()
        await asyncio.wait([result := self._results[call]], timeout=ANSWER_SECONDS)
        if not result.done():
            return ToolResult(render("acp.still_running", call=call))
        self._results.pop(call, None)
        return result.result()


def _describe(spec: ToolSpec) -> dict[str, Any]:
    described = {"name": spec.name, "description": spec.description, "inputSchema": spec.parameters}
    return {**described, "annotations": {"readOnlyHint": spec.name in _READ_ONLY}}


def _content(result: ToolResult) -> dict[str, Any]:
    images = [
        {"type": "image", "data": image.base64, "mimeType": image.media_type}
        for image in result.images
    ]
    return {"content": [{"type": "text", "text": result.text}, *images], "isError": result.failed}


def _error(code: int) -> dict[str, Any]:
    message = "Parse error" if code == -32700 else "Method not found"
    return {"error": {"code": code, "message": message}}
