"""One open session with a server. This is the only module that imports the MCP libraries."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx
from langchain_mcp_adapters.sessions import create_session
from mcp import ClientSession, McpError, types

from agentflow.core.errors import ToolError
from agentflow.core.messages import Image, ToolResult, ToolSpec
from agentflow.process import (
    interpreter,
    script_environment,
    temporary_folder,
    with_parent_lifetime,
)
from agentflow.tools.mcp import relay
from agentflow.tools.mcp.server import LocalLaunch, RemoteLaunch

T = TypeVar("T")

START_SECONDS = 60
CLOSE_SECONDS = 10
MAX_TOOL_PAGES = 50
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SESSION_FORGOTTEN = 32600  # What the client reports when a remote server has restarted.


class McpSession:
    """The library needs a session closed by the task that opened it, so one task owns it."""

    def __init__(self, launch: LocalLaunch | RemoteLaunch) -> None:
        # Without a handler, the library's tracebacks would go to the terminal.
        logging.getLogger("mcp").handlers = [logging.NullHandler()]
        self._ready: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._end_reason = ""
        self._owner = asyncio.create_task(self._keep_open(launch))

    @property
    def ended(self) -> bool:
        return self._closing.is_set()

    async def tools(self) -> list[ToolSpec]:
        return await self._request(_list_tools, START_SECONDS)

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> ToolResult:
        params = types.CallToolRequestParams(name=name, arguments=arguments)
        request = types.ClientRequest(types.CallToolRequest(params=params))
        # `call_tool` would first list the tools again, to check output that we only show.
        reply = await self._request(
            lambda it: it.send_request(request, types.CallToolResult), timeout
        )
        return _result(reply)

    async def close(self) -> None:
        self._closing.set()
        await asyncio.wait([self._owner], timeout=CLOSE_SECONDS)
        self._owner.cancel()
        await asyncio.wait([self._owner])

    async def _keep_open(self, launch: LocalLaunch | RemoteLaunch) -> None:
        with temporary_folder() as folder, Path(folder, "log").open("w+b") as log:
            try:
                async with (
                    create_session(self._adapter_config(launch, log.name)) as client,
                    anyio.create_task_group() as group,
                ):
                    group.start_soon(self._initialize, client)
                    await self._closing.wait()
                    group.cancel_scope.cancel()
            except Exception as error:
                self._abort(_describe(error))
            finally:
                self._closing.set()
                self._end_reason = log.read().decode(errors="replace").strip() or self._end_reason

    async def _initialize(self, client: ClientSession) -> None:
        await client.initialize()
        self._ready.set_result(client)

    async def _request(self, send: Callable[[ClientSession], Awaitable[T]], timeout: float) -> T:
        """If the session has ended, the caller puts the server's name before the error's text."""
        client = await self._while_open(asyncio.shield(self._ready), START_SECONDS)
        try:
            return await self._while_open(send(client), timeout)
        except McpError as error:
            message = error.error.message
            if message != "Connection closed" and error.error.code != _SESSION_FORGOTTEN:
                raise ToolError(message, code="mcp_error") from None
            self._abort(message)
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            pass
        except ValueError:
            raise ToolError("The server's reply is not valid MCP.", code="mcp_error") from None
        await self.close()
        raise ToolError(f"stopped. {self._end_reason}", code="mcp_server_stopped")

    async def _while_open(self, work: Awaitable[T], timeout: float) -> T:
        """A failed transport ends the owner task, but would leave its requests waiting for ever."""
        pending = asyncio.ensure_future(work)
        either: list[asyncio.Future[Any]] = [pending, self._owner]
        try:
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if pending.done():
                return pending.result()
        finally:
            pending.cancel()
        if self._owner.done():
            raise ToolError(f"stopped. {self._end_reason}", code="mcp_server_stopped")
        self._abort("Another call to it hung.")
        raise ToolError(f"did not answer in {timeout:g} s.", code="mcp_timeout")

    def _adapter_config(self, launch: LocalLaunch | RemoteLaunch, log: str) -> Any:
        if isinstance(launch, RemoteLaunch):
            return {
                "transport": launch.transport,
                "url": launch.url,
                "headers": launch.headers,
                "sse_read_timeout": None,  # An open session is silent between calls.
                "httpx_client_factory": self._http_client,
            }
        command, *args = with_parent_lifetime(
            [str(interpreter()), "-IS", relay.__file__, log, *launch.argv]
        )
        # It is hex-encoded, since the adapter would expand whatever looks like a variable.
        env = script_environment() | {relay.ENVIRONMENT: json.dumps(launch.env).encode().hex()}
        return {
            "transport": "stdio",
            "command": command,
            "args": args,
            "env": env,
            "cwd": launch.folder,
        }

    def _http_client(self, **options: Any) -> httpx.AsyncClient:
        async def watch(response: httpx.Response) -> None:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            response.stream = _MonitoredBody(response.stream, self._abort)

        return httpx.AsyncClient(**options, event_hooks={"response": [watch]})

    def _abort(self, reason: str) -> None:
        self._end_reason = self._end_reason or reason
        self._closing.set()


class _MonitoredBody(httpx.AsyncByteStream):
    """Reports an oversize message or a lost connection, which the client would hide."""

    def __init__(self, body: httpx.AsyncByteStream, abort: Callable[[str], None]) -> None:
        self._body = body
        self._abort = abort

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in self._body:
                ends_event = b"\n\n" in chunk or b"\r\n\r\n" in chunk
                size = 0 if ends_event else size + len(chunk)
                if size > relay.MAX_MESSAGE_BYTES:
                    raise httpx.ReadError(relay.TOO_LARGE)
                yield chunk
        except httpx.TransportError as error:
            self._abort(_describe(error))
            raise

    async def aclose(self) -> None:
        await self._body.aclose()


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx.HTTPStatusError):  # Its own text has the URL, which may hold a key.
        status = error.response.status_code
        cure = " Check its key." if status in (401, 403) else ""
        return f"It answered HTTP {status}.{cure}"
    if isinstance(error, httpx.LocalProtocolError):  # Its own text quotes the header.
        return "One of its headers has a character that HTTP does not allow."
    return str(error) or type(error).__name__


async def _list_tools(client: ClientSession) -> list[ToolSpec]:
    specs: list[ToolSpec] = []
    params = None
    for _ in range(MAX_TOOL_PAGES):
        page = await client.list_tools(params=params)
        specs += [ToolSpec(t.name, t.description or "", t.inputSchema) for t in page.tools]
        if not page.nextCursor:
            break
        params = types.PaginatedRequestParams(cursor=page.nextCursor)
    return specs


def _result(reply: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in reply.content]
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join(part for part in parts if isinstance(part, str))
    if not text and reply.structuredContent is not None:
        text = json.dumps(reply.structuredContent, ensure_ascii=False)
    return ToolResult(text, reply.isError, images, code="mcp_error" if reply.isError else None)


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ImageContent() if block.mimeType in IMAGE_TYPES:
            return Image(block.mimeType, block.data)
        case types.ResourceLink():
            return f"{block.name}: {block.uri}"
    return f"[{block.type} content that cannot be shown]"
