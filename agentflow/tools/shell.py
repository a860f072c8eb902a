"""The `bash` and `install` tools."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.outcomes import CommandResult
from agentflow.core.protocols import Shell, Tool
from agentflow.core.text import clip
from agentflow.tools.arguments import declare

DEFAULT_SECONDS = 120
MAX_SECONDS = 600

BASH = declare(
    "bash",
    "Run a command in the project's top folder; returns its output and exit status. Each call is "
    f"a new shell with no input. timeout is in seconds (default {DEFAULT_SECONDS}, at most "
    f"{MAX_SECONDS}). background=true leaves a server running for later commands.",
    {"command": "string"},
    {"timeout": "number", "background": "boolean"},
)
INSTALL = declare(
    "install",
    "Install the project's dependencies, with network. To add a package, first put it in the "
    "manifest (package.json, pyproject.toml, ...).",
)

_NO_NETWORK = re.compile(
    r"\bENOTFOUND|EAI_AGAIN|ENETUNREACH|network is unreachable|could(n't| not) resolve (host|proxy)"
    r"|name resolution|name or service not known|nodename nor servname|dns error|no such host"
    r"|no matching distribution|failed to (download|fetch)|ENOTCACHED|network was disabled"
    r"|GOPROXY=off|offline mode|--offline|proxyerror|ModuleNotFoundError",
    re.IGNORECASE,
)
_GIT_REFUSED = re.compile(
    r"^(fatal|error): .{0,500}(read-only file system|permission denied|operation not permitted"
    r"|insufficient permission|could not write index|not a git repository)",
    re.IGNORECASE | re.MULTILINE,
)

Install = Callable[[bool], Awaitable[CommandResult | None]]


def shell_tools(shell: Shell, install: Install, *, offline: bool) -> list[Tool]:
    """`install(force)` runs the set-up if it is due or forced. It gives None if there is none."""
    commands = _Commands(shell, install, offline)
    return [Tool(BASH, commands.bash), Tool(INSTALL, commands.install)]


class _Commands:
    def __init__(self, shell: Shell, install: Install, offline: bool) -> None:
        self._shell = shell
        self._install = install
        self._offline = offline
        self._last_setup: CommandResult | None = None

    async def bash(self, arguments: dict[str, Any]) -> ToolResult:
        command = arguments["command"]
        if not command.strip() or "\0" in command:
            raise ToolError("`command` is empty, or holds a NUL character.")
        setup = await self._install(False)
        if arguments.get("background"):
            result = await self._shell.start(command)
            failed = bool(result.code)
            unended = "Running in the background until the task ends."
        else:
            asked = arguments.get("timeout", 0)
            seconds = min(asked, MAX_SECONDS) if asked > 0 else DEFAULT_SECONDS
            result = await self._shell.run(command, timeout=seconds)
            failed = not result.ok
            unended = f"Timed out after {seconds:g} s. Raise timeout; for a server set background."
        notes = [*self._setup_failure(setup), *self._advice(command, result)]
        return ToolResult(_report(result, unended, *notes), failed)

    async def install(self, _: dict[str, Any]) -> ToolResult:
        self._last_setup = result = await self._install(True)
        if result is None:
            return ToolResult("Nothing was installed: no manifest was found, or set-up is off.")
        return ToolResult(_report(result, "Timed out."), failed=not result.ok)

    def _setup_failure(self, setup: CommandResult | None) -> list[str]:
        told, self._last_setup = self._last_setup, setup
        if setup is None or setup.ok or setup == told:
            return []
        return [f"Installing the dependencies failed before this:\n{clip(setup.output, 2000)}"]

    def _advice(self, command: str, result: CommandResult) -> list[str]:
        # The exit status is no guide, since `… | tail` hides it. But a file that is only being
        # printed may hold the same words.
        if result.ok and not re.search(r"\|\s*(tail|head|true)|;", command):
            return []
        advice = []
        if self._offline and _NO_NETWORK.search(result.output):
            advice.append(
                "Commands have no network, but for what the user opens with `sandbox.allow`. "
                "To get a package, add it to the project's manifest and call install."
            )
        silent = not result.ok and "stash" in command  # Of git's writes, it alone gives no reason.
        if re.search(r"\bgit\s", command) and (silent or _GIT_REFUSED.search(result.output)):
            advice.append(
                "Git cannot write here, and need not: your changes are committed for you. "
                "Just edit the files."
            )
        return advice


def _report(result: CommandResult, unended: str, *notes: str) -> str:
    status = unended if result.code is None else f"Exit status {result.code}."
    lines = [result.output.rstrip(), *(f"[{note}]" for note in (status, *notes))]
    return "\n".join(filter(None, lines))
