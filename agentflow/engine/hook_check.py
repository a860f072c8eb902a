"""Holds what is about to merge against the user's pre-commit hook."""

from agentflow.checks.hook import hook_command
from agentflow.checks.runner import run_with_events
from agentflow.core import events as ev
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult, Rejection
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.git.repository import Repository


class HookCheck:
    def __init__(self, context: RunContext, repo: Repository) -> None:
        self._context = context
        self._repo = repo
        self._hook: str | None = None

    async def open(self) -> None:
        if hook := await in_thread(self._repo.pre_commit_hook):
            self._hook = hook.read_text(encoding="utf-8", errors="replace")

    async def judge(self, tip: str, candidate: str, tasks: tuple[str, ...]) -> Rejection | None:
        if not self._hook:
            return None
        command, context = hook_command(self._hook, tip), self._context

        async def run(commit: str, tasks: tuple[str, ...]) -> CheckResult:
            start = ev.CheckStarted(kind="hook", command="pre-commit hook", tasks=tasks)
            request = CheckRequest(commit, command)
            return await run_with_events(
                lambda: context.executor.check(request), context.emit, start
            )

        result = await run(candidate, tasks)
        if result.passed:
            return None
        if (await run(tip, ())).passed:
            reason = "the repository's pre-commit hook refuses it"
            return Rejection(reason, result.output, code="hook_failed")
        self._hook = None
        context.warn("The pre-commit hook fails here even with no change, so it is left out.")
        return None
