"""Runs checks on commits, one at a time, each on what a fresh clone and its setup would hold."""

import asyncio
import base64
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from agentflow.checks.check_worktree import CheckWorktree
from agentflow.checks.run import run_check
from agentflow.checks.setup.install import Setup
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.errors import AgentflowError
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult, CommandResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.ecosystems.registry import is_code
from agentflow.git.changes import FileChange, write_tree
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.prompts import render
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config

_SETUP_CHARS = 3_000


class Checker:
    worktree_name = "_checks"  # No task's id starts with an underscore.

    def __init__(
        self, config: Config, repo: Repository, sandbox: Sandbox, setups: SetupRunner, run: str
    ) -> None:
        self._settings = config.settings
        self._repo = repo
        self._sandbox = sandbox
        self._setups = setups
        self._run = run
        self._opened: tuple[CheckWorktree, Shell, Setup] | None = None
        self._found_setup = ""
        self._lock = asyncio.Lock()

    async def check(self, request: CheckRequest) -> CheckResult:
        async with self._lock:
            done = await self._set_up(request)
            assert self._opened
            folder, shell, setup = self._opened
            is_tried = request.trial and request.setup and done and done.ok
            if is_tried and (paths := (await in_thread(folder.worktree.preview_commit)).kept):
                done = CommandResult(1, render("setup.would_commit", paths=listing(sorted(paths))))
            try:
                result = await self._run_command(request, folder.worktree, shell)
            finally:
                # A server that this check started would answer the next with the old code.
                await shell.stop_processes()
            if request.trial and (done is None or done.ok):
                done = await in_thread(_edits_to_source, folder.worktree)
            if request.lock_files:
                patch = await in_thread(_lock_changes, folder.worktree, request.lock_files)
                result = replace(result, patch=patch)
        result = replace(result, setup_commands=tuple(setup.commands))
        if done is None or done.ok:
            return result
        error = clip(done.output, _SETUP_CHARS).strip() or f"It exited with status {done.code}."
        output = render("checks.setup_failed", error=error) + f"\n\n{result.output}"
        return replace(result, output=output, setup_error=error)

    async def close(self) -> None:
        if self._opened:
            (folder, shell, _), self._opened = self._opened, None
            await shell.close()
            with suppress(AgentflowError, OSError):  # If this fails, `clean` removes it.
                await in_thread(folder.worktree.remove)

    async def _set_up(self, request: CheckRequest) -> CommandResult | None:
        if request.trial or request.setup != self._found_setup:
            await self.close()
            self._found_setup = request.setup
        # Only a new worktree on the base is sure to hold nothing of a worker's.
        is_first = not self._opened and self.worktree_name == Checker.worktree_name
        share = is_first and request.commit == self._setups.base and not request.trial
        folder, shell, setup = self._opened or await self._open(request.commit)
        if not await in_thread(folder.reset, request.commit):
            setup.invalidate()
        with_tools = bool(request.hook and not setup.commands)
        made: list[str] = []
        try:
            if done := await setup.ensure(with_tools, request.command, request.setup, share=share):
                await in_thread(folder.record_setup, failed=not done.ok)
                made = await in_thread(folder.installed_paths) if share and done.ok else []
        finally:
            if share:
                await setup.shared.end(shell, made)
        return done

    async def _run_command(
        self, request: CheckRequest, worktree: Worktree, shell: Shell
    ) -> CheckResult:
        limit, junit = self._settings.check_timeout, self._settings.junit
        return await run_check(
            shell, request.command, timeout=limit, junit=junit, only=request.only
        )

    def _new_shell(self, worktree: Worktree) -> Shell:
        return self._sandbox.shell(worktree.path)

    async def _open(self, commit: str) -> tuple[CheckWorktree, Shell, Setup]:
        await in_thread(self._create, commit)
        assert self._opened
        folder, shell, _ = self._opened
        await shell.run("true", timeout=None)  # The first command fills the home folder.
        await in_thread(folder.record_start)
        return self._opened

    def _create(self, commit: str) -> None:
        # A killed run may have left the worktree, with no record of what its setup made.
        Worktree(self._repo, self._run, self.worktree_name, commit).remove()
        worktree = Worktree.add(self._repo, self._run, self.worktree_name, commit)
        shell = self._new_shell(worktree)
        given = self._settings.setup or self._found_setup or None
        folder = CheckWorktree(self._repo, worktree, shell, given)
        self._opened = folder, shell, self._setups.create(worktree, shell, None)


def patch_of(worktree: Worktree, files: Mapping[str, FileChange]) -> str:
    """How these files differ from the worktree's commit, as `CheckResult.patch` holds it."""
    if not files:
        return ""
    git, head = worktree.git, worktree.head
    patch = git.run("diff-tree", "--binary", head, write_tree(git, head, files)).data
    return base64.b64encode(patch).decode()


def _lock_changes(worktree: Worktree, paths: Collection[str]) -> str:
    changes = worktree.preview_commit().kept
    return patch_of(worktree, {path: changes[path] for path in paths if path in changes})


def _edits_to_source(worktree: Worktree) -> CommandResult | None:
    changes = worktree.preview_commit().kept
    paths = [p for p, change in changes.items() if not change.new and is_code(p)]
    return CommandResult(1, render("setup.changes_source", paths=listing(paths))) if paths else None
