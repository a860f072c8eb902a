"""Who may ask what. Every request passes here first, and only the page's files need no token."""

import hmac
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentflow.store.codec import to_json

MAX_BODY_BYTES = 2**20
# Any port, since a tunnel may give the server another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_ONE_RUN = re.compile(r"/api/v1/runs/([^/]+)(/stream|/diff)?")
_ALWAYS = {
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


class Json(JSONResponse):
    """In ASCII, since a model's text may hold a lone surrogate."""

    def render(self, content: object) -> bytes:
        return to_json(content).encode()


def failure(status: int, cause: str, cure: str = "") -> Response:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Json({"error": cause, "cure": cure}, status, challenge)


def widget_token(token: str, run: str) -> str:
    """Derived, so that it needs no storage and lasts as long as the server's token does."""
    return hmac.new(token.encode(), f"widget {run}".encode(), "sha256").hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        own_answer, added = self._judge(scope["method"], scope["path"], Headers(scope=scope))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ALWAYS | added)
            await send(message)

        await (own_answer or self._app)(scope, receive, send_with_headers)

    def _judge(
        self, method: str, path: str, headers: Headers
    ) -> tuple[Response | None, dict[str, str]]:
        """The answer to give in the application's place, if any, and the headers to add."""
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return failure(403, "The Host is not this machine.", "Use 127.0.0.1 or localhost."), {}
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
            cure = "Another page can read one run, with a widget's token."
            return failure(403, "The request comes from another origin.", cure), {}
        if not _same(given, self._token):
            cure = "Send the server's token as `Authorization: Bearer TOKEN`."
            return failure(401, "The token is missing or wrong.", cure), {}
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return failure(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes."), {}
        return None, {}


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode("latin-1"), token.encode())
