"""Runs the setup and the checks with no task, as a run would before its first merge."""

import fcntl
from contextlib import suppress
from dataclasses import dataclass

from agentflow.checks.detect import CheckCommand, joined
from agentflow.checks.diagnosis import Problem
from agentflow.checks.local import local_checks
from agentflow.checks.setup.remembered import RememberedSetup
from agentflow.core.events import Emit, SetupDecided
from agentflow.core.outcomes import CheckResult
from agentflow.core.threads import in_thread
from agentflow.engine.baseline import Baseline, may_find_setup
from agentflow.git.repository import Repository
from agentflow.models.registry import ModelRegistry
from agentflow.planner.conversation import supervisor_model
from agentflow.settings.config import Config

# The name is always the same, so that a worktree left by a killed process is removed by the next.
_RUN = "doctor"


@dataclass(frozen=True)
class BaselineFindings:
    check: CheckCommand | None
    results: dict[str, CheckResult]  # By command.
    problems: list[Problem]
    decided: SetupDecided | None  # The end of a `setup` conversation that has just been held.


async def run_baseline(config: Config, start: str, emit: Emit, *, fix: bool) -> BaselineFindings:
    """With `fix`, a model is asked where the tests cannot run. Raise TaskFailed if it fails."""
    repo = Repository.open(config.paths, config.environ, config.secrets)
    run, head, models = _RUN, repo.head(), ModelRegistry(config, emit)
    config.paths.project.mkdir(parents=True, exist_ok=True)
    lock = (config.paths.project / f"{run}.lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with local_checks(config, repo, run, head, start, emit) as checks:
            if given := config.settings.check:
                checks.pin(CheckCommand(given, config.sources["check"]))
            remembered = RememberedSetup(repo, head)
            if may_find_setup(config) and (earlier := await in_thread(remembered.load)):
                checks.adopt(earlier)
                emit(earlier)
            await checks.try_own_runners()
            baseline = Baseline(config=config, checks=checks, run=run, goal="", emit=emit)
            decided = None
            if (problems := await baseline.problems()) and fix and may_find_setup(config):
                decided = await baseline.fix(
                    supervisor_model(config, models), models.budget, problems
                )
                problems = await baseline.problems()
            results = await checks.results(head, "baseline")
            return BaselineFindings(joined(await checks.at(head)), results, problems, decided)
    finally:
        await models.close()
        with suppress(OSError):
            config.paths.worktrees_of(run).rmdir()
        lock.close()
