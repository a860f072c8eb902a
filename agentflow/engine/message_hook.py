"""Runs the user's commit-msg hook on a task's commit message."""

from agentflow.checks.hook_files import HookFiles
from agentflow.checks.run import MAX_OUTPUT_CHARS
from agentflow.core.evidence import main_error
from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import CheckResult, Rejection
from agentflow.core.text import clip, headline
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.hook_check import MISSING, load_hook, run_hook
from agentflow.git.commits import read_commits
from agentflow.git.repository import Repository
from agentflow.prompts import render


class MessageHook:
    def __init__(self, context: RunContext, repo: Repository) -> None:
        self._context = context
        self._repo = repo
        self._files: HookFiles | None = None

    async def open(self, base: str) -> None:
        self._base = base
        self._files = await load_hook(self._repo, "commit-msg", base)

    async def judge(
        self, task: str, work: TaskResult, message: str, can_reword: bool
    ) -> str | Rejection:
        """The message as the hook leaves it, or why the worker must write another."""
        if not self._files:
            return message
        result = await self._run(task, work, message)
        if result.passed:
            return result.message.strip() or message
        if await self._cannot_run(task, work, result):
            self._context.warn(
                "The commit-msg hook cannot run here, so it is not heeded: "
                f"{main_error(result.output)} "
                "If it works for you, install its tools, or let them in with `sandbox.read`."
            )
        elif not can_reword:
            self._context.warn(
                f"The commit-msg hook refuses `{headline(message)}`, and the command of {task} "
                f"cannot reword it: {main_error(result.output)}"
            )
        else:
            output = clip(result.output, MAX_OUTPUT_CHARS).strip() or render("git.hook_silent")
            evidence = render("reopen.commit_message", message=message, output=output)
            reason = "the repository's commit-msg hook refuses its message"
            return Rejection(reason, evidence, code="message_refused")
        return message

    async def _cannot_run(self, task: str, work: TaskResult, result: CheckResult) -> bool:
        """Whether it lacks a program, and does so for the message of the user's own commit too."""
        if not MISSING.search(result.output):
            return False
        [own] = await in_thread(read_commits, self._repo, [self._base])
        again = await self._run(task, work, own.text)
        return not again.passed and bool(MISSING.search(again.output))

    async def _run(self, task: str, work: TaskResult, message: str) -> CheckResult:
        files = self._files
        assert files and work.base and work.commit
        before, after = [await in_thread(files.restore, one) for one in (work.base, work.commit)]
        text = self._repo.commit_message(message).decode()
        return await run_hook(self._context, files, before, after, (task,), text)
