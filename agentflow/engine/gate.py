"""Decides what may join the run's branch."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from agentflow.checks.detect import CheckCommand, joined
from agentflow.checks.project import Comparisons, ProjectChecks
from agentflow.checks.runner import CheckRunner
from agentflow.checks.setup.remembered import RememberedSetup
from agentflow.core import events as ev
from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import ChangedTest, CheckResult, Rejection, Suspects
from agentflow.core.plan import Task, matches
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.engine.baseline import Baseline, may_find_setup
from agentflow.engine.context import RunContext
from agentflow.engine.hook_check import HookCheck
from agentflow.engine.message_hook import MessageHook
from agentflow.engine.stacking import conflict_reason
from agentflow.git.commits import Commit, latest_subjects
from agentflow.git.merges import conflict_markers
from agentflow.git.repository import Repository
from agentflow.prompts import render

BY_OPTION = "--check"
BY_SUPERVISOR = "the supervisor"
_LISTED = "The task lists its file."
_MOST_NAMED = 40
_CHANGES = {"fails": "fails in its old form", "removed": "is gone", "skipped": "is now skipped"}

Work = Sequence[tuple[Task, TaskResult]]


class Gate:
    def __init__(self, context: RunContext, repo: Repository, base: str) -> None:
        self._context = context
        self._repo = repo
        self.base = base
        self.runner = CheckRunner(repo, context.executor.check, context.emit)
        enabled = context.settings.check is not False
        self.checks = ProjectChecks(self.runner, base, context.spec.subfolder, enabled=enabled)
        self.chosen: CheckCommand | None = None  # The checks of the base, as one command.
        self.ready = asyncio.Event()  # The baseline has run, so the checks are settled.
        self.message_hook = MessageHook(context, repo)
        self.commit_subjects: tuple[str, ...] = ()  # The style that workers' messages follow.
        self._hook = HookCheck(context, repo)
        self._suspects: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    async def open(self) -> None:
        """Choose the checks, as far as that can be done before any work."""
        given, stored = self._context.settings.check, self._context.state.check
        self.commit_subjects = await in_thread(latest_subjects, self._repo, self.base)
        if given is False:
            return
        await self._hook.open(self.base)
        await self.message_hook.open(self.base)
        if decided := self._context.state.setup or await self._recall_setup():
            self.checks.adopt(decided)
        if given:
            source = self._context.spec.sources["check"]
            self.choose(given, BY_OPTION if source == "option" else source)
        elif stored and stored.source == BY_SUPERVISOR and not self.checks.found:
            self.choose(stored.command, stored.source)
        else:
            self.chosen = joined(await self.checks.at(self.base))
            self._record_check(None if stored else self.chosen)

    def choose(self, command: str, source: str) -> None:
        is_chosen = self.chosen or (self.checks.found and source == BY_SUPERVISOR)
        if not is_chosen and self._context.settings.check is not False:
            self.chosen = CheckCommand(command, source)
            self.checks.pin(self.chosen, by_model=source == BY_SUPERVISOR)
            self._record_check(self.chosen)

    async def baseline(self, tip: str) -> None:
        """Run the checks where the work starts, while the supervisor plans.

        Raise TaskFailed if they cannot run, and no way is found to fix that.
        """
        await self.checks.try_own_runners()
        if tip == self.base:
            await self._mend_setup()
        if checks := joined(await self.checks.at(tip)):
            self._record_check(checks)
        if checks and not self._by_supervisor:
            self.chosen = checks
            self._remark_on(await self.checks.result(tip, "baseline"), tip)
        self.ready.set()

    async def await_baseline(self, seconds: float) -> CheckResult | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.ready.wait(), seconds)
        return self.checks.known(self.base) if self.ready.is_set() else None

    @property
    def _by_supervisor(self) -> bool:
        """Whether the supervisor chose the check.

        Such a check is for work that does not exist yet, so its result on the base means nothing.
        """
        return bool(self.checks.pinned and self.checks.pinned.source == BY_SUPERVISOR)

    async def _recall_setup(self) -> ev.SetupDecided | None:
        context, remembered = self._context, RememberedSetup(self._repo, self.base)
        if context.state.tasks or not may_find_setup(context.config):
            return None
        if found := await in_thread(remembered.load):
            context.emit(found)
        return found

    async def _mend_setup(self) -> None:
        context, decided = self._context, self._context.state.setup
        is_settled = (decided and not decided.remembered) or self._by_supervisor
        if is_settled or not may_find_setup(context.config):
            return
        baseline = Baseline(
            config=context.config,
            checks=self.checks,
            run=context.state.start.run,
            goal=context.spec.goal,
            emit=context.emit,
            middleware=context.middleware,
        )
        if not (problems := await baseline.problems()) or await baseline.were_given_up(problems):
            return
        if model := context.setup_model():
            context.setup_settled.clear()
            await baseline.fix(model, context.models.budget, problems)
            context.setup_settled.set()

    def _remark_on(self, baseline: CheckResult, tip: str) -> None:
        if tip == self.base and not baseline.green:
            failing = f" ({len(baseline.failing)} failing)" if baseline.failing else ""
            text = f"The check fails before any change{failing}."
            if self._context.settings.sandbox.enabled:
                text += " If it passes for you, the sandbox may be why: see `agentflow logs`."
            self._context.emit(ev.Remark(text=text))

    async def judge(
        self,
        tip: str,
        candidate: str,
        work: Work,
        combined: Sequence[str] = (),
        originals: Sequence[Commit] = (),
    ) -> str | Rejection:
        """The commit that may follow `tip`, or why none may. Several tasks are then bisected.

        It is `candidate`, unless the pre-commit hook has changed a single task's files.
        `combined` are the files in which git found a conflict, and both sides' lines were kept.
        `originals` had merged before a drop or a rebase, so what they changed is not protected.
        """
        if candidate == tip:
            return candidate
        await self.ready.wait()
        tasks = tuple(task.id for task, _ in work)
        for task, result in work:
            self._add_suspects([task.id], result.suspects)
        rejection = await in_thread(self._forbidden_content, tip, candidate, originals)
        # As in git's own rebase, the hook does not run again on a commit that is only moved.
        is_moved = {result.commit for _, result in work} <= {one.id for one in originals}
        commit = rejection or (
            candidate if is_moved else await self._hook.judge(tip, candidate, tasks)
        )
        if isinstance(commit, Rejection):
            return commit
        if commit != candidate:
            rejection = await in_thread(self._forbidden_content, tip, commit, originals)
        if not (rejection := rejection or await self._run_tests(tip, commit, work, combined)):
            return commit
        self._add_suspects(tasks, rejection.suspects)
        return await self._hook.with_its_changes(rejection, candidate, commit)

    def _forbidden_content(
        self, tip: str, candidate: str, originals: Sequence[Commit]
    ) -> Rejection | None:
        if protect := self._context.settings.protect:
            files = self._repo.changed_files
            accepted = {path for one in originals for path in files(one.parents[0], one.id)}
            changed = [path for path in files(tip, candidate) if path not in accepted]
            if protected := [path for path in changed if matches(path, protect)]:
                evidence = f"Put back exactly as they were: {listing(protected, 50)}"
                return Rejection("it changes protected files", evidence, code="protected_files")
        if marked := conflict_markers(self._repo, tip, candidate):
            evidence = f"They are in: {listing(marked, 50)}"
            return Rejection("it leaves conflict markers", evidence, code="conflict_markers")
        return None

    async def _run_tests(
        self, tip: str, candidate: str, work: Work, combined: Sequence[str]
    ) -> Rejection | None:
        tasks = [task.id for task, _ in work]
        watched: dict[str, set[str]] = defaultdict(set)
        for command, names in (each for task in tasks for each in self._suspects[task].items()):
            watched[command] |= names
        own = [task.check for task, _ in work if task.check and watched.get(task.check)]
        found = await self.checks.compare(tip, candidate, "merge", tasks, watched=watched, own=own)
        if found.rejection:
            return found.rejection
        if untested := [path for path in combined if not found.can_judge(path)]:
            return Rejection(conflict_reason(untested), code="conflict")
        if (changed := await found.changed_tests()) and len(work) > 1:
            return Rejection("it is not known which task changed the tests", code="tests_changed")
        task, result = work[0]
        explained = [_explained(test, task, result) for test in changed]
        if unexplained := [t for t in explained if not t.reason and t.change in _CHANGES]:
            return _ask_why(unexplained, found)
        self._record_findings(found, task, explained)
        self._record_check(joined(await self.checks.at(candidate)))
        return None

    def _record_findings(self, found: Comparisons, task: Task, changed: list[ChangedTest]) -> None:
        if not (after := found.after).green:
            count = f" ({len(after.failing)} failing)" if after.failing else ""
            self._context.emit(ev.Remark(text=f"Still red{count}, but nothing is newly broken."))
        if found.flaky:
            self._context.emit(ev.TestsFlagged(kind="flaky", tests=found.flaky))
        if changed:
            self._context.emit(ev.TestsChanged(task=task.id, tests=changed))

    def _add_suspects(self, tasks: Sequence[str], suspects: Suspects) -> None:
        """A random bug can pass by luck, so its tests are repeated until the task has merged."""
        for task in tasks:
            for command, names in suspects.items():
                self._suspects[task][command].update(names)

    def _record_check(self, check: CheckCommand | None) -> None:
        shown = self._context.state.check
        if check and (not shown or shown.command != check.command):
            self._context.emit(ev.CheckChosen(command=check.command, source=check.source))


def _explained(test: ChangedTest, task: Task, result: TaskResult) -> ChangedTest:
    listed = test.files and all(matches(path, task.files) for path in test.files)
    unsaid = _LISTED if listed and test.change in _CHANGES else ""
    return replace(test, task=task.id, reason=result.outcome.tests_changed or unsaid)


def _ask_why(tests: list[ChangedTest], found: Comparisons) -> Rejection:
    lines = [f"- {one.test} {_CHANGES[one.change]}" for one in tests[:_MOST_NAMED]]
    lines += [f"- and {len(tests) - _MOST_NAMED} more"] * (len(tests) > _MOST_NAMED)
    evidence = render("repair_tests", tests="\n".join(lines), output=found.old_tests_output)
    names = listing([one.test for one in tests], 5)
    reason = f"it changes tests that were there before: {names}"
    return Rejection(reason, evidence.strip(), code="tests_changed")
