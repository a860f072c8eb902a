"""Installs a worktree's dependencies into the worktree, when they are needed."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from posixpath import join
from typing import NamedTuple

from agentflow.checks.folders import by_folder, called_lines, in_folder, mentions
from agentflow.checks.runner import finish_event
from agentflow.checks.setup.lock_files import BaseManifests, keeping_lock_files
from agentflow.checks.setup.shared_install import COPY, NOT_COPIED, SharedInstall
from agentflow.core.events import CheckStarted, Emit
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles, is_inside, scan
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.ecosystems.packages import InstallRequest
from agentflow.ecosystems.projects import Project, cd_function, find_projects
from agentflow.ecosystems.registry import ecosystems
from agentflow.prompts import render
from agentflow.settings.config import Config

MANIFEST_DEPTH = 2  # This reaches the members of a workspace, such as packages/api.
MAX_OUTPUT_CHARS = 8_000

# Runs a setup command for a folder with these files, with the network that it may have.
Execute = Callable[[str, ProjectFiles], Awaitable[CommandResult]]


class _Probe(NamedTuple):
    """A shell line that fails if a program is missing."""

    folder: str
    ecosystem: str
    line: str


@dataclass
class Setup:
    shell: Shell
    config: Config
    emit: Emit
    task: Task | None
    execute: Execute
    base: BaseManifests
    shared: SharedInstall = field(default_factory=SharedInstall)
    # Whether the worktree's commits have left alone all that the base's install depends on.
    installs_like_base: Callable[[], bool] = lambda: False

    def __post_init__(self) -> None:
        self.commands: dict[str, None] = {}  # All that have run, in order.
        self._lock = asyncio.Lock()
        self._checks: set[str] = set()
        self._forced = False  # It stays set, so that a worker keeps its development tools.
        self._digest: str | None = None  # The manifests' hash when `ensure` last looked.
        self._probes: set[_Probe] = set()
        self._installed: set[tuple[str, str]] = set()  # Each project's folder and ecosystem.
        self._failure: CommandResult | None = None

    async def ensure(
        self, force: bool = False, check: str | None = None, found: str = "", *, share: bool = False
    ) -> CommandResult | None:
        """Install what the folder and `check` need. None means that there was nothing to do.

        `found` is the command that the `setup` conversation has found. With `share`, other
        worktrees may wait for this install, and the caller must call `shared.end`.
        """
        if self.config.settings.setup is False:
            return None
        given = self.config.settings.setup or found
        async with self._lock:
            is_new = bool(check) and check not in self._checks
            self._checks |= {check} if check else set()
            self._forced |= force
            files, digest = await in_thread(self._scan, given)
            unchanged = digest == self._digest and not force
            if unchanged and (self.config.settings.setup or not is_new):
                return self._failure
            due, probes = await in_thread(self._needs, files)
            new, self._probes = probes - self._probes, probes | self._probes
            if unchanged:
                due = [
                    p
                    for p in due
                    if _key(p) not in self._installed or await self._any_fails(p, new)
                ]
            else:
                self._failure = None
            self._installed |= set(map(_key, due))
            if given:  # A command that was found knows nothing of a project that a task adds.
                due = [] if self.config.settings.setup else await in_thread(self._added, due)
            commands = [self._adapted(given, files)] if given and not unchanged else []
            detected = await self._commands(files, due)
            commands += detected
            if not commands:
                self._digest = digest
                return self._failure
            key = digest, tuple(commands)
            if share and not given and all(map(_can_be_copied, detected.values())):
                self.shared.begin(key)
            if not share and (copied := await self._copy(key, commands)):
                results = [copied]
            else:
                async with keeping_lock_files(self.shell, files, partial(self.base.changed, files)):
                    results = [await self._run(command, files) for command in commands]
            self._failure = next((result for result in results if not result.ok), self._failure)
            # The commands may have brought a lock file up to date.
            self._digest = (await in_thread(self._scan, given))[1]
            return self._failure or replace(
                results[0], output="\n".join(result.output for result in results)
            )

    def invalidate(self) -> None:
        """Have the next `ensure` run the setup again, though no manifest has changed."""
        self._digest = None

    def _scan(self, given: str) -> tuple[ProjectFiles, str]:
        deepest = max((len(Path(folder).parts) for folder, _ in self._steps()), default=0)
        files = scan(self.shell.folder, MANIFEST_DEPTH + deepest)
        others = [
            join(folder, path)
            for folder in sorted({"", *(folder for folder, _ in self._steps())})
            for ecosystem in ecosystems()
            for path in ecosystem.packages.other_manifests(files.inside(folder))
        ]
        content = [(path, files.read(path)) for path in (*files.named(*MANIFESTS), *others)]
        return files, hashlib.sha256(repr([given, content]).encode()).hexdigest()

    def _added(self, projects: list[Project]) -> list[Project]:
        return [project for project in projects if self.base.lacks(project)]

    def _steps(self) -> list[tuple[str, str]]:
        return [step for check in sorted(self._checks) for step in by_folder(check)]

    def _needs(self, files: ProjectFiles) -> tuple[list[Project], set[_Probe]]:
        """The projects at the top and those that a check or the task is about, with the probes."""
        steps, listed = self._steps(), self.task.files if self.task else ()
        lines = "\n".join(called_lines(step, files) for folder, step in steps if not folder)
        folders = [folder for folder, _ in steps]
        wanted = [
            project
            for project in find_projects(files, folders)
            if not project.folder
            or self._forced
            or project.folder in folders
            or mentions(lines, project.folder)
            or any(is_inside(path, project.folder) for path in listed)
        ]
        installers = {_key(one.workspace or one): one.workspace or one for one in wanted}
        probes = {
            _Probe(*_key(one.workspace or one), line)
            for one in wanted
            for folder, step in steps
            if folder == one.folder or (not folder and mentions(lines, one.folder))
            for line in one.ecosystem.packages.probes(_with_recipes(step, files.inside(folder)))
        }
        return list(installers.values()), probes

    def _adapted(self, given: str, files: ProjectFiles) -> str:
        request = InstallRequest(files, self.config.environ.get("PATH"))
        for ecosystem in ecosystems():
            given = ecosystem.packages.adapt_setup(given, request)
        return given

    async def _commands(self, files: ProjectFiles, projects: list[Project]) -> dict[str, Project]:
        """Each project's install command. They run separately, so one failure stops no other."""
        commands = {}
        for project in projects:
            folder, packages = project.folder, project.ecosystem.packages
            listed = self.task.files if self.task else ()
            changed = partial(self.base.changed, files, project.ecosystem, folder)
            request = InstallRequest(
                project.files,
                self.config.environ.get("PATH"),
                [path.removeprefix(f"{folder}/") for path in listed if is_inside(path, folder)],
                forced=self._forced,
                manifest_changed=await in_thread(changed),
                probes=_lines_for(project, self._probes),
                probe_failed=await self._any_fails(project, self._probes),
            )
            if command := packages.install(request):
                commands[in_folder(folder, command)] = project
        return commands

    async def _any_fails(self, project: Project, probes: set[_Probe]) -> bool:
        if not (lines := _lines_for(project, probes)):
            return False
        script = f"{cd_function()}\n{in_folder(project.folder, ' && '.join(lines))}"
        return not (await self.shell.run(script, timeout=60)).ok

    async def _copy(self, key: Hashable, commands: list[str]) -> CommandResult | None:
        is_first = not self.commands and await in_thread(self.installs_like_base)
        if not (is_first and await self.shared.has_copy(key, self.shell)):
            return None
        start = CheckStarted(task=self.task.id if self.task else None, kind="setup", command=COPY)
        self.emit(start)
        began = time.monotonic()
        copied = await self.shared.copy_to(self.shell)
        seconds, output = time.monotonic() - began, "" if copied else NOT_COPIED
        self.emit(finish_event(start, copied, output, seconds))
        self.commands |= dict.fromkeys(commands)
        return CommandResult(0, "", seconds) if copied else None

    async def _run(self, command: str, files: ProjectFiles) -> CommandResult:
        task = self.task.id if self.task else None
        start = CheckStarted(task=task, kind="setup", command=command)
        self.commands[command] = None
        self.emit(start)
        result = await self.execute(f"{cd_function()}\n{command}", files)
        output = clip(result.output, MAX_OUTPUT_CHARS)
        if result.code is None:
            limit = self.config.settings.check_timeout
            output += "\n" + render("checks.timed_out", what="setup", seconds=f"{limit:g}")
        self.emit(finish_event(start, result.ok, output, result.seconds))
        return CommandResult(result.code, output, result.seconds)


def _can_be_copied(project: Project) -> bool:
    """An install cannot be copied if it builds or copies source, which differs by worktree."""
    packages, files = project.ecosystem.packages, project.files
    uses_source = packages.builds_source(files) or packages.copies_source(files)
    return packages.installs_in_worktree and not uses_source


def _key(project: Project) -> tuple[str, str]:
    return project.folder, project.ecosystem.name


def _lines_for(project: Project, probes: set[_Probe]) -> list[str]:
    return sorted(one.line for one in probes if (one.folder, one.ecosystem) == _key(project))


def _with_recipes(check: str, project: ProjectFiles) -> str:
    """The check may start a program directly, or through a task runner."""
    readers = filter(None, (ecosystem.runner.recipes for ecosystem in ecosystems()))
    return "\n".join([check, *(line for recipes in readers for line in recipes(check, project))])
