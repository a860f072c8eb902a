"""Any command as an agent."""

import json
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from agentflow.agents import prompting
from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.reply_tags import parse_json, read_outcome
from agentflow.core.agent import Turn
from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.prompts import render
from agentflow.sandbox.factory import unsandboxed_shell
from agentflow.sandbox.program import (
    SHOWN_CHARS,
    Program,
    printed,
    scratch_file,
    with_retries,
)
from agentflow.settings.schema import Role

_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB in one argument.
_CANNOT_START = (126, 127)


@dataclass(frozen=True)
class CommandAgent:
    role: Role
    dependencies: AgentDependencies

    async def take_turn(self, turn: Turn) -> Outcome:
        session, config = turn.session, self.dependencies.config
        await session.install()
        prompt = await prompting.program_prompt(turn, self.role, config.settings)
        own = None if self.role.sandbox else unsandboxed_shell(config, session.shell.folder)
        async with own or nullcontext(session.shell) as shell:
            program = self._program(turn, prompt, shell)

            async def attempt() -> Outcome:
                async with session.writing():
                    result = await program.run(shell, session.emit, session.task.id)
                if turn.reviewing and result.code not in (None, *_CANNOT_START):
                    return _verdict(result)
                if not result.ok:
                    raise program.failure(result)
                return _outcome(result)

            outcome = await with_retries(self.role.retries, attempt)
        prompting.keep_summary(turn, outcome)
        return outcome

    def _program(self, turn: Turn, prompt: str, shell: Shell) -> Program:
        prompt_file = scratch_file(shell, "prompt.md", prompt)
        given = json.dumps(_input(turn, prompt), ensure_ascii=False)
        placeholders = {
            "prompt": _as_argument(prompt, str(prompt_file)),
            "prompt_file": str(prompt_file),
            "input_file": str(scratch_file(shell, "input.json", given)),
        }
        argv, role = self.role.command or (), self.role
        return Program(argv=argv, placeholders=placeholders, env=role.env, timeout=role.timeout)


def _input(turn: Turn, prompt: str) -> dict[str, Any]:
    task, info = turn.session.task, turn.session.run_info

    def as_json(outcome: Outcome) -> dict[str, Any]:
        return {"summary": outcome.summary, "output": outcome.output}

    return {
        "run": info.run,
        "task": task.id,
        "goal": task.goal,
        "files": task.files,
        "check": task.check,
        "input": task.input,
        "inputs": dict(info.inputs),
        "needs": {name: as_json(outcome) for name, outcome in info.needs.items()},
        "feedback": None if turn.reviewing else turn.request,
        "previous": prompting.last_summary(turn),
        "review": turn.reviewing and as_json(turn.reviewing),
        "prompt": prompt,
    }


def _as_argument(prompt: str, file: str) -> str:
    """The prompt begins with our own text, so no program can take it for an option."""
    data = prompt.replace("\0", "").encode(errors="replace")
    if len(data) <= _ARGUMENT_BYTES:
        return data.decode()
    half = _ARGUMENT_BYTES // 2
    gap = f"\n{render('agent.prompt_gap', file=file)}\n"
    return data[:half].decode(errors="ignore") + gap + data[-half:].decode(errors="ignore")


def _data(result: CommandResult) -> Any:
    try:
        return parse_json(result.output)
    except ValueError:
        return None


def _verdict(result: CommandResult) -> Outcome:
    data = _data(result)
    said = data if isinstance(data, dict) else {}
    passed = result.ok and said.get("passed", True) is True
    return Outcome(printed(result), {**said, "passed": passed})


def _outcome(result: CommandResult) -> Outcome:
    if (data := _data(result)) is not None:
        return Outcome(printed(result), data)
    try:
        outcome = read_outcome(result.output)
    except PlanError as problem:
        if "<new_tasks" in result.output:
            raise TaskFailed(f"{problem}\n{printed(result)}", code=problem.code) from None
        return Outcome(printed(result))  # <output> is also an element of HTML.
    return replace(outcome, summary=clip(outcome.summary or result.errors.strip(), SHOWN_CHARS))
