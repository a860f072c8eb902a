"""How providers refuse a key and how they fail. The bodies follow their documented formats."""

from tests.models.services import Anthropic, Chat
from tests.support.model_server import http_error

KEY = "made-up-key-0123456789"


def _anthropic(status, kind, message):
    return http_error(status, body={"type": "error", "error": {"type": kind, "message": message}})


def _nvidia(status, title, detail):
    return http_error(status, body={"status": status, "title": title, "detail": detail})


def _openai(status, kind, code, message):
    error = {"message": message, "type": kind, "param": None, "code": code}
    return http_error(status, body={"error": error})


SERVICES = {"openai": Chat, "anthropic": Anthropic, "nvidia": Chat}
REFUSALS = {
    "openai": _openai(
        401, "invalid_request_error", "invalid_api_key", f"Incorrect API key provided: {KEY}."
    ),
    "anthropic": _anthropic(401, "authentication_error", "invalid x-api-key"),
    "nvidia": _nvidia(403, "Forbidden", "Authorization failed"),
}
OUTAGES = {
    "openai": _openai(500, "server_error", None, "The server had an error."),
    "anthropic": _anthropic(529, "overloaded_error", "Overloaded"),
    "nvidia": _nvidia(500, "Internal Server Error", "Inference failed"),
}
