"""The `bash` and `install` tools."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.outcomes import CommandResult
from agentflow.core.protocols import Shell, Tool
from agentflow.core.text import clip, without_colour
from agentflow.ecosystems.projects import cd_function
from agentflow.ecosystems.registry import any_of, ecosystems
from agentflow.prompts import render
from agentflow.tools.arguments import declare

DEFAULT_SECONDS = 120
MAX_SECONDS = 600

BASH = declare(
    "bash",
    render("tools.bash", default_seconds=DEFAULT_SECONDS, max_seconds=MAX_SECONDS),
    {"command": "string"},
    {"timeout": "number", "background": "boolean"},
)
INSTALL = declare("install", render("tools.install"))

_INSTALL_CHARS = 1_000
_NO_NETWORK = any_of(
    [
        r"\bENOTFOUND|EAI_AGAIN|ENETUNREACH|network is unreachable|dns error|no such host",
        r"could(n't| not) resolve (host|proxy)|name resolution|name or service not known",
        r"nodename nor servname|cannot connect to proxy|(in|using) offline mode",
        *(one.toolchain.offline_error for one in ecosystems()),
    ],
    re.IGNORECASE,
)
_MISSING = any_of(
    [
        r": (command )?not found$",
        *(one.toolchain.missing_program_error for one in ecosystems()),
        *(one.tests.not_installed for one in ecosystems()),
    ],
    re.MULTILINE,
)
_GIT_REFUSED = re.compile(
    r"^(fatal|error): .{0,500}(read-only file system|permission denied|operation not permitted"
    r"|insufficient permission|could not write index|not a git repository)",
    re.IGNORECASE | re.MULTILINE,
)

Install = Callable[[bool], Awaitable[CommandResult | None]]


def shell_tools(
    shell: Shell,
    install: Install,
    *,
    offline: bool,
    in_place: bool = False,
    can_install: bool = True,
) -> list[Tool]:
    """`install(force)` runs the setup if it is due or forced, or returns None if there is none."""
    last_setup: CommandResult | None = None
    # After one call, each command first installs the same things if a manifest has changed.
    install_was_called = False

    async def run_bash(arguments: dict[str, Any]) -> ToolResult:
        nonlocal last_setup
        command = arguments["command"]
        if not command.strip() or "\0" in command:
            raise ToolError("`command` is empty, or holds a NUL character.", code="bad_arguments")
        setup = await install(False)
        background = arguments.get("background", False)
        line = f"{cd_function()}; {command}" if "cd " in command and not in_place else command
        if background:
            result, unfinished = await shell.start(line), render("tools.bash_background")
        else:
            asked = arguments.get("timeout", 0)
            seconds = min(asked, MAX_SECONDS) if asked > 0 else DEFAULT_SECONDS
            result = await shell.run(line, timeout=seconds)
            unfinished = render("tools.bash_timed_out", seconds=f"{seconds:g}")
        notes = _advice(command, result, offline, can_install and not in_place, install_was_called)
        if setup and not setup.ok and setup != last_setup:  # Each failure is reported once.
            notes.insert(0, f"{render('tools.bash_setup_failed')}\n{clip(setup.output, 2000)}")
        last_setup = setup
        return _tool_result(result, unfinished, *notes, background=background)

    async def run_install(_: dict[str, Any]) -> ToolResult:
        nonlocal last_setup, install_was_called
        last_setup, install_was_called = await install(True), True
        if last_setup is None:
            return ToolResult(render("tools.install_nothing"))
        if last_setup.ok:  # An installer ends with what it installed, after pages of progress.
            shown = clip(last_setup.output, _INSTALL_CHARS)
            return _tool_result(replace(last_setup, output=shown), "")
        return _tool_result(last_setup, "Timed out.")

    return [Tool(BASH, run_bash), Tool(INSTALL, run_install)]


def _advice(
    command: str, result: CommandResult, offline: bool, can_install: bool, install_was_called: bool
) -> list[str]:
    # A command that succeeded may only be printing a file that holds these messages. But a pipe
    # or a later command can hide a failure's exit status.
    if result.ok and not re.search(r"\|\s*(tail|head|true)|;", command):
        return []
    advice = []
    if offline and _NO_NETWORK.search(result.output):
        how = render("tools.bash_get_package") if can_install else ""
        advice.append(f"{render('tools.bash_no_network')} {how}".rstrip())
    elif can_install and _MISSING.search(result.output):
        advice.append(
            render("tools.bash_still_missing" if install_was_called else "tools.bash_missing")
        )
    silent = not result.ok and "stash" in command  # `git stash` fails without giving a reason.
    if re.search(r"\bgit\s", command) and (silent or _GIT_REFUSED.search(result.output)):
        advice.append(render("tools.bash_git_read_only"))
    return advice


def _tool_result(
    result: CommandResult, unfinished: str, *notes: str, background: bool = False
) -> ToolResult:
    """`unfinished` is shown in the place of the exit status, if there is none."""
    status = unfinished if result.code is None else f"Exit status {result.code}."
    lines = [result.output.rstrip(), *(f"[{note}]" for note in (status, *notes))]
    text = without_colour("\n".join(filter(None, lines)))
    if result.code is None and not background:
        return ToolResult(text, failed=True, code="command_timed_out")
    if result.code:
        return ToolResult(text, failed=True, code="command_failed")
    return ToolResult(text)
