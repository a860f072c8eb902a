"""Installs a worktree's dependencies into the worktree, when they are needed."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

from agentflow.checks.runner import finish_event
from agentflow.core.events import CheckStarted, Emit
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles, scan
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.ecosystems.packages import InstallRequest
from agentflow.ecosystems.registry import ecosystems
from agentflow.prompts import render
from agentflow.settings.config import Config

MANIFEST_DEPTH = 2  # This reaches the members of a workspace, such as packages/api.
MAX_OUTPUT_CHARS = 8_000

# Runs a set-up command for a folder with these files, with the network that it may have.
Execute = Callable[[str, ProjectFiles], Awaitable[CommandResult]]
# Shell lines that fail if a program is missing, each with the name of its ecosystem.
Probes = dict[str, str]


class Setup:
    def __init__(
        self, shell: Shell, config: Config, emit: Emit, task: Task | None, execute: Execute
    ) -> None:
        self._execute = execute
        self._shell = shell
        self._config = config
        self._emit = emit
        self._task = task
        self._lock = asyncio.Lock()
        self._digest: str | None = None  # That of the manifests, when `ensure` last looked.
        self._probes: Probes = {}
        self._failure: CommandResult | None = None

    async def ensure(self, force: bool = False, check: str | None = None) -> CommandResult | None:
        """Install what the folder and `check` need. None means that there was nothing to do."""
        given = self._config.settings.setup
        if given is False:
            return None
        async with self._lock:
            project, digest = await in_thread(self._scan)
            probes = self._probes | _probes(check or "", project)
            new = probes.keys() - self._probes.keys()
            unchanged = digest == self._digest and not force
            if unchanged and (self._failure or given or not await self._any_fails(new)):
                self._probes = probes
                return self._failure
            command = await self._command(project, probes, force)
            result = await self._run(command, project) if command else None
            self._probes = probes
            self._failure = result if result and not result.ok else None
            # The command may have brought a lock file up to date.
            self._digest = (await in_thread(self._scan))[1] if command else digest
            return result

    def invalidate(self) -> None:
        """Have the next `ensure` run the set-up again, though no manifest has changed."""
        self._digest = None

    def _scan(self) -> tuple[ProjectFiles, str]:
        project = scan(self._shell.folder, MANIFEST_DEPTH)
        others = (path for one in ecosystems() for path in one.packages.other_manifests(project))
        content = [(path, project.read(path)) for path in (*project.named(*MANIFESTS), *others)]
        return project, hashlib.sha256(repr(content).encode()).hexdigest()

    async def _command(self, project: ProjectFiles, probes: Probes, force: bool) -> str:
        listed = self._task.files if self._task else ()
        request = InstallRequest(project, self._config.environ.get("PATH"), listed, force)
        if given := self._config.settings.setup:
            for ecosystem in ecosystems():
                given = ecosystem.packages.adapt_setup(given, request)
            return given
        steps = []
        for ecosystem in ecosystems():
            own = [probe for probe, name in probes.items() if name == ecosystem.name]
            probed = replace(request, probes=own, probe_failed=await self._any_fails(own))
            steps.append(ecosystem.packages.install(probed))
        return " && ".join(filter(None, steps))

    async def _any_fails(self, probes: Collection[str]) -> bool:
        return bool(probes) and not (await self._shell.run(" && ".join(probes), timeout=60)).ok

    async def _run(self, command: str, project: ProjectFiles) -> CommandResult:
        task = self._task.id if self._task else None
        start = CheckStarted(task=task, kind="setup", command=command)
        self._emit(start)
        result = await self._execute(command, project)
        output = clip(result.output, MAX_OUTPUT_CHARS)
        if result.code is None:
            limit = self._config.settings.check_timeout
            output += "\n" + render("checks.timed_out", what="set-up", seconds=f"{limit:g}")
        self._emit(finish_event(start, result.ok, output, result.seconds))
        return CommandResult(result.code, output, result.seconds)


def _probes(check: str, project: ProjectFiles) -> Probes:
    """The check may start a program directly, or through a task runner."""
    readers = filter(None, (ecosystem.runner.recipes for ecosystem in ecosystems()))
    lines = "\n".join([check, *(line for recipes in readers for line in recipes(check, project))])
    return {probe: one.name for one in ecosystems() for probe in one.packages.probes(lines)}
