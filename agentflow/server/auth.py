"""Checks the host, origin and token of every request. Only the page's files need no token."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentflow.server.responses import error_response

MAX_BODY_BYTES = 2**20
# Any port, since a tunnel may give the server another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_ONE_RUN = re.compile(r"/api/v1/runs/([^/]+)(/stream|/state|/version|/diff|/files|/lines)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; font-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET",
    "Access-Control-Allow-Headers": "Authorization, Last-Event-ID",
    "Access-Control-Allow-Private-Network": "true",
}


def widget_token(token: str, run: str) -> str:
    """It is derived from the server's token, so it needs no storage and lasts as long."""
    return hmac.new(token.encode(), f"widget {run}".encode(), "sha256").hexdigest()


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        response, added = self._authorize(scope["method"], scope["path"], Headers(scope=scope))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | added)
            await send(message)

        await (response or self._app)(scope, receive, send_with_headers)

    def _authorize(
        self, method: str, path: str, headers: Headers
    ) -> tuple[Response | None, dict[str, str]]:
        """Return the response to send in the application's place, if any, and headers to add."""
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            cure = "Use 127.0.0.1 or localhost."
            return error_response(403, "The Host is not this machine.", cure, code="bad_host"), {}
        if method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/")):
            return None, _ANY_ORIGIN
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if one_run := _ONE_RUN.fullmatch(path):
            if method == "OPTIONS":
                return Response(status_code=204), _ANY_ORIGIN | _PREFLIGHT
            if method == "GET" and _same(given, widget_token(self._token, one_run[1])):
                return None, _ANY_ORIGIN
        if headers.get("origin") not in (None, f"http://{host}"):
            cause = "The request comes from another origin."
            cure = "Another page can read one run, with a widget's token."
            return error_response(403, cause, cure, code="bad_origin"), {}
        if not _same(given, self._token):
            cure = "Send the server's token as `Authorization: Bearer TOKEN`."
            return error_response(401, "The token is missing or wrong.", cure, code="bad_token"), {}
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            cause = f"The body is larger than {MAX_BODY_BYTES:,} bytes."
            return error_response(413, cause, code="body_too_large"), {}
        return None, {}


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode("latin-1"), token.encode())
