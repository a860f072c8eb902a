"""What the user is told when an ACP program fails.

A fault that every task would meet halts the run, which can be resumed. Any other fails one task.
"""

import json
import re
from dataclasses import dataclass, field

from acp import RequestError
from pydantic import ValidationError

from agentflow.agents.acp.program import UNCONFINED, AcpProgram
from agentflow.agents.acp.transport import ProgramTransport
from agentflow.core.errors import AgentflowError, ModelRefused, RunHalted, TaskFailed
from agentflow.core.network import HostFilter
from agentflow.core.text import clip, headline, listing, without_colour

_NO_LOGIN, _NO_QUOTA, _OTHER_PROTOCOL = -32000, -32003, -32022
_LOGIN_WORDS = re.compile(
    r"(error|status|http):? 401\b|api[ _-]?key|unauthori[sz]ed|/login\b"
    r"|authentication[ _](required|error|failed)",
    re.I,
)
_QUOTA_WORDS = re.compile(r"\bquota\b|billing_error|usage limit|(error|status):? 402\b", re.I)
_USAGE_WORDS = re.compile(
    r"usage:|(unknown|unrecognized|unexpected) (argument|option|command)", re.I
)
_LAST_LINES = 8
_STOPS = {
    "max_tokens": "reached its model's limit of tokens",
    "max_turn_requests": "reached its limit of requests",
    "cancelled": "cancelled its turn",
}


@dataclass
class Failures:
    program: AcpProgram
    transport: ProgramTransport
    hosts: HostFilter = field(default_factory=HostFilter)

    @property
    def _title(self) -> str:
        return self.program.preset.title

    async def explain(self, error: Exception, *, starting: bool) -> AgentflowError:
        if isinstance(error, RequestError):
            detail = json.dumps(error.data, ensure_ascii=False) if error.data else ""
            what = "could not start a session" if starting else "failed"
            return self.reported(f"{error} {detail}", error.code, what)
        fault = self.transport.fault
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            fault = f"{'.'.join(map(str, first['loc'])) or 'its answer'}: {first['msg']}"
        if fault:
            return TaskFailed(f"{self._title} broke the protocol ({fault}).", code="agent_protocol")
        await self.transport.process.wait(1)
        when = "before it had started a session" if starting else "in the middle of its turn"
        cause = f"{self._title} exited with {self.transport.process.code} {when}."
        install, evidence = self.program.preset.install, self._evidence()
        if starting and install and _USAGE_WORDS.search(evidence):
            cure = f"It seems to be too old. Run `{install}`."
            return RunHalted(cause + evidence, cure, code="agent_version")
        return TaskFailed(cause + evidence, code="program_failed")

    def silent(self, what: str) -> TaskFailed:
        cause = f"{self._title} {what}, and was stopped.{self._evidence()}"
        return TaskFailed(cause, "If it needs longer, raise `request_timeout`.", code="agent_hung")

    def timed_out(self, seconds: float) -> TaskFailed:
        cause = f"{self._title} timed out after {seconds:g} s.{self._blocked()}"
        return TaskFailed(cause, "See the role's `timeout`.", code="program_timed_out")

    def stopped(self, reason: str, text: str) -> TaskFailed:
        if reason == "refusal":
            return ModelRefused(f"{self._title} refused to go on. {headline(text, 500)}")
        return TaskFailed(f"{self._title} {_STOPS[reason]}.", code="agent_stopped")

    def other_protocol(self, version: str) -> RunHalted:
        cause = f"{self._title} speaks {version} of the protocol, and agentflow version 1."
        install = self.program.preset.install
        cure = f"Run `{install}`." if install else "Install another version of it."
        return RunHalted(cause, cure, code="agent_version")

    def unconfined(self, command: str) -> RunHalted:
        cause = (
            f"{self._title} cannot be confined: it ran `{headline(command)}` itself without "
            "asking, where its login and its network are."
        )
        cure = f"Set it to ask before each command. {UNCONFINED}"
        return RunHalted(cause, cure, code="agent_not_confined")

    def reported(self, text: str, number: int = 0, what: str = "failed") -> AgentflowError:
        """Classify an error that the program reported. Few programs use the protocol's codes."""
        said = headline(" ".join(self.program.config.secrets.redact(text).split()), 600)
        if number == _NO_QUOTA or _QUOTA_WORDS.search(said):
            cause = f"{self._title} has used up its quota ({said})."
            return RunHalted(cause, "Resume when it is renewed.", code="agent_quota")
        if number in (_NO_LOGIN, 401) or _LOGIN_WORDS.search(said):
            cause = f"{self._title} is not logged in ({said}).{self._blocked()}"
            return RunHalted(cause, self.program.preset.log_in, code="agent_not_logged_in")
        if number == _OTHER_PROTOCOL:
            return self.other_protocol("another version")
        return TaskFailed(f"{self._title} {what}: {said}{self._blocked()}", code="program_failed")

    def _evidence(self) -> str:
        secrets = self.program.config.secrets
        errors = self.transport.process.result(secrets).errors.strip().splitlines()
        lines = [*map(secrets.redact, self.transport.other_lines), *errors][-_LAST_LINES:]
        printed = clip(without_colour("\n".join(lines)).strip(), 2_000)
        return self._blocked() + (f" It printed:\n{printed}\n" if printed else "")

    def _blocked(self) -> str:
        if not (hosts := [str(one) for one in dict.fromkeys(self.hosts.refused)]):
            return ""
        return f" Its sandbox refused {listing(hosts)}, which the role's `access.allow` can open."
