"""Judges trees: what may join the run's branch, and how the branch stands at the end."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from agentflow.checks.compare import compare
from agentflow.checks.detect import Detected, find_check
from agentflow.checks.hook import hook_command
from agentflow.checks.reported import ReportedCheck
from agentflow.core import events as ev
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import Task, matches
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.core.work import CheckRequest, Fault
from agentflow.supervisor.context import Context
from agentflow.workspace.repository import Repository

BY_OPTION = "--check"
BY_SUPERVISOR = "the supervisor"
NO_TESTS = CheckResult(passed=True, output="", tests={}, no_tests=True)


class Gate:
    def __init__(self, context: Context, repo: Repository, base: str) -> None:
        self._context = context
        self._repo = repo
        self.base = base
        self.chosen: Detected | None = None  # While there is none, each tree is looked at anew.
        self._results: dict[tuple[str, str], CheckResult] = {}
        self._confirmed: set[tuple[str, str]] = set()
        self._running = asyncio.Lock()
        self._has_baseline = asyncio.Event()
        self._hook: str | None = None
        self._find_check = cache(partial(find_check, repo))

    async def open(self) -> None:
        """Settle on the check, as far as that can be done before any work."""
        given, stored = self._context.settings.check, self._context.state.check
        if given is False:
            return
        if hook := await in_thread(self._repo.pre_commit_hook):
            self._hook = hook.read_text(encoding="utf-8", errors="replace")
        if given:
            source = self._context.request.sources["check"]
            self.choose(given, BY_OPTION if source == "option" else source)
        elif stored and stored.source == BY_SUPERVISOR:
            self.choose(stored.command, stored.source)
        elif found := await in_thread(self._find_check, self.base):
            self.choose(found.command, found.source)

    def choose(self, command: str, source: str) -> None:
        if not self.chosen and self._context.settings.check is not False:
            self.chosen = Detected(command, source)
            self._show(self.chosen)

    async def baseline(self, tip: str) -> None:
        """Run the check where the work starts, while the supervisor plans."""
        if not self.chosen:
            return
        result = await self.result(tip, self.chosen.command, "baseline")
        self._has_baseline.set()
        if tip == self.base and not result.passed and not result.no_tests:
            failing = f" ({len(result.failing)} failing)" if result.failing else ""
            text = f"The check fails before any change{failing}."
            if self._context.settings.sandbox.enabled:
                text += " If it passes for you, the sandbox may be why: see `agentflow logs`."
            self._context.emit(ev.Remark(text=text))

    async def await_baseline(self, seconds: float) -> CheckResult | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_baseline.wait(), seconds)
        return self.known(self.base)

    def known(self, commit: str) -> CheckResult | None:
        """The project's check on a commit, if it has run there."""
        return self._results.get((commit, self.chosen.command)) if self.chosen else None

    async def command_for(self, commit: str) -> str | None:
        if self.chosen or self._context.settings.check is False:
            return self.chosen.command if self.chosen else None
        found = await in_thread(self._find_check, commit)
        if found:
            self._show(found)
        return found.command if found else None

    async def result(
        self,
        commit: str,
        command: str,
        kind: ev.CheckKind,
        tasks: Sequence[Task] = (),
        *,
        confirm: bool = False,
    ) -> CheckResult:
        """A command runs once on a commit, and once more if a failure is to be confirmed."""
        key, run = (
            (commit, command),
            partial(self._context.executor.check, CheckRequest(commit, command)),
        )
        ids = tuple(task.id for task in tasks)
        check = ReportedCheck(run, self._context.emit, kind, command, tasks=ids)
        async with self._running:
            if key not in self._results:
                self._results[key] = await check.once()
            if confirm and key not in self._confirmed:
                self._results[key] = await check.again(self._results[key])
                self._confirmed.add(key)
        return self._results[key]

    async def project_result(self, commit: str, kind: ev.CheckKind = "baseline") -> CheckResult:
        command = await self.command_for(commit)
        return await self.result(commit, command, kind) if command else NO_TESTS

    async def judge(self, tip: str, candidate: str, tasks: Sequence[Task]) -> Fault | None:
        """Why `candidate` must not follow `tip`. For several tasks a fault means: split them."""
        if candidate == tip:
            return None
        return (
            await in_thread(self._forbidden_content, tip, candidate)
            or await self._hook_fault(tip, candidate, tasks)
            or await self._regression(tip, candidate, tasks)
        )

    def _forbidden_content(self, tip: str, candidate: str) -> Fault | None:
        if protect := self._context.settings.protect:
            changed = self._repo.changed_files(tip, candidate)
            if protected := [path for path in changed if matches(path, protect)]:
                evidence = f"Put back exactly as they were: {listing(protected, 50)}"
                return Fault("it changes protected files", evidence)
        if marked := self._repo.conflict_markers(tip, candidate):
            return Fault("it leaves conflict markers", f"They are in: {listing(marked, 50)}")
        return None

    async def _hook_fault(self, tip: str, candidate: str, tasks: Sequence[Task]) -> Fault | None:
        if not self._hook:
            return None
        command = hook_command(self._hook, tip)

        async def run(commit: str) -> CheckResult:
            return await self._context.executor.check(CheckRequest(commit, command))

        ids = tuple(task.id for task in tasks)
        check = ReportedCheck(
            partial(run, candidate), self._context.emit, "hook", "pre-commit hook", tasks=ids
        )
        result = await check.once()
        if result.passed:
            return None
        if (await replace(check, run=partial(run, tip), tasks=()).once()).passed:
            return Fault("the repository's pre-commit hook refuses it", result.output)
        self._hook = None
        self._context.warn("The pre-commit hook fails here even with no change, so it is left out.")
        return None

    async def _regression(self, tip: str, candidate: str, tasks: Sequence[Task]) -> Fault | None:
        # A change that hides the check from detection is still held to it.
        command = await self.command_for(candidate) or await self.command_for(tip)
        if not command:
            return None
        before = await self.project_result(tip)
        after = await self.result(candidate, command, "merge", tasks)
        if self.chosen and self.chosen.source == BY_SUPERVISOR and _had_no_tests(before, after):
            before = NO_TESTS
        if after.setup_failed and not before.setup_failed:
            return Fault("it breaks the installation of dependencies", after.output)
        # Of several tasks, one may list a file from which another removed a test.
        may_edit = tasks[0].files if len(tasks) == 1 else ()
        found = compare(before, after, may_edit=may_edit)
        if found.worse:
            after = await self.result(candidate, command, "merge", tasks, confirm=True)
            found = compare(before, after, may_edit=may_edit)
        if found.worse:
            evidence = f"`{command}`, with the other tasks' work merged in:\n{after.output}"
            return Fault(found.reason.rstrip("."), evidence)
        if not (after.passed or after.no_tests):
            count = f" ({len(after.failing)} failing)" if after.failing else ""
            self._context.emit(ev.Remark(text=f"Still red{count}, but nothing is newly broken."))
        if found.removed:
            self._context.emit(ev.TestsFlagged(kind="removed", tests=found.removed))
        if found.skipped:
            self._context.emit(ev.TestsFlagged(kind="skipped", tests=found.skipped))
        return None

    def _show(self, check: Detected) -> None:
        shown = self._context.state.check
        if not shown or shown.command != check.command:
            self._context.emit(ev.CheckChosen(command=check.command, source=check.source))


def _had_no_tests(before: CheckResult, after: CheckResult) -> bool:
    """The supervisor names a check for a project that does not exist yet, so it fails at first."""
    return not before.passed and not before.tests and bool(after.tests)
