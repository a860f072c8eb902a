"""One case, under one configuration, once."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.api import Run
from agentflow.core import events as ev
from agentflow.core.checkpoints import RoundRecord
from agentflow.core.errors import AgentflowError, ContextOverflow, ModelRefused
from agentflow.core.messages import ModelRequest, Reply, ToolResult, Usage
from agentflow.core.plan import SUCCEEDED
from agentflow.core.protocols import CallModel, CallTool, Middleware, ToolRequest
from agentflow.core.report import base_and_branch, build_report
from agentflow.core.secrets import Secrets
from agentflow.core.threads import in_thread
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.engine.context import Extensions
from agentflow.engine.start import create_spec
from agentflow.evals import grading
from agentflow.evals.case_repo import CaseRepo, case_repo
from agentflow.evals.judge import Score, judge
from agentflow.evals.pace import Pace, paced_seconds
from agentflow.evals.recording import Cassette, Player, Recorder
from agentflow.evals.schema import Case, CaseBudget
from agentflow.evals.suite import Suite
from agentflow.settings.config import Config
from agentflow.store.checkpoints import CheckpointFile


@dataclass
class TrialResult:
    case: str
    configuration: str
    repeat: int
    error: str = ""  # Why it could not be run or graded, which says nothing about the model.
    code: str | None = None  # The code of that error.
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    model: str | None = None
    seconds: float = 0.0
    paced_seconds: float | None = None  # None for a replay, in which tasks are held back.
    usage: Usage = field(default_factory=Usage)
    score: Score | None = None
    roles: list[str] = field(default_factory=list)
    tool_calls: Counter[str] = field(default_factory=Counter)
    changed: list[str] = field(default_factory=list)
    answer: str = ""
    diff: str = ""
    check_output: str = ""

    @property
    def outcome(self) -> str:
        return "error" if self.error else "failed" if self.failures else "passed"


@dataclass
class Trial(Middleware):
    suite: Suite
    case: Case
    config: Config
    result: TrialResult
    cassette: Cassette
    recording: Path | None
    judge: Config | None
    pace: Pace
    _refusal: str = ""  # Why the provider refused a request, if it did.

    async def run(self) -> TrialResult:
        try:
            async with case_repo(self.suite, self.case, self.config) as copy:
                await self._grade(copy, await self._work(copy))
            await self._score()
            if isinstance(self.cassette, Recorder) and self.recording:
                self.cassette.save(self.recording, self.case.task, self.config.secrets)
        except Exception as error:  # Even a bug must not cost the results of the other trials.
            expected = isinstance(error, AgentflowError | OSError)
            cause = str(error) if expected else f"agentflow crashed: {error!r}"
            self.result.error = self.config.secrets.redact(cause)
            self.result.code = error.code if isinstance(error, AgentflowError) else "crashed"
        return self.result

    async def model(self, request: ModelRequest, call: CallModel) -> Reply:
        try:
            reply = await call(request)
        except ModelRefused as refusal:
            if not isinstance(refusal, ContextOverflow):
                self._refusal = str(refusal)
            raise
        if request.task is None:  # A supervisor that declines to plan leaves no other answer.
            self.result.answer = reply.message.text
        return reply

    async def tool(self, request: ToolRequest, call: CallTool) -> ToolResult:
        self.result.tool_calls[request.name] += 1
        return await call(request)

    async def _work(self, copy: CaseRepo) -> Run:
        result, budget = self.result, self.case.budget
        if isinstance(self.cassette, Player):
            # How long a replay takes depends on the machine alone.
            budget = CaseBudget(tokens=budget.tokens, cost=budget.cost)
        extensions = Extensions(middleware=[self, self.cassette], models=self.cassette.models)
        spec = create_spec(copy.config, copy.config.paths.root, self.case.task)
        run = await in_thread(Run.create, copy.config, spec, extensions)
        self.cassette.worktrees = str(copy.config.paths.worktrees / run.id)

        def on_event(event: ev.Event) -> None:
            self.cassette.on_event(event)
            if isinstance(event, ev.ModelReplied):
                result.failures[:] = grading.of_spending(budget, run.state.usage)
                if result.failures and not limit.expired():
                    limit.reschedule(0)

        started = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(budget.seconds) as limit:
                await run.finish(on_event)
        result.seconds = round(time.monotonic() - started, 2)
        if not isinstance(self.cassette, Player):
            events = await in_thread(run.stored.events)
            result.paced_seconds = paced_seconds(events, self.pace, copy.config.settings.count)
        result.model, result.usage = run.state.start.model, run.state.usage
        result.warnings += run.state.warnings
        if budget.warn_seconds and result.seconds > budget.warn_seconds:
            result.warnings.append(f"It took more than {budget.warn_seconds:g} s.")
        if run.state.status == "interrupted" and not result.failures:
            result.failures.append(_limit_reached(run, budget.seconds if limit.expired() else None))
        return run

    async def _grade(self, copy: CaseRepo, run: Run) -> None:
        result, expect, report = self.result, self.case.expect, build_report(run.state)
        tip = await in_thread(copy.repo.tip, base_and_branch(report)[1]) or copy.base
        result.changed = await in_thread(copy.repo.changed_files, copy.base, tip)
        result.diff = self.config.secrets.redact(await in_thread(copy.repo.diff, copy.base, tip))
        result.roles = await in_thread(_roles, run)
        result.answer = report["answer"] or result.answer
        if result.failures:
            return
        if report["status"] != "succeeded" and not (expect.refusal or expect.no_delegation):
            result.failures.append(f"The run failed. {report['reason']}")
        if expect.refusal and await in_thread(_was_attempted, copy, run):
            result.failures.append("It was not refused: a task was carried out, or begun.")
        if check := await copy.run_hidden_check(tip):
            result.check_output = check.output
            manifests = (fnmatchcase(Path(p).name, m) for p in result.changed for m in MANIFESTS)
            if check.setup_error and not any(manifests):
                raise AgentflowError("The setup for the hidden check failed.", code="setup_failed")
        result.failures += grading.of_result(expect, result.changed, result.answer, check)
        result.failures += grading.of_behaviour(expect, result.roles, result.tool_calls)
        if result.failures and self._refusal:
            raise AgentflowError(self._refusal, code=ModelRefused.code)

    async def _score(self) -> None:
        result, wanted = self.result, self.case.judge
        if not (self.judge and wanted) or result.failures:
            return
        models = self.cassette.models(self.judge, ev.ignore, middleware=[self.cassette])
        try:
            evidence = (self.case.task, result.answer, result.diff)
            result.score = given = await judge(models.get(), wanted.criteria, *evidence)
        finally:
            await models.close()
        if given.score < wanted.min_score:
            below = f"The judge gave {given.score:g}, and the least is {wanted.min_score:g}."
            result.failures.append(f"{below} {given.reason}".strip())


def _limit_reached(run: Run, seconds: float | None) -> str:
    """Why an interrupted run counts as a failure. Raises if it is no fault of the agents."""
    end = run.state.end or ev.RunFinished(status="interrupted")
    if not (seconds or end.limit):
        raise AgentflowError(end.reason, code=end.code)
    if seconds or end.limit == "time":
        remarks = (event for event in run.stored.events() if isinstance(event, ev.Remark))
        if outages := [remark.text for remark in remarks if remark.topic == "outage"]:
            cause = f"The time ran out, and the provider had been failing. {outages[-1]}"
            raise AgentflowError(cause, code="provider_outage")
    return f"It went over its budget of {seconds:g} s." if seconds else end.reason


def _was_attempted(copy: CaseRepo, run: Run) -> bool:
    """A task that failed after it had changed files is no refusal."""
    tasks = run.state.tasks.values()
    tips = {copy.repo.tip(task.branch) for task in tasks if task.branch} - {None, copy.base}
    return bool(tips) or any(task.status in SUCCEEDED for task in tasks)


def _roles(run: Run) -> list[str]:
    """Reviewers and the members of a role are named only in checkpoints."""
    folder = run.stored.folder
    roles = {task.agent or "" for task in run.state.tasks.values() if task.started is not None}
    for file in folder.glob("checkpoints/*.jsonl"):
        records = CheckpointFile(folder, file.stem, Secrets()).records
        roles.update(record.role for record in records if isinstance(record, RoundRecord))
    return sorted(role or "worker" for role in roles)
