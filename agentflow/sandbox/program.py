"""Runs another program for a task, where the run's views can see it."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from agentflow.core.errors import TaskFailed
from agentflow.core.events import Emit, ToolFinished, ToolStarted
from agentflow.core.outcomes import CommandResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip, headline

T = TypeVar("T")

SHOWN_CHARS = 8_000
_PAUSE_SECONDS = 1
_PLACEHOLDER = re.compile(r"\{(\w+)}")


@dataclass(frozen=True, kw_only=True)
class Program:
    argv: Sequence[str]  # It is shown as it is here, with its placeholders unfilled.
    placeholders: Mapping[str, str]
    env: Mapping[str, str]
    timeout: float | None

    async def run(self, shell: Shell, emit: Emit, task: str | None) -> CommandResult:
        start = partial(shell.run, timeout=self.timeout, env=self.env, errors_apart=True)
        return await self.run_with(start, emit, task)

    async def run_with(
        self, start: Callable[[list[str]], Awaitable[CommandResult]], emit: Emit, task: str | None
    ) -> CommandResult:
        """Like `run`, for a program that `start` runs in some other way than in a shell."""
        argv = [fill_placeholders(word, self.placeholders) for word in self.argv]
        call, brief = token_hex(4), headline(shlex.join(self.argv))
        emit(ToolStarted(task=task, call=call, name="run", brief=brief, arguments=""))
        result = await start(argv)
        failed, output, seconds = not result.ok, printed(result), result.seconds
        emit(
            ToolFinished(
                task=task, call=call, name="run", failed=failed, output=output, seconds=seconds
            )
        )
        return result

    def failure(self, result: CommandResult) -> TaskFailed:
        if result.code is None:
            code, ending = "program_timed_out", f"timed out after {self.timeout:g} s"
        else:
            code = "program_failed"
            ending = f"exited with {result.code}" if result.code else "failed"
        return TaskFailed(f"`{self.argv[0]}` {ending}.\n{printed(result)}", code=code)


async def with_retries(retries: int, attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(retries):
        try:
            return await attempt()
        except TaskFailed:
            await asyncio.sleep(_PAUSE_SECONDS)
    return await attempt()


def fill_placeholders(word: str, placeholders: Mapping[str, str]) -> str:
    """One pass keeps a value from being read as a placeholder. Other braces are left alone."""
    return _PLACEHOLDER.sub(lambda match: placeholders.get(match[1], match[0]), word)


def printed(result: CommandResult) -> str:
    return clip(f"{result.output.strip()}\n{result.errors}".strip(), SHOWN_CHARS)


def scratch_file(shell: Shell, name: str, text: str) -> Path:
    """The name is random, since a sandboxed command could leave a link at a known one."""
    path = shell.scratch / f"{token_hex(8)}-{name}"
    with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
    return path
