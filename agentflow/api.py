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
    TakeIn,
)
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.messages import Usage
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.report import Report, base_and_branch, build_report
from agentflow.engine import follow_up, recovery
from agentflow.engine.apply_check import ApplyCheck
from agentflow.engine.context import Extensions, RunContext
from agentflow.engine.dry_run import plan_only
from agentflow.engine.limits import Limits
from agentflow.engine.open_result import ResultOpener
from agentflow.engine.pull_request.feedback import read_feedback
from agentflow.engine.pull_request.issues import read_issues
from agentflow.engine.pull_request.preflight import require_publishable
from agentflow.engine.pull_request.publish import Publisher
from agentflow.engine.pull_request.remote import RemoteState
from agentflow.engine.reopen.ended_run import require_no_rewrite
from agentflow.engine.run import execute
from agentflow.engine.start import create_run, create_spec, create_team_spec
from agentflow.flows.load import load_flow
from agentflow.flows.team import Team, load_team
from agentflow.forges.requests import ForgeRequest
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
from agentflow.store.journal import Journal
from agentflow.store.runs import RunIsLive, StoredRun
from agentflow.store.spec import RunSpec
from agentflow.tools.functions import function_tool
from agentflow.tracing.traces import traced

AnyPath = Path | str
_MOST_TAKE_INS = 3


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
        request: ForgeRequest | None = None,
    ) -> "Run":
        context = create_run(config, spec, extensions, follows, branch, request)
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

    def start(self, command: StartCommand, on_event: ev.Emit | None = None) -> Run:
        """Store the run and return it. No work is done until it is waited for."""
        match command:
            case Deploy():
                return self.deploy(
                    command.task,
                    team=command.team,
                    inputs=command.inputs,
                    images=command.images,
                    follows=command.follows,
                    branch=command.branch,
                    issue=command.issue,
                    from_pr=command.from_pr,
                    on_event=on_event,
                )
            case RunFlow(flow, inputs, flow_task, images, branch):
                return self.run(flow, inputs, task=flow_task, images=images, branch=branch)
            case Resume(run):
                return self.resume(run)
            case _:
                return self._go_on(command.run, command)

    def deploy(
        self,
        task: str = "",
        *,
        team: AnyPath | None = None,
        inputs: Mapping[str, Any] | None = None,
        images: Sequence[AnyPath] = (),
        follows: str | None = None,
        branch: str | None = None,
        issue: int | str | None = None,
        from_pr: bool = False,
        on_event: ev.Emit | None = None,
    ) -> Run:
        """Have the supervisor plan the task. `follows` is a run to go on from, "" the newest.

        With `issue` or `from_pr` the forge gives the task, and `task` adds to that. `on_event` is
        told of a wait for the forge. `inputs` are the team's, and a follow-up keeps them.
        """
        if from_pr and (follows is None or issue is not None):
            cause = "A pull request's feedback is for a follow-up, and cannot go with an issue."
            raise InputError(cause, "Use --continue --from-pr.")
        if follows is None:
            chosen = self._team(team, given=inputs)
            config = self._config(flow=chosen.settings)
            request = self._request(config, task, issue, on_event)
            spec = create_team_spec(config, self.folder, chosen, request.goal, images)
            return Run.create(config, spec, self._extensions, branch=branch, request=request)
        if (earlier := self.runs.find(follows)).live:
            raise RunIsLive(f"Run {earlier.id} is still running.", "Follow it up when it ends.")
        require_no_rewrite(state := earlier.state())
        before, _ = recovery.load_spec(earlier, self._paths)
        chosen = self._team(team, given=inputs, earlier=None if before.tasks else before.inputs)
        config = self.follow_up_config(before, chosen.settings)
        repo, request = self._repository(config), self._request(config, task, issue, on_event)
        if from_pr:
            remote = RemoteState.read(repo, self.runs, earlier, on_event or ev.ignore)
            request = read_feedback(repo, remote, task)
        spec = create_team_spec(config, self.folder, chosen, request.goal, images)
        spec = follow_up.following(spec, before, state, repo)
        return Run.create(config, spec, self._extensions, earlier, branch, request)

    def follow_up_config(self, earlier: RunSpec, team: Mapping[str, Any] | None = None) -> Config:
        """The settings of a follow-up. `team` has those of a team that is named for it."""
        kept = follow_up.inherited_settings(earlier, new_team=team is not None)
        return self._config(earlier.kept_options, flow=team, inherited=kept)

    def deploy_issues(
        self,
        issues: Sequence[int | str],
        task: str = "",
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        on_event: ev.Emit | None = None,
    ) -> list[Run]:
        """A run for each. They share workers, rate limits and budget, so await them on one loop."""
        chosen = self._team(team)
        config = self._config(flow=chosen.settings)
        repo = self._repository(config)
        requests = read_issues(repo, self.runs, issues, task, on_event or ev.ignore)
        specs = [
            create_team_spec(config, self.folder, chosen, one.goal, images) for one in requests
        ]
        extensions = replace(self._extensions, limits=Limits(config.settings, Usage()))
        return [
            Run.create(config, spec, extensions, request=request)
            for spec, request in zip(specs, requests, strict=True)
        ]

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
            return self.deploy(task, team=flow, inputs=inputs, images=images, branch=branch)
        config = self._config(flow=loaded.settings)
        refuse_secret_checks((task.check for task in loaded.tasks), config.secrets)
        spec = create_spec(config, self.folder, loaded.goal if task is None else task, images)
        spec = replace(spec, tasks=loaded.tasks, notes=loaded.file.notes, inputs=loaded.inputs)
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
            repo = self._repository(config)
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

    def pull_request(
        self, run: str | None = None, *, draft: bool = False, on_event: ev.Emit | None = None
    ) -> str:
        """Push the result, open or update its pull request, and return the address.

        Commits that someone else has pushed there are first merged and checked, as in a rebase.
        """
        stored, emit = self.runs.find(run), on_event or ev.ignore
        base_and_branch(stored.recorded_report())  # A run in place may have no repository.
        for _ in range(_MOST_TAKE_INS):
            report = stored.report()
            with stored.lock():
                repo = self._repository(self._run_config(stored, emit))
                journal = Journal(stored, repo.secrets)
                journal.listeners.append(emit)
                remote = RemoteState.read(repo, self.runs, stored, emit)
                outcome = Publisher(repo, remote, journal, report).publish(draft=draft)
            if not isinstance(outcome, TakeIn):
                return outcome
            if (report := self.start(outcome).wait(emit))["status"] == "interrupted":
                cure = f"Go on with `agentflow resume {stored.id} --pr`."
                raise AgentflowError(report["reason"], cure, code=report["code"])
        cause = "Someone else keeps pushing to the pull request."
        raise AgentflowError(cause, "Try again when they are done.", code="push_failed")

    def check_pull_request(self, command: StartCommand, on_event: ev.Emit | None = None) -> None:
        """Raise InputError now for what would stop a pull request after the command's work."""
        require_publishable(self._repository(), self.runs, command, on_event or ev.ignore)

    def plan(
        self,
        task: str = "",
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        issue: int | str | None = None,
        on_event: ev.Emit | None = None,
    ) -> Plan:
        """Only plan. No run, branch or worktree is made."""
        planning = self.aplan(task, team=team, images=images, issue=issue, on_event=on_event)
        return asyncio.run(planning)

    async def aplan(
        self,
        task: str = "",
        *,
        team: AnyPath | None = None,
        images: Sequence[AnyPath] = (),
        issue: int | str | None = None,
        on_event: ev.Emit | None = None,
    ) -> Plan:
        chosen = self._team(team)
        config = self._config(flow=chosen.settings)
        request, emit = self._request(config, task, issue, on_event), on_event or ev.ignore
        for text in request.warnings:
            emit(ev.Remark(text=text, level="warning"))
        spec = create_team_spec(config, self.folder, chosen, request.goal, images)
        return await plan_only(config, spec, self._extensions, emit)

    def _request(
        self, config: Config, task: str, issue: int | str | None, on_event: ev.Emit | None
    ) -> ForgeRequest:
        if issue is None:
            return ForgeRequest(task)
        repo = self._repository(config)
        return read_issues(repo, self.runs, [issue], task, on_event or ev.ignore)[0]

    def _go_on(self, run: str | None, command: ReopenCommand | None) -> Run:
        stored, extensions = self.runs.find(run), self._extensions
        return Run(
            stored, recovery.resume_run(stored, self._paths, self._config, extensions, command)
        )

    def _repository(self, config: Config | None = None) -> Repository:
        return Repository.open(self._paths, self._environ, config.secrets if config else None)

    def _run_config(self, stored: StoredRun, emit: ev.Emit) -> Config:
        spec, whole = recovery.load_spec(stored, self._paths)
        if not whole:
            emit(recovery.lost_settings(stored))
        return recovery.stored_config(spec, self._config, whole=whole)

    def _team(self, file: AnyPath | None, **inputs: Mapping[str, Any] | None) -> Team:
        return load_team(self._paths, None if file is None else self.folder / file, **inputs)

    def _config(self, options: Mapping[str, Any] | None = None, **layers: Any) -> Config:
        return load_config(
            self.folder,
            options={**(options or {}), **self._options},
            environ=self._environ,
            keys=self._keys,
            confirm=self._confirm,
            **layers,
        )
