"""The Python API. The command line, the server and evals all start their runs here."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentflow.core import events as ev
from agentflow.core.commands import Deploy, RunFlow, StartCommand
from agentflow.core.errors import InputError
from agentflow.core.messages import Usage
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.report import Report, build_report
from agentflow.core.state import RunState
from agentflow.core.text import listing
from agentflow.engine import recovery, summaries
from agentflow.engine.apply_check import ApplyCheck
from agentflow.flows.load import load_flow
from agentflow.git.apply import apply
from agentflow.git.checkout import Checkout
from agentflow.git.merge_plan import run_result
from agentflow.git.repository import Repository
from agentflow.git.stale_verdicts import open_runs
from agentflow.planner.conversation import Plan
from agentflow.planner.plan_parser import refuse_secret_checks
from agentflow.settings.config import Config, KeySource
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.settings.secret_sources import add_env_files
from agentflow.store.codec import FORMAT
from agentflow.store.journal import Journal
from agentflow.store.runs import StoredRun
from agentflow.store.spec import RunSpec, checked_goal, read_image
from agentflow.tools.functions import function_tool
from agentflow.tracing.traces import traced
from agentflow.wiring import Extensions, Wiring

AnyPath = Path | str


class Run:
    """A run that exists, and starts work when it is waited for, awaited or iterated over."""

    def __init__(
        self, stored: StoredRun, wiring: Wiring | None, claim: ExitStack, news: Sequence[ev.Event]
    ) -> None:
        self.id = stored.id
        self.stored = stored
        self.state: RunState = stored.state()
        self._wiring = wiring
        self._claim = claim
        self._news = news

    def wait(self, on_event: ev.Emit | None = None) -> Report:
        """Work to the end. On Ctrl-C the run is saved, and KeyboardInterrupt is raised."""
        return asyncio.run(self.finish(on_event))

    async def finish(self, on_event: ev.Emit | None = None) -> Report:
        """Work to the end. `on_event` is called on this event loop, so it must be quick."""
        wiring, self._wiring = self._wiring, None
        if wiring is None:  # It has ended, or somebody else is working on it.
            async for _ in self.stored.follow():
                pass
            return self.stored.report()
        with self._claim:
            journal = Journal(self.stored, wiring.config.secrets, [on_event] if on_event else [])
            self.state = journal.state
            for event in self._news:
                journal.emit(event)
            async with traced(journal, wiring.config):
                await wiring.conduct(journal)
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

    `deploy`, `run` and `resume` raise InputError for bad input, and then leave nothing behind.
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
        **settings: Any,
    ) -> None:
        self.folder = Path(folder).resolve()
        own = [tool if isinstance(tool, Tool) else function_tool(tool) for tool in functions]
        self._extensions = Extensions(own, middleware)
        self._keys = keys
        self._environ = dict(os.environ if environ is None else environ)
        self._confirm = confirm
        self._options = settings
        self._paths = locate(self.folder, self._environ)
        self.runs = open_runs(self._paths, self._environ)

    def start(self, command: StartCommand) -> Run:
        match command:
            case Deploy():
                return self.deploy(
                    command.task, team=command.team, images=command.images, follows=command.follows
                )
            case RunFlow():
                return self.run(
                    command.flow, command.inputs, task=command.task, images=command.images
                )
        return self.resume(command.run)

    def deploy(
        self,
        task: str,
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        follows: str | None = None,
    ) -> Run:
        """Have the supervisor plan the task. `follows` is a run to go on from, "" the newest."""
        earlier = None if follows is None else self.runs.find(follows)
        if earlier and earlier.live:
            raise InputError(f"Run {earlier.id} is still running.", "Follow it up when it ends.")
        config, request = self._planned(task, team, images)
        if earlier:
            before, _ = recovery.load_request(earlier, self._paths)
            history = summaries.history(earlier.report(), before.history)
            request = replace(request, history=history)
        return self._begin(config, request, earlier)

    def run(
        self,
        flow: AnyPath,
        inputs: Mapping[str, Any] | None = None,
        *,
        task: str | None = None,
        images: Sequence[AnyPath] = (),
    ) -> Run:
        """Run a flow's tasks as written, or give `task` to the team that the file describes."""
        loaded = load_flow(self.folder / flow, inputs or {})
        if not loaded.tasks:
            if task is None:
                cure = 'Give it one with -t "TASK".'
                raise InputError(f"{flow} describes a team, and lists no tasks.", cure)
            return self.deploy(task, team=flow, images=images)
        config = self._config(flow=loaded.settings)
        refuse_secret_checks((task.check for task in loaded.tasks), config.secrets)
        request = self._request(config, loaded.goal if task is None else task, images)
        return self._begin(config, replace(request, tasks=loaded.tasks, inputs=loaded.inputs))

    def resume(self, run: str | None = None) -> Run:
        """Go on with an interrupted run. One that has ended only gives its report again."""
        stored = self.runs.find(run)
        with ExitStack() as claim:
            claim.enter_context(stored.lock())
            state = stored.state()
            if stored.recorded_report()["status"] in ("succeeded", "failed"):
                return Run(stored, None, ExitStack(), ())
            request, whole = recovery.load_request(stored, self._paths)
            config = self._stored_config(request, whole)
            recovery.require_resumable(stored, state, request, config.settings, whole=whole)
            request = request.under(config)
            wiring = Wiring(config, request, self._extensions, state.usage)
            wiring.equip()
            warnings = recovery.repair(stored, whole=whole)
            request.save(stored, config.secrets)
            news = [ev.RunResumed(), *warnings, *wiring.remarks]
            return Run(stored, wiring, claim.pop_all(), news)

    def apply(
        self, run: str | None = None, *, check: bool = True, on_event: ev.Emit | None = None
    ) -> str:
        """Merge a run's result into the current branch, and say what happened.

        A merged tree that the run did not judge is checked first. A refusal raises AgentflowError.
        """
        stored, emit = self.runs.find(run), on_event or ev.ignore

        def tell(text: str) -> None:
            emit(ev.Remark(text=text))

        def run_config() -> Config:
            request, whole = recovery.load_request(stored, self._paths)
            if not whole:
                emit(recovery.lost_settings(stored))
            return self._stored_config(request, whole)

        result = run_result(self.runs, stored)
        repo = Repository.open(self._paths, self._environ)
        with Checkout.open(repo, tell) as checkout, stored.lock():
            checker = ApplyCheck(repo, stored.state(), run_config, emit) if check else None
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
        wiring = Wiring(*self._planned(task, team, images), self._extensions, Usage())
        base, _ = _starting_point(wiring, None)
        assert base
        return await wiring.plan(base, on_event)

    def _planned(
        self, task: str, team: AnyPath | None, images: Sequence[AnyPath]
    ) -> tuple[Config, RunSpec]:
        loaded = None if team is None else load_flow(self.folder / team, {})
        if loaded and loaded.tasks:
            raise InputError(f"{team} lists its tasks.", f"Run it with `agentflow run {team}`.")
        config = self._config(flow=loaded.settings if loaded else None)
        return config, self._request(config, task, images)

    def _request(self, config: Config, goal: str, images: Sequence[AnyPath]) -> RunSpec:
        pictures = tuple(read_image(self.folder / image) for image in images)
        return RunSpec(goal=checked_goal(goal), images=pictures, folder=str(self.folder)).under(
            config
        )

    def _stored_config(self, request: RunSpec, whole: bool) -> Config:
        if whole:
            return self._config(stored=request.settings, options=request.kept_options)
        return self._config(options=request.settings)

    def _config(self, options: Mapping[str, Any] | None = None, **layers: Any) -> Config:
        return load_config(
            self.folder,
            options={**(options or {}), **self._options},
            environ=self._environ,
            keys=self._keys,
            confirm=self._confirm,
            **layers,
        )

    def _begin(self, config: Config, request: RunSpec, earlier: StoredRun | None = None) -> Run:
        wiring = Wiring(config, request, self._extensions, Usage())
        wiring.equip()
        base, remarks = _starting_point(wiring, earlier)
        stored = self.runs.create()
        with ExitStack() as claim:
            claim.enter_context(stored.lock())
            request.save(stored, config.secrets)
            start = ev.RunStarted(
                format=FORMAT,
                run=stored.id,
                goal=config.secrets.redact(request.goal),
                folder=str(self.folder),
                base=base,
                branch=wiring.repo.branch_name(stored.id) if wiring.repo else None,
                model=wiring.model.name if wiring.model else None,
                workers=config.settings.count,
                follows=earlier.id if earlier else None,
            )
            Journal.begin(stored, start)
            return Run(stored, wiring, claim.pop_all(), [*wiring.remarks, *remarks])


def deploy_with(config: Config, task: str, extensions: Extensions) -> Run:
    """`Project.deploy` for a caller that has chosen the settings and the folders itself."""
    project = Project(config.paths.root, environ=config.environ)
    project.runs, project._extensions = open_runs(config.paths, config.environ), extensions
    return project._begin(config, project._request(config, task, ()))


def _starting_point(wiring: Wiring, earlier: StoredRun | None) -> tuple[str | None, list[ev.Event]]:
    """The commit to start from, and what the user should know of it."""
    repo = wiring.repo
    if not repo:
        return None, []
    if earlier:
        branch = earlier.report()["branch"]
        if tip := branch and repo.tip(branch):
            return tip, []
        raise InputError(f"Run {earlier.id} has no branch to go on from.", "Leave out --continue.")
    if not (changed := repo.uncommitted()):
        return repo.head(), []
    if wiring.config.settings.include_uncommitted:
        return _with_uncommitted(repo, changed)
    text = f"Uncommitted changes are left out: {listing(changed)}. See --include-uncommitted."
    return repo.head(), [ev.Remark(text=text, level="warning")]


def _with_uncommitted(repo: Repository, changed: list[str]) -> tuple[str, list[ev.Event]]:
    add_env_files(repo.secrets, repo.paths.root, repo.environ, changed)
    commit = repo.commit_uncommitted()
    remarks: list[ev.Event] = []
    if taken := repo.changed_files(repo.head(), commit):
        remarks.append(ev.Remark(text=f"Uncommitted changes are taken along: {listing(taken)}."))
    if withheld := sorted({*changed} - {*taken}):
        text = f"Changes that hold a secret are left out: {listing(withheld)}."
        remarks.append(ev.Remark(text=text, level="warning"))
    return commit, remarks
