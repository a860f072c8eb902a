"""Runs the user's pre-commit hook on what is about to merge."""

import base64
import re
from collections import Counter
from dataclasses import replace

from agentflow.checks.hook_files import HookFiles
from agentflow.checks.run import MAX_OUTPUT_CHARS
from agentflow.checks.runner import finish_event
from agentflow.core import events as ev
from agentflow.core.evidence import main_error
from agentflow.core.executor import CheckRequest, HookRequest
from agentflow.core.outcomes import CheckResult, Rejection
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.git import trees
from agentflow.git.command import os_errors_halt_run
from agentflow.git.commits import amend, own_commit
from agentflow.git.hooks import find_hook
from agentflow.git.repository import Repository
from agentflow.prompts import render

_MAX_RUNS = 3  # One formatter's change may give another something to change.
_DIFF_CHARS = 4_000
_REFUSED = "the repository's pre-commit hook refuses it"
MISSING = re.compile(
    r": not found|(command|executable)( \S+)? not found|ENOENT|no such file|no module named"
    r"|can(no|')t find (module|package|\S+ in PATH)|could not determine executable"
    r"|\bE[A-Z_]*(CACHED|AGAIN)\b|missing packages",
    re.I,
)
# Lines of progress, success and totals, which differ though there is no new fault.
_HARMLESS = re.compile(
    r"^[\W\d]*$|(Passed|Skipped)$|^\W*(\[(STARTED|COMPLETED|SKIPPED|INFO)\]|[✓✔]|(ok|PASS) )"
    r"|\[ *\d+%\]$|^[.sxFE]+$|^(# Subtest|duration_ms|type):"
    r"|(?<![\w:.])\d+ (passed|failed|(problem|error|warning|test|item|file)s?)\b(?!  )"
)


class HookCheck:
    def __init__(self, context: RunContext, repo: Repository) -> None:
        self._context = context
        self._repo = repo
        self._files: HookFiles | None = None
        self._unchanged: dict[tuple[str, str], CheckResult] = {}  # By what was staged, and tip.
        self._warned = False

    async def open(self, base: str) -> None:
        self._files = await load_hook(self._repo, "pre-commit", base)

    async def judge(self, tip: str, candidate: str, tasks: tuple[str, ...]) -> str | Rejection:
        """The commit that may merge, which has the hook's own changes, or why none may."""
        if not self._files:
            return candidate
        before, first = [await in_thread(self._files.restore, one) for one in (tip, candidate)]
        last = first
        for _ in range(_MAX_RUNS):
            result = await self._run(before, last, tasks)
            if not result.patch:
                break
            if len(tasks) > 1:
                return Rejection("it is not known whose files the hook changed", code="hook_failed")
            patch = base64.b64decode(result.patch)
            last = await in_thread(trees.apply_patch, self._repo.git, last, patch)
            if result.passed:
                break
        if not result.passed and (evidence := await self._new_faults(before, result)):
            return Rejection(_REFUSED, clip(evidence, MAX_OUTPUT_CHARS), code="hook_failed")
        if last == first:
            return candidate
        return await in_thread(self._amend, tip, candidate, first, last, result.passed)

    async def with_its_changes(
        self, rejection: Rejection, candidate: str, commit: str
    ) -> Rejection:
        """The worker's files lack the hook's changes, which may be why the tests failed."""
        if commit == candidate:
            return rejection
        diff = clip(await in_thread(self._repo.diff, candidate, commit), _DIFF_CHARS)
        note = render("git.hook_changed", diff=diff)
        return replace(rejection, evidence=f"{rejection.evidence}\n\n{note}")

    def _amend(self, tip: str, candidate: str, first: str, last: str, passed: bool) -> str:
        """`candidate`, with what the hook changed between `first` and `last`."""
        repo = self._repo
        paths = {*repo.changed_files(first, last)} - {*repo.changed_files(candidate, first)}
        if not passed:  # It may have reformatted files that the task never touched.
            paths &= {*repo.changed_files(tip, candidate)}
        if not paths:
            return candidate
        self._context.emit(ev.Remark(text=f"The pre-commit hook changed {listing(sorted(paths))}."))
        return amend(repo, candidate, trees.replace_files(repo.git, candidate, last, paths))

    async def _new_faults(self, tip: str, result: CheckResult) -> str:
        """The hook's complaints about the change. Empty if it has the same ones without it."""
        old = await self._run_unchanged(tip, tip)
        if old.passed and (missing := set(filter(MISSING.search, _faults(result)))):
            # A hook starts its tools only if files are staged. So to see whether a tool is also
            # missing without the change, it runs again with every file staged.
            whole = await self._run_unchanged(await in_thread(self._repo.empty_root), tip)
            old = whole if missing & _faults(whole).keys() else old
        if old.passed:
            return result.output.strip() or render("git.hook_silent")
        if new := _faults(result) - _faults(old):
            lines = [line for line in result.output.splitlines() if _fault(line) in new]
            unseen = [line for line in lines if line not in old.output.splitlines()]
            shown = "\n".join(unseen or lines)
            return render("git.hook_new_faults", lines=shown, output=result.output)
        if not self._warned:
            self._warned = True
            self._context.warn(
                "The pre-commit hook fails here even with no change, so only what it newly reports "
                f"is refused. It says: {main_error(old.output)} "
                "If it passes for you, install its tools, or let them in with `sandbox.read`."
            )
        return ""

    async def _run_unchanged(self, parent: str, tip: str) -> CheckResult:
        if (parent, tip) not in self._unchanged:
            self._unchanged[parent, tip] = await self._run(parent, tip, ())
        return self._unchanged[parent, tip]

    async def _run(self, parent: str, files: str, tasks: tuple[str, ...]) -> CheckResult:
        assert self._files
        return await run_hook(self._context, self._files, parent, files, tasks)


async def load_hook(repo: Repository, name: str, base: str) -> HookFiles | None:
    with os_errors_halt_run():
        if not (hook := await in_thread(find_hook, repo, name)):
            return None
        return await in_thread(HookFiles, repo, hook, await in_thread(own_commit, repo, base))


async def run_hook(
    context: RunContext,
    hook: HookFiles,
    parent: str,
    files: str,
    tasks: tuple[str, ...],
    message: str | None = None,
) -> CheckResult:
    """Run it with the difference from `parent` to `files`, a commit or a tree, staged."""
    repo, branch = context.repo, context.state.start.branch
    assert repo and branch
    commit = await in_thread(lambda: repo.commit_tree(repo.tree(files), [parent], "Staged"))
    name = "pre-commit" if message is None else "commit-msg"
    start = ev.CheckStarted(kind="hook", command=f"{name} hook", tasks=tasks)
    context.emit(start)
    request = CheckRequest(commit, hook.program, setup=context.state.found_setup)
    request = replace(request, hook=HookRequest(branch, hook.archive, message))
    result = await context.executor.check(request)
    shown = clip(result.output, MAX_OUTPUT_CHARS)
    context.emit(finish_event(start, result.passed, shown, result.seconds))
    return result


def _faults(result: CheckResult) -> Counter[str]:
    lines = result.output.splitlines()
    return Counter(_fault(line) for line in lines if not _HARMLESS.search(line.strip()))


def _fault(line: str) -> str:
    """The line without its numbers, since old faults move and timings vary."""
    return " ".join(re.sub(r"\b(0x)?[\da-f]*\d[\w.]*", "0", line).split())
