"""Runs the checks on the commit that the work starts from, and has a model fix their setup."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agentflow.agents.external import ExternalAgent
from agentflow.checks.detect import files_at
from agentflow.checks.diagnosis import CURE, Problem, describe_causes, diagnose, named_as_tests
from agentflow.checks.folders import folder_of
from agentflow.checks.found_check import replaced_checks
from agentflow.checks.project import ProjectChecks
from agentflow.checks.setup.remembered import RememberedSetup
from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.protocols import Middleware, Model
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.models.budget import RunBudget
from agentflow.planner.setup_conversation import SetupConversation, Trial
from agentflow.settings.config import Config

_WORDS_CHARS = 1_500


def may_find_setup(config: Config) -> bool:
    """Whether a model may look for commands. It may not if the user has set or disabled one."""
    return config.settings.setup is None and config.settings.check is None


@dataclass(kw_only=True)
class Baseline:
    config: Config
    checks: ProjectChecks
    run: str
    goal: str  # Empty outside a run.
    emit: ev.Emit
    middleware: Sequence[Middleware] = ()

    async def problems(self) -> list[Problem]:
        results = await self.checks.results(self.checks.base, "baseline")
        files = await in_thread(files_at, self.checks.runner.repo, self.checks.base)
        if problems := await in_thread(diagnose, results, files):
            return problems
        for command, result in results.items():
            has_tests = result.tests is None and named_as_tests(files.inside(folder_of(command)[0]))
            if has_tests and await self.checks.ignores_the_tests(self.checks.base, command):
                cause = f"`{command}` passes without running the tests."
                problems.append(Problem(cause, result.output, some_passed=True))
        return problems

    async def were_given_up(self, problems: list[Problem]) -> bool:
        """Whether an earlier conversation found no way, and work went on with the other tests."""
        known = await in_thread(RememberedSetup(self.checks.runner.repo, self.checks.base).unmended)
        return all(problem.some_passed and problem.cause in known for problem in problems)

    async def fix(
        self, model: Model | ExternalAgent, budget: RunBudget, problems: list[Problem]
    ) -> ev.SetupDecided:
        """Have a model look for commands that run the tests, and adopt them.

        Raise TaskFailed if it finds none, unless the run's own work is meant to make them run.
        """
        checks, runner = self.checks, self.checks.runner
        before = await checks.results(checks.base, "baseline")
        files = await in_thread(files_at, runner.repo, checks.base)
        cause = describe_causes(problems)
        self.emit(ev.Remark(text=f"{cause} An agent is looking for a way to run the tests."))
        conversation = SetupConversation(
            config=self.config,
            runner=runner,
            run=self.run,
            commit=checks.base,
            files=files,
            before=before,
            middleware=self.middleware,
            emit=self.emit,
            budget=budget,
        )
        conclusion = await conversation.hold(model, problems, self.goal)
        words, tried = clip(conclusion.words, _WORDS_CHARS), conclusion.adopted
        remembered = RememberedSetup(runner.repo, checks.base)
        # Commands are not adopted if the model gave up and no test passed with them, as happens
        # when a service is missing.
        if tried and (conclusion.go_on is not False or tried.result.shows_a_pass):
            decided = replace(await self._decide(tried, files), note=words)
            await in_thread(remembered.save, decided)
        elif stopping := next(filter(_stops(conclusion.go_on), problems), None):
            parts = filter(None, [stopping.cause, stopping.error, words])
            reason = " ".join(f"{part.rstrip('.')}." for part in parts)
            raise TaskFailed(reason, CURE, code="setup_failed")
        else:
            known = checks.found or ev.SetupDecided(setup=runner.setup)
            decided = replace(known, note=words, remembered=False)
            if conclusion.go_on is False:
                await in_thread(remembered.save_unmended, [one.cause for one in problems])
        checks.adopt(decided)
        self.emit(decided)
        if tried and not conclusion.go_on:
            # The tests that still fail would otherwise start the conversation in every run.
            await in_thread(remembered.save_unmended, [one.cause for one in await self.problems()])
        return decided

    async def _decide(self, tried: Trial, files: ProjectFiles) -> ev.SetupDecided:
        """A detected check stays, unless the found one is seen to run its tests."""
        runner, base = self.checks.runner, self.checks.base
        runner.use_setup(tried.setup)
        detected = {
            check: await runner.result(base, check.command, "baseline")
            for check in await self.checks.detected(base)
        }
        replaced = replaced_checks(tried.check, tried.result, detected, files)
        if replaced is None:
            return ev.SetupDecided(setup=tried.setup)
        return ev.SetupDecided(
            setup=tried.setup,
            check=tried.check,
            replaces=tuple(check.kind for check in replaced),
            beside=tuple(check.command for check in detected if check not in replaced),
        )


def _stops(go_on: bool | None) -> Callable[[Problem], bool]:
    """A test for the problems that end the run. If the model did not say, the fatal ones do."""
    if go_on is None:
        return lambda problem: problem.fatal
    return lambda problem: not (go_on or problem.some_passed)
