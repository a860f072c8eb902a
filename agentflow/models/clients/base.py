"""What every client does: send a request through its library, and fill a reply from the stream."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from agentflow.core.messages import ModelRequest
from agentflow.models.errors import ErrorKind, ProviderError, parse_error
from agentflow.models.http_client import HttpClient
from agentflow.models.options import RequestOptions
from agentflow.models.providers import ModelEndpoint
from agentflow.models.stream import StreamAccumulator

# An SDK that is given no key looks for one of its own. HttpClient sends neither.
NO_KEY = "none"

T = TypeVar("T")


class ModelClient(ABC):
    needs_output_limit = False
    # What the client's library knows of the model.
    window: int | None = None
    max_output: int | None = None
    vision: bool | None = None

    def __init__(self, http: HttpClient, endpoint: ModelEndpoint, model: str) -> None:
        self.http = http
        self.endpoint = endpoint
        self.model = model

    @abstractmethod
    def events(self, request: ModelRequest, options: RequestOptions) -> AsyncGenerator[Any, None]:
        """Send the request, and yield what comes back."""

    @abstractmethod
    def add_event(self, reply: StreamAccumulator, event: Any) -> None: ...

    async def stream(
        self, request: ModelRequest, options: RequestOptions, reply: StreamAccumulator
    ) -> AsyncGenerator[None, None]:
        """Fill `reply`, and yield each time that it grows. Every failure is a ProviderError."""
        try:
            async with aclosing(self.events(request, options)) as events:
                async for event in events:
                    size = reply.size
                    self.add_event(reply, event)
                    reply.size = max(reply.size, size + 1)  # Endless empty events must end too.
                    yield
        except Exception as error:
            raise _as_provider_error(error) from None

    async def post(self, send: Callable[[Any], Awaitable[T]], body: dict[str, Any]) -> T:
        """Have an SDK send the body. What fails before it reaches the network is its sign-in."""
        try:
            return await send(body)
        except UnicodeEncodeError:  # A model can write a lone surrogate, which UTF-8 cannot hold.
            clean = json.dumps(body, ensure_ascii=False).encode(errors="replace")
            return await send(json.loads(clean))
        except Exception as error:
            if not self.endpoint.cloud or _our_cause(error):
                raise
            raise ProviderError(ErrorKind.BAD_KEY, str(error)) from None


def _our_cause(error: BaseException | None) -> ProviderError | None:
    while error is not None and not isinstance(error, ProviderError):
        error = error.__cause__
    return error


def _as_provider_error(error: BaseException) -> ProviderError:
    """The libraries wrap our errors in theirs, and raise almost anything on a broken stream."""
    if ours := _our_cause(error):
        return ours
    if body := getattr(error, "body", None):
        return parse_error(200, body if isinstance(body, str) else json.dumps(body))
    cause = f"the reply broke off ({type(error).__name__}: {error})"
    return ProviderError(ErrorKind.TRANSIENT, cause)
