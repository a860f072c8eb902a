"""Another coding agent, such as Codex, as a worker or a reviewer. `presets.py` lists them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from agentflow.agents import prompting
from agentflow.agents.presets import PRESETS, Preset
from agentflow.agents.reply_tags import read_outcome
from agentflow.core.agent import Turn
from agentflow.core.errors import InputError, PlanError, TaskFailed
from agentflow.core.events import Emit, ModelReplied
from agentflow.core.outcomes import Outcome
from agentflow.core.protocols import Shell
from agentflow.prompts import render
from agentflow.sandbox.factory import unsandboxed_shell
from agentflow.sandbox.program import Program, scratch_file, with_retries
from agentflow.settings.config import Config
from agentflow.settings.schema import Role
from agentflow.tools.agents_md import local_instructions


@dataclass(frozen=True)
class ExternalAgent:
    """It runs outside our sandbox, since it needs the user's login and the network."""

    role: Role
    config: Config

    @property
    def name(self) -> str:
        return self.role.preset or ""

    @property
    def preset(self) -> Preset:
        return PRESETS[self.name]

    def require(self) -> str:
        """Raise InputError if it cannot work. Return what confines it, for the user."""
        preset, settings = self.preset, self.config.settings
        if not shutil.which(self.name, path={**self.config.environ, **self.role.env}.get("PATH")):
            cure = f"Install it with `{preset.package}`, and log in."
            cause = f"{preset.title} is not on PATH as `{self.name}`."
            raise InputError(cause, cure, code="agent_not_installed")
        if settings.max_tokens or settings.max_cost:
            cause = f"--max-tokens and --max-cost cannot bound what {preset.title} spends."
            cure = "Leave them out, and set a limit with its provider."
            raise InputError(cause, cure, code="budget_unsupported")
        return f"{preset.title} has your login, variables and network. {preset.confinement}."

    async def take_turn(self, turn: Turn) -> Outcome:
        session, reviewing = turn.session, bool(turn.reviewing)
        if self.preset.runs_commands:
            await session.install()
        duties = render("reviewer" if reviewing else "external_worker")
        local = local_instructions(self.config.paths.root, session.shell.folder)
        prompt = await prompting.program_prompt(
            turn, self.role, self.config.settings, duties, local
        )

        async def ask(text: str) -> str:
            async with session.writing():
                folder, task = session.shell.folder, session.task.id
                return await self.ask(folder, session.emit, task, text, read_only=reviewing)

        said = await ask(prompt)
        try:
            outcome = read_outcome(said)
        except PlanError as problem:
            said = await ask(render("external_again", prompt=prompt, said=said, problem=problem))
            try:
                outcome = read_outcome(said)
            except PlanError as again:
                raise TaskFailed(str(again), code=again.code) from None
        prompting.keep_summary(turn, outcome)
        return outcome

    async def ask(
        self, folder: Path, emit: Emit, task: str | None, prompt: str, *, read_only: bool
    ) -> str:
        """Its final message. Raise TaskFailed if it fails on every try."""

        async def attempt() -> str:
            async with unsandboxed_shell(self.config, folder) as shell:
                log = scratch_file(shell, "replies.log", "")
                program = self._program(shell, prompt, log, read_only)
                result = await program.run(shell, emit, task)
                logged = self.config.secrets.redact(log.read_text("utf-8", "replace"))
            said = self.preset.read(f"{result.output}\n{logged}")
            text, usage, seconds = said.text.strip(), said.usage, result.seconds
            emit(ModelReplied(task=task, model=self.name, text=text, usage=usage, seconds=seconds))
            if not result.ok or said.error is not None:
                raise program.failure(result, said.error or "")
            return text

        return await with_retries(self.role.retries, attempt)

    def _program(self, shell: Shell, prompt: str, log: Path, read_only: bool) -> Program:
        access = self.preset.reading if read_only else self.preset.editing
        prompt_file = scratch_file(shell, "prompt.md", prompt)
        model = [f"--model={self.role.model}"] if self.role.model else []
        return Program(
            argv=[*self.preset.command.split(), *access.options.split(), *model],
            placeholders={"prompt_file": str(prompt_file), "log_file": str(log)},
            env={**access.env, **self.role.env},
            timeout=self.role.timeout,
            stdin=prompt_file,
        )
