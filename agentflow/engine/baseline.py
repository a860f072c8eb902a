"""Runs the checks on the commit that the work starts from, and has a model mend their set-up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentflow.agents.external import ExternalAgent
from agentflow.checks.detect import files_at, joined
from agentflow.checks.diagnosis import CURE, Problem, diagnose
from agentflow.checks.project import ProjectChecks
from agentflow.checks.setup.remembered import RememberedSetup
from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.protocols import Middleware, Model
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.planner.setup_conversation import SetupConversation
from agentflow.prompts import render
from agentflow.settings.config import Config

_WORDS_CHARS = 1_500


def may_find_setup(config: Config) -> bool:
    """The user's own commands, or their wish for none, are never second-guessed."""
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
        return await in_thread(diagnose, results, files)

    async def mend(self, model: Model | ExternalAgent, problems: list[Problem]) -> None:
        """Raise TaskFailed if there is no way to run the tests, and the work is not the cure."""
        checks, runner = self.checks, self.checks.runner
        before, detected = (
            await checks.result(checks.base, "baseline"),
            joined(await checks.at(checks.base)),
        )
        cause = " ".join(problem.cause for problem in problems)
        self.emit(ev.Remark(text=f"{cause} An agent is looking for a way to run the tests."))
        conversation = SetupConversation(
            config=self.config,
            runner=runner,
            run=self.run,
            commit=checks.base,
            files=await in_thread(files_at, runner.repo, checks.base),
            passing=(before.counts or {}).get("passed", 0),
            middleware=self.middleware,
            emit=self.emit,
        )
        conclusion = await conversation.hold(
            model,
            problems,
            goal=self.goal or render("setup.no_goal"),
            setup="\n".join(before.setup_commands) or render("setup.none"),
            check=detected.command if detected else render("setup.none"),
        )
        words = clip(conclusion.words, _WORDS_CHARS)
        if conclusion.commands:
            setup, check = conclusion.commands
            is_detected = detected and check == detected.command and not checks.pinned
            decided = ev.SetupDecided(setup=setup, check="" if is_detected else check, note=words)
            await in_thread(RememberedSetup(runner.repo, checks.base).save, decided)
        elif stopping := next(filter(_stops(conclusion.go_on), problems), None):
            raise TaskFailed(
                " ".join(filter(None, [stopping.cause, stopping.error, words])),
                CURE,
                code="setup_failed",
            )
        else:
            pinned = checks.pinned.command if checks.pinned and checks.is_found else ""
            decided = ev.SetupDecided(setup=runner.setup, check=pinned, note=words)
        checks.adopt(decided)
        self.emit(decided)


def _stops(go_on: bool | None) -> Callable[[Problem], bool]:
    """Where the model has not concluded, the evidence decides."""
    if go_on is None:
        return lambda problem: problem.fatal
    return lambda problem: not (go_on or problem.some_passed)
