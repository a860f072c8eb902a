"""The program of an ACP role: whether it can work here, and how it is started."""

import json
import re
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from zlib import crc32

from filelock import AsyncFileLock

from agentflow.agents.external_model import ExternalModel, ModelContext
from agentflow.agents.presets import PRESETS, Preset
from agentflow.agents.stored_keys import stored_keys_for
from agentflow.core.errors import InputError, RunHalted
from agentflow.core.network import HostFilter
from agentflow.core.threads import in_thread
from agentflow.process import Process
from agentflow.sandbox.agent_sandbox import AgentLaunch, AgentSandbox
from agentflow.sandbox.program import fill_placeholders
from agentflow.settings.config import Config
from agentflow.settings.schema import Role

# Where agents look in a project for settings, which could run commands that read their login.
_PROJECT_SETTINGS = (
    *(".claude", ".codex", ".cursor", ".gemini", ".goose", ".opencode", ".qwen", ".github/hooks"),
    *(".mcp.json", "opencode.json", "opencode.jsonc"),
)
UNCONFINED = "To run it with all your rights, give its role `sandbox: false`."


@dataclass(frozen=True)
class AcpProgram:
    role: Role
    config: Config
    sandbox: AgentSandbox | None
    image_warning = None  # Whether it takes images is known only once it has started.

    @property
    def name(self) -> str:
        return self.role.preset or self.preset.title

    @cached_property
    def preset(self) -> Preset:
        if argv := self.role.acp:
            roles = self.config.settings.agents
            title = next(name for name, role in roles.items() if role == self.role)
            return Preset(title=title, argv=tuple(argv), has_own_tools=True, reports_cost=True)
        return PRESETS[self.name]

    @property
    def has_extra_access(self) -> bool:
        """Whether the agent's sandbox has a login or network that the task's commands must not."""
        given = self.role.preset or self.role.env or any(dict(self.role.access).values())
        return bool(self.sandbox and given)

    def require(self) -> str:
        """Raise InputError if it cannot work. Return what confines it, for the user."""
        preset, title = self.preset, self.preset.title
        self._path()
        if self.config.settings.max_cost and not preset.reports_cost:
            cause = f"{title} does not report its cost, so --max-cost cannot bound it."
            raise InputError(cause, "Use --max-tokens.", code="budget_unsupported")
        if not self.sandbox:
            return f"{title} runs with no sandbox, and has your files, variables and network."
        if preset.serves_on_loopback and not self.sandbox.backend.has_own_network:
            cause = (
                f"{title} cannot be confined by {self.sandbox.backend.name}, since it runs a "
                "server on the loopback that commands share."
            )
            raise InputError(cause, UNCONFINED, code="agent_not_confined")
        return f"{title} has a sandbox of its own, with its login and its provider."

    async def model(self, context: ModelContext) -> ExternalModel:
        # The protocol's library takes most of a second to import.
        await in_thread(import_module, "agentflow.agents.acp.model")
        from agentflow.agents.acp.model import AcpModel

        return AcpModel(self, context)

    def require_version(self, version: str) -> None:
        """A later major version may not take the settings that turn its own tools off."""
        if not (self.preset.versions and (found := _numbers(version))):
            return
        oldest, beyond = self.preset.versions
        if not _numbers(oldest) <= found < _numbers(beyond):
            wanted = f"agentflow needs {oldest} or later, below {beyond}"
            cause = f"`{self.preset.argv[0]}` is at version {version}, and {wanted}."
            raise RunHalted(cause, f"Run `{self.preset.install}`.", code="agent_version")

    def working_folder(self, folder: Path, state: Path) -> Path:
        """The path under which the program sees the folder that `_visible_folder` returns."""
        moves = self.sandbox and self.sandbox.backend.replaces_files
        return folder if moves else self._visible_folder(folder, state)

    @asynccontextmanager
    async def run(
        self,
        process: Process,
        stdin: socket.socket,
        context: ModelContext,
        *,
        may_write: bool,
        port: int,
    ) -> AsyncIterator[HostFilter]:
        preset, model, folder, state = self.preset, self.role.model, context.folder, context.state
        needed = [preset.key_variable] if preset.key_variable else []
        argv = [self._path(), *preset.argv[1:]]
        env = {**stored_keys_for(self.role, self.config, needed), **preset.env}
        if model:
            argv += [f"{preset.model_option}={model}"] if preset.model_option else []
            quoted = {"model": json.dumps(model)[1:-1]}
            env |= {name: fill_placeholders(v, quoted) for name, v in preset.model_env.items()}
        env |= self.role.env
        cwd, shown = self.working_folder(folder, state), self._visible_folder(folder, state)
        state.mkdir(0o700, parents=True, exist_ok=True)
        shown.mkdir(exist_ok=True)
        for name, text in preset.files.items():
            (shown / name).parent.mkdir(exist_ok=True)
            (shown / name).write_text(text)
        if not self.sandbox:
            try:
                whole = {**self.config.environ, **env, "PWD": str(cwd)}
                await process.start(argv, cwd=cwd, env=whole, stdin=stdin)
                yield HostFilter()
            finally:
                await process.stop()
            return
        launch = AgentLaunch(
            argv=argv,
            env=env,
            access=preset.access + self.role.access,
            folder=cwd,
            shown=shown,
            hidden=[f".{Path(argv[0]).name}", *_PROJECT_SETTINGS] if preset.has_own_tools else [],
            may_write=may_write and preset.has_own_tools,
            home=state / "home",
            cache=self._cache,
            port=port,
        )
        async with self.sandbox.run(launch, process, stdin) as hosts:
            yield hosts

    def start_lock(self) -> AbstractAsyncContextManager[object]:
        if not self.preset.starts_alone:
            return nullcontext()
        self._cache.mkdir(parents=True, exist_ok=True)
        return AsyncFileLock(self._cache.with_suffix(".lock"), run_in_executor=False)

    @property
    def _cache(self) -> Path:
        return self.config.paths.cache / "agents" / f"{crc32(ascii(self.preset.argv).encode()):x}"

    def _visible_folder(self, folder: Path, state: Path) -> Path:
        """A preset needs no files of the project, so none can act as its settings or its hooks."""
        return folder if self.preset.has_own_tools else state / "work"

    def _path(self) -> str:
        program, root = self.preset.argv[0], self.config.paths.root
        search = {**self.config.environ, **self.role.env}.get("PATH")
        if found := shutil.which(root / program if "/" in program else program, path=search):
            return str(Path(found).absolute())
        install = self.preset.install
        cure = f"Install it with `{install}`." if install else "Install it, or fix `acp`."
        cause = f"{self.preset.title} needs `{program}`, which is not on PATH."
        raise InputError(cause, cure, code="agent_not_installed")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
