"""The Python API. The command line, the server and evals all start their runs here."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agentflow.core import events as ev
from agentflow.core.commands import (
    Deploy,
    Drop,
    Rebase,
    ReopenCommand,
    Resume,
    Retry,
    RunFlow,
    StartCommand,
)
from agentflow.core.errors import InputError
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.report import Report, base_and_branch, build_report
from agentflow.engine import follow_up, recovery
from agentflow.engine.apply_check import ApplyCheck
from agentflow.engine.context import Extensions, RunContext
from agentflow.engine.dry_run import plan_only
from agentflow.engine.open_result import ResultOpener
from agentflow.engine.reopen.ended_run import require_no_rewrite
from agentflow.engine.run import execute
from agentflow.engine.start import create_run, create_spec
from agentflow.flows.load import load_flow
from agentflow.git.apply import apply
from agentflow.git.apply_plan import run_result
from agentflow.git.checkout import Checkout
from agentflow.git.repository import Repository
from agentflow.git.run_diff import RunDiff
from agentflow.git.stale_verdicts import open_runs
from agentflow.planner.conversation import Plan
from agentflow.planner.plan_parser import refuse_secret_checks
from agentflow.settings.config import Config, KeySource
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.store.runs import RunIsLive, StoredRun
from agentflow.store.spec import RunSpec
from agentflow.tools.functions import function_tool
from agentflow.tracing.traces import traced

AnyPath = Path | str


class Run:
    """A run that exists, and starts work when it is waited for, awaited or iterated over."""

    def __init__(self, stored: StoredRun, context: RunContext | None) -> None:
        self.id = stored.id
        self.stored = stored
        self.state = context.state if context else stored.state()
        self.has_work = context is not None  # A resume or a rebase may find nothing to do.
        self._context = context

    @classmethod
    def create(
        cls,
        config: Config,
        spec: RunSpec,
        extensions: Extensions,
        follows: StoredRun | None = None,
        branch: str | None = None,
    ) -> "Run":
        context = create_run(config, spec, extensions, follows, branch)
        return cls(context.journal.run, context)

    def wait(self, on_event: ev.Emit | None = None) -> Report:
        """Work to the end. On Ctrl-C the run is saved, and KeyboardInterrupt is raised."""
        return asyncio.run(self.finish(on_event))

    async def finish(self, on_event: ev.Emit | None = None) -> Report:
        """Work to the end. `on_event` is called on this event loop, so it must be quick."""
        context, self._context = self._context, None
        if context is None:  # It has ended, or somebody else is working on it.
            async for _ in self.stored.follow():
                pass
            return self.stored.report()
        with context.lock:
            context.journal.listeners.append(on_event or ev.ignore)
            context.open()
            async with traced(context.journal, context.config):
                await execute(context)
        report = build_report(self.state)  # With the disk full, the journal lacks the run's end.
        self.stored.verify([report])
        return report

    def __await__(self) -> Generator[Any, None, Report]:
        return self.finish().__await__()

    async def events(self) -> AsyncIterator[ev.Event]:
        """Work to the end, and yield every event from the first. To leave early interrupts it."""
        working = asyncio.create_task(self.finish())
        try:
            async for event in self.stored.follow():
                yield event
        except BaseException:
            working.cancel()
            with suppress(asyncio.CancelledError):
                await working
            raise
        await working


class Project:
    """A folder to run agents in. `settings` are those of `agentflow.yaml`, and beat that file's.

    A method that gives a Run raises InputError for bad input, and then leaves nothing behind.
    `attended` says that somebody watches, and is the default of the setting `ask`.
    """

    def __init__(
        self,
        folder: AnyPath = ".",
        *,
        functions: Sequence[Tool | Callable[..., Any]] = (),
        middleware: Sequence[Middleware] = (),
        keys: KeySource | None = None,
        environ: Mapping[str, str] | None = None,
        confirm: Callable[[list[str]], bool] | None = None,
        attended: bool = False,
        **settings: Any,
    ) -> None:
        self.folder = Path(folder).resolve()
        own = [tool if isinstance(tool, Tool) else function_tool(tool) for tool in functions]
        self._extensions = Extensions(own, middleware, attended=attended)
        self._keys = keys
        self._environ = dict(os.environ if environ is None else environ)
        self._confirm = confirm
        self._options = settings
        self._paths = locate(self.folder, self._environ)
        self.runs = open_runs(self._paths, self._environ)

    def start(self, command: StartCommand) -> Run:
        """Store the run and return it. No work is done until it is waited for."""
        match command:
            case Deploy(task, team, images, follows, branch):
                return self.deploy(task, team=team, images=images, follows=follows, branch=branch)
            case RunFlow(flow, inputs, flow_task, images, branch):
                return self.run(flow, inputs, task=flow_task, images=images, branch=branch)
            case Resume(run):
                return self.resume(run)
            case _:
                return self._go_on(command.run, command)

    def deploy(
        self,
        task: str,
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        follows: str | None = None,
        branch: str | None = None,
    ) -> Run:
        """Have the supervisor plan the task. `follows` is a run to go on from, "" the newest."""
        if follows is None:
            config = self._team_config(team)
            spec = create_spec(config, self.folder, task, images)
            return Run.create(config, spec, self._extensions, branch=branch)
        if (earlier := self.runs.find(follows)).live:
            raise RunIsLive(f"Run {earlier.id} is still running.", "Follow it up when it ends.")
        require_no_rewrite(state := earlier.state())
        before, _ = recovery.load_spec(earlier, self._paths)
        kept = follow_up.inherited_settings(before, new_team=team is not None)
        config = self._team_config(team, inherited=kept, options=before.kept_options)
        spec = create_spec(config, self.folder, task, images)
        spec = follow_up.following(spec, before, state, self._repository())
        return Run.create(config, spec, self._extensions, earlier, branch)

    def run(
        self,
        flow: AnyPath,
        inputs: Mapping[str, Any] | None = None,
        *,
        task: str | None = None,
        images: Sequence[AnyPath] = (),
        branch: str | None = None,
    ) -> Run:
        """Run a flow's tasks as written, or give `task` to the team that the file describes."""
        loaded = load_flow(self.folder / flow, inputs or {})
        if not loaded.tasks:
            if task is None:
                cause = f"{flow} describes a team, and lists no tasks."
                raise InputError(cause, 'Give it one with -t "TASK".', code="empty_task")
            return self.deploy(task, team=flow, images=images, branch=branch)
        config = self._config(flow=loaded.settings)
        refuse_secret_checks((task.check for task in loaded.tasks), config.secrets)
        spec = create_spec(config, self.folder, loaded.goal if task is None else task, images)
        spec = replace(spec, tasks=loaded.tasks, notes=loaded.notes, inputs=loaded.inputs)
        return Run.create(config, spec, self._extensions, branch=branch)

    def resume(self, run: str | None = None) -> Run:
        """Go on with an interrupted run. One that has ended only gives its report again."""
        return self._go_on(run, None)

    def retry(
        self, run: str | None = None, tasks: Sequence[str] = (), *, text: str | None = None
    ) -> Run:
        """Take up failed and skipped tasks again. To a merged one, `text` is a correction."""
        return self.start(Retry(run, (tasks,) if isinstance(tasks, str) else tuple(tasks), text))

    def drop(self, run: str | None, task: str) -> Run:
        """Take a task, and those that need it, off the branch, and check what remains."""
        return self.start(Drop(run, task))

    def rebase(self, run: str | None = None, *, onto: str | None = None) -> Run:
        """Move the result onto a commit, by default HEAD. Workers resolve their own conflicts."""
        return self.start(Rebase(run, onto))

    def diff(
        self, run: str | None = None, task: str | None = None, paths: Sequence[str] = ()
    ) -> str:
        """What `apply` would add, or what one task has changed."""
        found = RunDiff.of(self._repository(), self.runs, self.runs.find(run), task)
        return found.patch(paths=paths, folder=self.folder).decode(errors="replace")

    def open(
        self, run: str | None = None, task: str | None = None, *, on_event: ev.Emit | None = None
    ) -> Path:
        """A worktree with the result and its dependencies. An unmerged task's is its own."""
        stored, emit = self.runs.find(run), on_event or ev.ignore
        with stored.lock():
            config = self._run_config(stored, emit)
            repo = Repository.open(self._paths, self._environ, config.secrets)
            return asyncio.run(ResultOpener(config, repo, stored, stored.state(), emit).open(task))

    def apply(
        self, run: str | None = None, *, check: bool = True, on_event: ev.Emit | None = None
    ) -> str:
        """Merge a run's result into the current branch, and say what happened.

        A merged tree that the run did not judge is checked first. A refusal raises AgentflowError.
        """
        stored, emit = self.runs.find(run), on_event or ev.ignore

        def tell(text: str) -> None:
            emit(ev.Remark(text=text))

        base_and_branch(stored.recorded_report())  # A run in place may have no repository.
        repo, run_config = self._repository(), partial(self._run_config, stored, emit)
        result = run_result(repo, self.runs, stored)
        with Checkout.open(repo, tell) as checkout, stored.lock():
            require_no_rewrite(state := stored.state())
            checker = ApplyCheck(repo, state, run_config, emit) if check else None
            return apply(checkout, result, checker, tell)

    def plan(
        self,
        task: str,
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        on_event: ev.Emit | None = None,
    ) -> Plan:
        """Only plan. No run, branch or worktree is made."""
        return asyncio.run(self.aplan(task, team=team, images=images, on_event=on_event))

    async def aplan(
        self,
        task: str,
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        on_event: ev.Emit | None = None,
    ) -> Plan:
        config = self._team_config(team)
        spec = create_spec(config, self.folder, task, images)
        return await plan_only(config, spec, self._extensions, on_event or ev.ignore)

    def _go_on(self, run: str | None, command: ReopenCommand | None) -> Run:
        stored, extensions = self.runs.find(run), self._extensions
        return Run(
            stored, recovery.resume_run(stored, self._paths, self._config, extensions, command)
        )

    def _repository(self) -> Repository:
        return Repository.open(self._paths, self._environ)

    def _run_config(self, stored: StoredRun, emit: ev.Emit) -> Config:
        spec, whole = recovery.load_spec(stored, self._paths)
        if not whole:
            emit(recovery.lost_settings(stored))
        return recovery.stored_config(spec, self._config, whole=whole)

    def _team_config(self, team: AnyPath | None, **layers: Any) -> Config:
        loaded = None if team is None else load_flow(self.folder / team, {})
        if loaded and loaded.tasks:
            cure = f"Run it with `agentflow run {team}`."
            raise InputError(f"{team} lists its tasks.", cure, code="not_a_team")
        return self._config(flow=loaded.settings if loaded else None, **layers)

    def _config(self, options: Mapping[str, Any] | None = None, **layers: Any) -> Config:
        return load_config(
            self.folder,
            options={**(options or {}), **self._options},
            environ=self._environ,
            keys=self._keys,
            confirm=self._confirm,
            **layers,
        )
