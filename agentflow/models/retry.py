"""When to retry a failed request, and which error to raise when retrying is over."""

import random
from time import monotonic

from agentflow.core.errors import AgentflowError, ContextOverflow, ModelRefused, RunHalted
from agentflow.models.connection import ModelConnection
from agentflow.models.errors import ErrorKind, ProviderError
from agentflow.models.providers import ModelEndpoint
from agentflow.models.quirks import quirks_of

FIRST_DELAY = 0.25
MAX_DELAY = 20.0
# An address that has never answered is more likely wrong than down.
NEVER_REACHED_SECONDS = 2.0
# How long one of the default models may fail before the next one is tried.
FALLBACK_SECONDS = 30.0


class RetryPolicy:
    """Tracks the failures of one request."""

    def __init__(self, outage_timeout: float) -> None:
        self._outage_timeout = outage_timeout
        self._failures = 0
        self._failing_since = 0.0

    def has_lasted(self, error: ProviderError, last_reply: float) -> bool:
        """Whether the model has answered nobody for so long that another would be better."""
        since = self._failing_since if self._failures else monotonic()
        waited = monotonic() + error.retry_after - max(since, last_reply)
        limit = min(FALLBACK_SECONDS, self._outage_timeout)
        return error.kind is ErrorKind.TRANSIENT and waited >= limit

    def next_delay(self, error: ProviderError, model: ModelConnection, last_reply: float) -> float:
        """Return the seconds to wait before the next try, or raise if there is to be none."""
        if error.kind is ErrorKind.RATE_LIMIT:
            if model.limiter.refused_for + error.retry_after >= self._outage_timeout:
                raise _final_error(error, model)
            model.limiter.refused(error.retry_after)
            return 0  # The limiter does the waiting.
        if error.kind not in (ErrorKind.TRANSIENT, ErrorKind.UNREACHABLE):
            raise _final_error(error, model)
        if not self._failures:
            self._failing_since = monotonic()
        allowed = self._outage_timeout
        if error.kind is ErrorKind.UNREACHABLE and not model.reached:
            allowed = min(allowed, NEVER_REACHED_SECONDS)
        left = self._failing_since + allowed - monotonic()
        if left <= error.retry_after:
            # If other requests have succeeded meanwhile, the provider is not down.
            if error.kind is ErrorKind.TRANSIENT and last_reply > self._failing_since + allowed / 2:
                raise ModelRefused(f"{model.name} keeps failing on this conversation ({error}).")
            raise _final_error(error, model)
        backoff = min(FIRST_DELAY * 2 ** min(self._failures, 10), MAX_DELAY)
        self._failures += 1
        return max(error.retry_after, min(backoff * random.uniform(0.5, 1), left))


def _final_error(error: ProviderError, model: ModelConnection) -> AgentflowError:
    url, name = model.endpoint.url, model.name
    match error.kind:
        case ErrorKind.OVERFLOW:
            cause = f"The conversation is too long for {name} ({error})."
            return ContextOverflow(cause, error.window)
        case ErrorKind.BAD_KEY:
            return _key_error(error, model.endpoint)
        case ErrorKind.NO_CREDIT:
            cause = f"The account at {url} has no credit left ({error})."
            return RunHalted(cause, "Add some, or raise its spending limit.", code="no_credit")
        case ErrorKind.UNKNOWN_MODEL:
            cure = "Check the address and the name, or choose another with --model."
            return RunHalted(f"{url} does not serve {name} ({error}).", cure, code="unknown_model")
        case ErrorKind.NO_TOOLS:
            cure = "Turn tool calls on in its server, or choose another with --model."
            return RunHalted(f"{name} cannot call tools ({error}).", cure, code="no_tool_calls")
        case ErrorKind.REDIRECT:
            cause = f"{url} redirects, and a key is never sent on ({error})."
            cure = "Set AGENTFLOW_BASE_URL to the final address."
            return RunHalted(cause, cure, code="provider_redirects")
        case ErrorKind.UNREACHABLE:
            cure = "Check the address, the network, and that the server is running."
            return RunHalted(f"Cannot reach {url} ({error}).", cure, code="provider_unreachable")
        case ErrorKind.RATE_LIMIT | ErrorKind.TRANSIENT:
            when = f"in {error.retry_after:,.0f} s" if error.retry_after else "later"
            cause = f"{name} is not answering ({error})."
            return RunHalted(cause, f"Try again {when}.", code="provider_outage")
    return ModelRefused(f"{name} refused the request ({error}).")


def _key_error(error: ProviderError, endpoint: ModelEndpoint) -> RunHalted:
    url = endpoint.url
    if endpoint.key:
        cure = f"Check {endpoint.key_variable}."
        return RunHalted(f"{url} refused the key ({error}).", cure, code="key_refused")
    if endpoint.cloud:
        login = quirks_of(endpoint.provider).login_command
        cure = f"Sign in, as with `{login}`, to an account that may use the model."
        return RunHalted(f"Cannot sign in to {url} ({error}).", cure, code="key_refused")
    cure = "Set AGENTFLOW_API_KEY, the only key that is sent to AGENTFLOW_BASE_URL."
    return RunHalted(f"{url} wants a key ({error}).", cure, code="missing_api_key")
