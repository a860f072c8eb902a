"""Sends commits through the git remote. A ref is named after its commit, so none ever moves."""

import asyncio
import json
import re
from collections import defaultdict
from pathlib import Path

from agentflow.core.errors import InputError, RunHalted
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.git.command import ANY_STATUS, GitOutput
from agentflow.git.repository import Repository
from agentflow.settings.stored import restore
from agentflow.store.lines import replace_text

_REFS = "refs/agentflow/remote"
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REMOTE_FILE = "remote.json"  # In a run's folder, for as long as the remote may have refs of it.
_PUSH = ("push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")
_DELETED_AT_ONCE = 500


class GitTransport:
    def __init__(self, repo: Repository, remote: str, run: str) -> None:
        self.repo = repo
        self._remote = remote
        self._run = run
        self._shared: set[str] = set()  # Both here and on the remote.
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def push(self, *commits: str | None) -> None:
        for commit in filter(None, commits):
            await self._transfer(commit, _PUSH, f"{commit}:{_REFS}/{self._run}/{commit}")

    async def fetch(self, *commits: str | None) -> None:
        for commit in filter(None, commits):
            await self._transfer(commit, _FETCH, f"{_REFS}/{self._run}/{commit}")

    async def _transfer(self, commit: str, command: tuple[str, ...], refspec: str) -> None:
        if not _COMMIT.fullmatch(commit):
            raise RunHalted(f"{commit!r} is not the id of a commit.", code="remote_failed")
        async with self._locks[commit]:
            if commit not in self._shared:
                await in_thread(_call, self.repo, command, self._remote, refspec)
                self._shared.add(commit)


def require_remote(repo: Repository, remote: str) -> None:
    try:
        _call(repo, ("ls-remote",), remote, "HEAD")
    except RunHalted as error:
        raise InputError(error.cause, error.cure, code=error.code) from None


def record_remote(run_folder: Path, stored_remote: str) -> None:
    replace_text(run_folder / _REMOTE_FILE, json.dumps({"remote": stored_remote}))


def runs_with_refs(runs_folder: Path) -> list[str]:
    """The ids of the runs that may still have refs on a remote."""
    return [file.parent.name for file in runs_folder.glob(f"*/{_REMOTE_FILE}")]


def remove_refs(repo: Repository, run_folder: Path) -> int:
    """Delete the run's refs from the remote, if it used one. Returns how many there were.

    Commits that a worker pushed but the supervisor never fetched are saved first.
    """
    if not (file := run_folder / _REMOTE_FILE).exists():
        return 0
    try:
        remote = restore(json.loads(file.read_bytes()), lambda: [repo.environ])["remote"]
    except (ValueError, KeyError, TypeError, AttributeError):
        cure = f"Delete {_REFS}/{run_folder.name}/ on the remote yourself, and then that file."
        raise InputError(f"{file} is damaged.", cure, code="damaged_run") from None
    listed = _call(repo, ("ls-remote",), remote, f"{_REFS}/{run_folder.name}/*").line.split()
    commits, refs = listed[::2], listed[1::2]
    for start in range(0, len(refs), _DELETED_AT_ONCE):
        some = slice(start, start + _DELETED_AT_ONCE)
        _call(repo, _FETCH, remote, *refs[some])
        # A commit with the trailer is a candidate of the merge queue, made of tasks' own commits.
        work = ("--invert-grep", f"--grep=^Agentflow-Run: {run_folder.name}$", *commits[some])
        for commit in repo.git.run("rev-list", *work, "--not", "--all").line.split():
            repo.save_commit(run_folder.name, commit)
        _call(repo, (*_PUSH, "--delete"), remote, *refs[some])
    file.unlink()
    return len(refs)


def _call(repo: Repository, command: tuple[str, ...], remote: str, *refs: str) -> GitOutput:
    git = repo.git.with_env(GIT_TERMINAL_PROMPT="0")
    git = git.with_settings(["http.lowSpeedLimit=1", "http.lowSpeedTime=60"])
    output = git.run(*command, "--", remote, *refs, accept=ANY_STATUS)
    if not output.ok:
        said = clip(output.errors.partition("\n\n")[0], 1000).rstrip(".")
        cause = repo.secrets.redact(f"git {command[0]} failed on the remote {remote}: {said}.")
        cure = "Give the run and every worker the same --remote, one that asks for no password."
        raise RunHalted(cause, cure, code="git_remote_failed")
    return output
