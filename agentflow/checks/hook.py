"""Runs the user's commit hooks in the sandbox, on a worktree with the development tools."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from agentflow.checks.checker import Checker, patch_of
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip, without_colour
from agentflow.core.threads import in_thread
from agentflow.ecosystems.generated import Trait, has_marker
from agentflow.ecosystems.user import UserEnvironment
from agentflow.git.command import os_errors_halt_run
from agentflow.git.hooks import find_hook, stage_last_commit
from agentflow.git.worktree import Worktree
from agentflow.prompts import render
from agentflow.sandbox.git_view import object_folders
from agentflow.sandbox.program import scratch_file
from agentflow.settings.gitdir import ENCRYPTED_START

_OUTPUT_CHARS = 500_000
_MESSAGE_FILE = ".git/COMMIT_EDITMSG"
# The pre-commit framework writes to its list of environments, but only reads the environments.
_SCRIPT = """\
base64 -d <{archive} | tar -xzof - || exit
if [ -f {store}/db.db ]; then
    export PRE_COMMIT_HOME={scratch}/pre-commit
    mkdir -p "$PRE_COMMIT_HOME" && cp {store}/db.db "$PRE_COMMIT_HOME"
fi
{program}
"""
# The stubs of husky 4 and lefthook say this, and then let the commit through.
_SKIPPED = re.compile(r"^Can't find (Husky, skipping|\w+ in PATH)", re.M)
_ABSOLUTE_PATH = re.compile(r"""(?<=['"])/[^'"\n]+|(?<![\w.)}])/[^\s'";)]+""")


class HookChecker(Checker):
    """A request's command is the hook's path, and the change of its commit is what is staged."""

    worktree_name = "_hook"

    def _new_shell(self, worktree: Worktree) -> Shell:
        stage_last_commit(worktree, "main")  # Else the sandbox would keep `.git` read-only.
        return self._sandbox.shell(worktree.path, readable=list(self._readable()))

    async def _run_command(
        self, request: CheckRequest, worktree: Worktree, shell: Shell
    ) -> CheckResult:
        assert request.hook
        with os_errors_halt_run():
            await in_thread(worktree.restore, ".")  # The setup's edits are not the hook's.
            await in_thread(stage_last_commit, worktree, request.hook.branch)
            archive = scratch_file(shell, "hook", request.hook.archive)
        words = {"archive": archive, "store": self._store, "scratch": shell.scratch}
        quoted = {name: shlex.quote(str(word)) for name, word in words.items()}
        program = shlex.quote(f"./{request.command}")
        if (message := request.hook.message) is not None:
            given = shlex.quote(str(scratch_file(shell, "message", message)))
            program = f"cp {given} {_MESSAGE_FILE} && {program} {_MESSAGE_FILE}"
        script = _SCRIPT.format(program=program, **quoted)
        limit = self._settings.check_timeout
        done = await shell.run(script, timeout=limit)
        listing = ["git", "diff", "--cached", "--name-only", "--no-renames", worktree.head]
        staged = await shell.run([*listing, "-z", "--"], timeout=limit, errors_apart=True)
        if message is not None:
            left = await shell.run(["cat", _MESSAGE_FILE], timeout=limit, errors_apart=True)
            message = left.output if left.ok else message
        await shell.stop_processes()
        # Names of temporary files would make the same output look new.
        output = re.sub(rf"{re.escape(str(shell.scratch))}\S*", "$TMPDIR/...", done.output)
        output = output.replace(f"{shell.folder}/", "")  # The worker's files are elsewhere.
        if done.code is None:
            output += "\n" + render("checks.timed_out", what="hook", seconds=f"{limit:g}")
        passed = done.ok and not _SKIPPED.search(output)
        return CheckResult(
            passed=passed,
            output=clip(without_colour(output), _OUTPUT_CHARS),
            seconds=done.seconds,
            patch=await in_thread(_patch, worktree, staged.output.split("\0"), passed),
            message=message or "",
        )

    @property
    def _store(self) -> Path:
        user = UserEnvironment(self._repo.environ)
        cache = user.path("XDG_CACHE_HOME", user.home / ".cache")
        return user.path("PRE_COMMIT_HOME", cache / "pre-commit").resolve()

    def _readable(self) -> Iterator[Path]:
        """What the hook may read. It comes from the local hook, since a request is not trusted."""
        yield from object_folders(self._repo.common_dir)
        found = (find_hook(self._repo, name) for name in ("pre-commit", "commit-msg"))
        if not (text := "\n".join(hook.read_text(errors="replace") for hook in found if hook)):
            return
        yield from (self._store, *self._store.glob("repo*/*env-*"))
        for program in map(Path, _ABSOLUTE_PATH.findall(text)):
            if os.path.isfile(program) and os.access(program, os.X_OK):  # noqa: PTH113
                environment = program.parent.parent
                yield environment if has_marker(environment, Trait.ENVIRONMENT) else program


@os_errors_halt_run()
def _patch(worktree: Worktree, staged: list[str], passed: bool) -> str:
    """What the hook changed. If it passed, other files count only if it staged them."""
    head = worktree.head
    wanted = {*staged, *worktree.repo.changed_files(f"{head}^", head)}
    taken = {
        path: change
        for path, change in worktree.preview_commit().kept.items()
        if (path in wanted or not (passed or change.new))
        and not _is_encrypted(worktree.path / path)
    }
    return patch_of(worktree, taken)


def _is_encrypted(file: Path) -> bool:
    """Whether the file is encrypted. The hook's git has no git-crypt key to restore it with."""
    return (
        not file.is_symlink() and file.is_file() and file.read_bytes().startswith(ENCRYPTED_START)
    )
