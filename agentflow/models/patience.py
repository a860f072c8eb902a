"""How long to go on asking after a fault, and what to say when that is over."""

import random
from time import monotonic

from agentflow.core.errors import AgentflowError, ContextOverflow, ModelRefused, RunHalted
from agentflow.models.connection import ModelConnection
from agentflow.models.faults import Fault, Kind

FIRST_PAUSE = 0.25
LONGEST_PAUSE = 20.0
# An address that has never answered is more likely wrong than down.
NEVER_REACHED_SECONDS = 2.0


class Patience:
    """Follows one request through its failures."""

    def __init__(self, outage_timeout: float) -> None:
        self._outage_timeout = outage_timeout
        self._failures = 0
        self._failing_since = 0.0

    def pause(self, fault: Fault, link: ModelConnection, last_reply: float) -> float:
        """Seconds to wait before the next try. Raises if there is to be none."""
        if fault.kind is Kind.RATE_LIMIT:
            if link.limiter.refused_for + fault.retry_after >= self._outage_timeout:
                raise _final(fault, link)
            link.limiter.refused(fault.retry_after)
            return 0
        if fault.kind not in (Kind.PASSING, Kind.UNREACHABLE):
            raise _final(fault, link)
        if not self._failures:
            self._failing_since = monotonic()
        allowed = self._outage_timeout
        if fault.kind is Kind.UNREACHABLE and not link.reached:
            allowed = min(allowed, NEVER_REACHED_SECONDS)
        left = self._failing_since + allowed - monotonic()
        if left <= fault.retry_after:
            if fault.kind is Kind.PASSING and last_reply > self._failing_since + allowed / 2:
                raise ModelRefused(f"{link.name} keeps failing on this conversation ({fault}).")
            raise _final(fault, link)
        backoff = min(FIRST_PAUSE * 2 ** min(self._failures, 10), LONGEST_PAUSE)
        self._failures += 1
        return max(fault.retry_after, min(backoff * random.uniform(0.5, 1), left))


def _final(fault: Fault, link: ModelConnection) -> AgentflowError:
    url, variable = link.endpoint.url, link.endpoint.key_variable
    match fault.kind:
        case Kind.OVERFLOW:
            cause = f"The conversation is too long for {link.name} ({fault})."
            return ContextOverflow(cause, fault.window)
        case Kind.KEY if link.endpoint.key:
            return RunHalted(f"{url} refused the key ({fault}).", f"Check {variable}.")
        case Kind.KEY:
            cure = "Set AGENTFLOW_API_KEY, the only key that is sent to AGENTFLOW_BASE_URL."
            return RunHalted(f"{url} wants a key ({fault}).", cure)
        case Kind.CREDIT:
            cure = "Add some, or raise its spending limit."
            return RunHalted(f"The account at {url} has no credit left ({fault}).", cure)
        case Kind.NO_MODEL:
            cure = "Check the address and the name, or choose another with --model."
            return RunHalted(f"{url} does not serve {link.name} ({fault}).", cure)
        case Kind.NO_TOOLS:
            cure = "Turn tool calls on in its server, or choose another with --model."
            return RunHalted(f"{link.name} cannot call tools ({fault}).", cure)
        case Kind.REDIRECT:
            cure = "Set AGENTFLOW_BASE_URL to the final address."
            return RunHalted(f"{url} redirects, and a key is never sent on ({fault}).", cure)
        case Kind.UNREACHABLE:
            cure = "Check the address, the network, and that the server is running."
            return RunHalted(f"Cannot reach {url} ({fault}).", cure)
        case Kind.RATE_LIMIT | Kind.PASSING:
            when = f"in {fault.retry_after:,.0f} s" if fault.retry_after else "later"
            return RunHalted(f"{link.name} is not answering ({fault}).", f"Try again {when}.")
    return ModelRefused(f"{link.name} refused the request ({fault}).")
