"""JSON responses, and how a failure becomes one."""

from typing import Any

from starlette.responses import JSONResponse

from agentflow.core.errors import AgentflowError, InputError
from agentflow.store.codec import to_json


class HttpError(InputError):
    """Bad input that has a more exact HTTP status than 400."""

    def __init__(self, status: int, cause: str, cure: str = "", *, code: str) -> None:
        super().__init__(cause, cure, code=code)
        self.status = status


class Json(JSONResponse):
    """It is written in ASCII, since a model's text may hold a lone surrogate."""

    def render(self, content: object) -> bytes:
        return to_json(content).encode()


def error_body(error: AgentflowError) -> dict[str, Any]:
    return {"error": error.cause, "cure": error.cure, "code": error.code}


def error_response(status: int, cause: str, cure: str = "", *, code: str) -> Json:
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Json(error_body(AgentflowError(cause, cure, code=code)), status, challenge)
