"""Puts the HTTP server together, and runs it on the loopback address."""

import asyncio
import os
import socket
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from secrets import token_urlsafe

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from mcp.server.fastmcp.server import StreamableHTTPASGIApp
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from agentflow import __version__
from agentflow.core.errors import AgentflowError, InputError
from agentflow.server.auth import MAX_BODY_BYTES, AuthMiddleware
from agentflow.server.login_links import LoginLinks
from agentflow.server.mcp import mcp_server
from agentflow.server.responses import HttpError, Json, error_body, error_response
from agentflow.server.routes import page, project, runs
from agentflow.server.runner import TOKEN_VARIABLE
from agentflow.server.service import Service
from agentflow.settings.load import load_config
from agentflow.store.runs import RunIsLive

_PAGE = Path(__file__).parent / "page"
_TOOL_CALLS_AT_ONCE = 4
_CLOSING_SECONDS = 3
_SHORTEST_TOKEN = 16


def create_app(service: Service, token: str, links: LoginLinks) -> AuthMiddleware:
    # FastAPI hides this with `catch_warnings` at a route's first use, which is not thread-safe.
    warnings.simplefilter("ignore", UnsupportedFieldAttributeWarning)
    # With no sessions, a client notices nothing of a restart.
    sessions = StreamableHTTPSessionManager(mcp_server(service), json_response=True, stateless=True)
    app = FastAPI(
        title="agentflow",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        lifespan=lambda _: sessions.run(),
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (AgentflowError, RequestValidationError, HTTPException, Exception), _handle_error
        ),
        # FastAPI would add a trace for each request to those of the runs.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.token = service, token
    app.state.tool_calls = asyncio.Semaphore(_TOOL_CALLS_AT_ONCE)
    for routes in (project, runs, page):
        app.include_router(routes.router)
    app.add_route("/mcp", StreamableHTTPASGIApp(sessions), ["POST"])  # type: ignore[arg-type]
    app.add_route("/", partial(_index, links), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_PAGE, check_dir=False))
    return AuthMiddleware(RequestBodyLimitMiddleware(app, MAX_BODY_BYTES), token)


async def _index(links: LoginLinks, request: Request) -> Response:
    if code := request.query_params.get("login"):
        return RedirectResponse(links.redeem(code))
    return FileResponse(_PAGE / "index.html")


async def _handle_error(_: Request, error: Exception) -> Response:
    match error:
        case HttpError():
            return Json(error_body(error), error.status)
        case AgentflowError(code=RunIsLive.code):
            return Json(error_body(error) | {"cure": "Wait for it, or cancel it."}, 409)
        case AgentflowError():
            return Json(error_body(error), 400 if isinstance(error, InputError) else 409)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}." for it in error.errors()[:5])
            cure = "Send JSON with `Content-Type: application/json`, as /openapi.json describes."
            return error_response(400, " ".join(faults), cure, code="bad_request")
        case HTTPException():
            code = "body_too_large" if error.status_code == 413 else "bad_request"
            return error_response(error.status_code, f"{error.detail}.", code=code)
    cure = "The server's output has the details."
    return error_response(500, "agentflow did not expect this.", cure, code="crashed")


class WebServer:
    """It listens from the moment that it is made, so its address can be used at once."""

    def __init__(self, service: Service, port: int) -> None:
        self.given_token = given_token(service.paths.root)
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            cause = f"Port {port} cannot be used: {os.strerror(error.errno or 0)}."
            raise InputError(
                cause, "Choose another with --port.", code="port_unavailable"
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.token = self.given_token or token_urlsafe(32)
        self.login_links = LoginLinks()
        config = uvicorn.Config(
            create_app(service, self.token, self.login_links),
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        self._server.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join(_CLOSING_SECONDS + 1)


def given_token(folder: Path) -> str:
    variables = dict(os.environ)
    with suppress(InputError):  # The page says what is wrong with the settings.
        variables = dict(load_config(folder).env)
    token = variables.get(TOKEN_VARIABLE, "").strip()
    if 0 < len(token) < _SHORTEST_TOKEN:
        cause = f"{TOKEN_VARIABLE} has fewer than {_SHORTEST_TOKEN} characters, so it is guessable."
        cure = "Set a longer one, such as `openssl rand -hex 32` makes, or none."
        raise InputError(cause, cure, code="weak_token")
    return token
