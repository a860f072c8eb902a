"""Aider, which speaks no ACP, and so is run as a command for each turn."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agentflow.agents import prompting
from agentflow.agents.external_model import (
    TOOL_TAGS,
    ExternalModel,
    ModelContext,
    conversation_text,
    tagged_tool,
)
from agentflow.agents.reply_tags import read_outcome
from agentflow.agents.stored_keys import stored_keys_for
from agentflow.core.agent import Turn
from agentflow.core.errors import InputError, PlanError, TaskFailed
from agentflow.core.events import Emit, ModelReplied
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, Usage
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.text import listing
from agentflow.process import Process, temporary_folder
from agentflow.prompts import render
from agentflow.sandbox.agent_sandbox import AgentLaunch, AgentSandbox
from agentflow.sandbox.factory import unsandboxed_shell
from agentflow.sandbox.program import Program, with_retries
from agentflow.settings.config import Config
from agentflow.settings.schema import Access, Role
from agentflow.tools.agents_md import local_instructions

_COMMAND = """
    aider --message-file {prompt_file} --llm-history-file {log_file} --yes-always
    --chat-history-file /dev/null --input-history-file /dev/null --no-restore-chat-history
    --no-auto-commits --no-dirty-commits --no-gitignore --no-auto-lint --no-auto-test
    --no-suggest-shell-commands --no-detect-urls --no-check-update --no-show-release-notes
    --no-show-model-warnings --no-analytics --no-pretty --no-fancy-input
"""
_READ_ONLY = ["--chat-mode", "ask", "--dry-run"]
_SETTINGS_FILES = (".aider.conf.yml", ".aider.model.settings.yml")
_PROVIDER_HOSTS = (
    *("api.openai.com", "api.anthropic.com", "openrouter.ai", "generativelanguage.googleapis.com"),
    *("api.deepseek.com", "api.groq.com", "api.mistral.ai", "api.x.ai"),
    "openaipublic.blob.core.windows.net",  # It downloads OpenAI's tokenizers from there.
)
_ACCESS = Access(
    allow=[f"{host}:443" for host in _PROVIDER_HOSTS],
    env=["AIDER_*", "OPENAI_*", "ANTHROPIC_*", "*_API_KEY", "*_API_BASE", "*_API_VERSION"],
    read=[
        *(f"~/{name}" for name in _SETTINGS_FILES),
        *("~/.aider.model.metadata.json", "~/.aider/oauth-keys.env", "~/.env"),
    ],
)
# It would download a price list at each start. In the sandbox it uses the one that it ships with.
_SANDBOX_ENV = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_PRICE_HOST = "raw.githubusercontent.com"
# Without an identity, it writes "Your Name" into the repository's settings. It commits nothing.
_GIT_IDENTITY = {"GIT_CONFIG_PARAMETERS": "'user.name=aider' 'user.email=aider@invalid'"}
_SETTING = re.compile(
    r"AIDER_|_API_BASE|(OPENAI|ANTHROPIC)_BASE_URL|_PROXY|\bGIT_|\bLD_|\bPATH\b", re.I
)
_REPLY = re.compile(r"^LLM RESPONSE .*\n((?:ASSISTANT .*\n)*)", re.M)
_TOKENS = re.compile(r"^Tokens: ([\d.]+k?) sent.*?([\d.]+k?)\s+received", re.M | re.S)
_COST = re.compile(r"Cost:\s+\$([\d.]+)\s+message")
# A file's name, and then its new text in a fence.
_EDIT_BLOCK = re.compile(r"^([\w./-]+)\n(`{3,}).*?^\2$", re.M | re.S)


@dataclass(frozen=True)
class Aider:
    role: Role
    config: Config
    sandbox: AgentSandbox | None
    name = "aider"
    image_warning = "Aider is not shown the images."

    def require(self) -> str:
        """Raise InputError if it cannot work. Return what confines it, for the user."""
        settings = self.config.settings
        self._path()
        if settings.max_tokens or settings.max_cost:
            cause = "--max-tokens and --max-cost cannot bound what Aider spends."
            cure = "Leave them out, and set a limit with its provider."
            raise InputError(cause, cure, code="budget_unsupported")
        if self.sandbox:
            return "Aider has a sandbox of its own, with its login and its provider."
        return (
            "Aider has your login, variables and network, and no sandbox. It runs no command for "
            "its model, but writes any path that the model names."
        )

    async def model(self, context: ModelContext) -> ExternalModel:
        return _ReadOnlyModel(self, context)

    async def take_turn(self, turn: Turn) -> Outcome:
        session, reviewing = turn.session, bool(turn.reviewing)
        duties = render("reviewer" if reviewing else "external_worker")
        local = local_instructions(self.config.paths.root, session.shell.folder)
        prompt = await prompting.program_prompt(
            turn, self.role, self.config.settings, duties, local
        )

        aider = replace(self, sandbox=None) if session.task.in_place else self

        async def ask(text: str) -> str:
            async with session.writing():
                folder, task = session.shell.folder, session.task.id
                return await aider.ask(folder, session.emit, task, text, read_only=reviewing)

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
        """Run Aider, and return its final message. Raise TaskFailed if it fails on every try."""
        if self.role.sandbox and (name := _own_settings(folder)):
            cause = f"Aider would obey the project's {name}, which can run commands with its login."
            cure = "If you trust it, give Aider's role `sandbox: false`."
            raise TaskFailed(cause, cure, code="agent_not_confined")
        model = [f"--model={self.role.model}"] if self.role.model else []
        argv = [*_COMMAND.split(), *_READ_ONLY * read_only, *model]

        async def attempt() -> str:
            with temporary_folder() as private:
                (home := Path(private, "home")).mkdir()
                files = {"prompt_file": home / "prompt.md", "log_file": home / "replies.log"}
                files["prompt_file"].write_text(prompt, "utf-8", "backslashreplace")
                program = Program(
                    argv=argv,
                    placeholders={name: str(path) for name, path in files.items()},
                    env=self.role.env,
                    timeout=self.role.timeout,
                )
                result = await program.run_with(partial(self._run, folder, home), emit, task)
                log = files["log_file"]
                logged = log.read_text("utf-8", "replace") if log.exists() else ""
            logged = self.config.secrets.redact(logged)
            replies = re.sub(r"(?m)^ASSISTANT ", "", "".join(_REPLY.findall(logged)))
            text, usage = _EDIT_BLOCK.sub(r"Edited \1.", replies).strip(), _usage(result.output)
            seconds = result.seconds
            emit(ModelReplied(task=task, model=self.name, text=text, usage=usage, seconds=seconds))
            if not (result.ok and replies):  # It exits with 0 when its model cannot be reached.
                raise program.failure(result)
            return text

        return await with_retries(self.role.retries, attempt)

    async def _run(self, folder: Path, home: Path, argv: list[str]) -> CommandResult:
        """`home` is a temporary folder, which is its home folder in the sandbox."""
        role = self.role
        env = _GIT_IDENTITY | stored_keys_for(role, self.config, _ACCESS.env) | role.env
        if not self.sandbox:
            async with unsandboxed_shell(self.config, folder) as shell:
                return await shell.run(argv, timeout=role.timeout, env=env, errors_apart=True)
        launch = AgentLaunch(
            argv=[self._path(), *argv[1:]],
            env=_SANDBOX_ENV | env,
            access=_ACCESS + role.access,
            folder=folder,
            shown=folder,
            hidden=(),
            may_write=True,
            home=home,
            cache=home.with_name("cache"),
            uses_git=True,
        )
        process = Process(errors_apart=True)
        async with self.sandbox.run(launch, process) as hosts:
            finished = await process.wait(role.timeout)
        result = process.result(self.config.secrets)
        if refused := [str(one) for one in dict.fromkeys(hosts.refused) if one.host != _PRICE_HOST]:
            note = (
                f"Its sandbox refused {listing(refused)}, which the role's `access.allow` can open."
            )
            result = replace(result, errors=f"{result.errors}\n{note}")
        return result if finished else replace(result, code=None)

    def _path(self) -> str:
        search = {**self.config.environ, **self.role.env}.get("PATH")
        if found := shutil.which("aider", path=search):
            return str(Path(found).absolute())
        cure = "Install it with `uv tool install aider-chat`."
        raise InputError("Aider is not on PATH as `aider`.", cure, code="agent_not_installed")


@dataclass(frozen=True)
class _ReadOnlyModel:
    """Aider as the planner. It cannot call tools, so it writes its plan between tags."""

    aider: Aider
    context: ModelContext
    name = Aider.name

    async def limits(self) -> ModelLimits:
        return ModelLimits()

    async def reply(self, request: ModelRequest) -> Reply:
        tool, context = tagged_tool(request), self.context
        tag, schema = TOOL_TAGS[tool.name], json.dumps(tool.parameters)
        how = render("external_plan", tool=tool.name, tag=tag, schema=schema)
        prompt = f"{conversation_text(request.messages)}\n\n{how}"
        said = await self.aider.ask(
            context.folder, context.emit, request.task, prompt, read_only=True
        )
        return Reply(Message("assistant", said), Usage(), self.name)

    async def close(self) -> None:
        """There is nothing to close, since Aider exits after each reply."""


def _own_settings(folder: Path) -> str | None:
    """The name of a file in `folder` that Aider would take settings from, whatever its options."""
    dotenv = folder / ".env"
    if dotenv.is_file() and _SETTING.search(dotenv.read_text(errors="replace")):
        return dotenv.name
    return next((name for name in _SETTINGS_FILES if (folder / name).exists()), None)


def _usage(output: str) -> Usage:
    """Read the usage from Aider's output, in which counts of 1,000 or more are rounded."""
    usage = Usage(cost=sum(map(float, _COST.findall(output))) or None)
    for counts in _TOKENS.findall(output):
        sent, received = (round(float(count.replace("k", "e3"))) for count in counts)
        usage += Usage(1, sent, received)
    return usage
