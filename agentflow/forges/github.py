"""Pushing a run's branch, and opening a pull request for it with `gh`."""

import re
import shutil

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.outcomes import CommandResult
from agentflow.core.text import clip, headline
from agentflow.git.command import ANY_STATUS, without_repository
from agentflow.git.repository import Repository
from agentflow.process import run_sync

_GH_SECONDS = 120
_MAX_TITLE = 250  # GitHub refuses a title past 256 characters, and a body past 65,536.
_MAX_BODY = 60_000
_PULL_REQUEST = re.compile(r"https?://\S+/pull/\d+")


def preflight(repo: Repository) -> None:
    """Find out before the run what would stop a pull request after it."""
    if not repo.rev_parse("HEAD"):
        cause = "A pull request needs a branch to go into, and there is no commit."
        raise InputError(cause, "Commit and push something first.", code="no_commit")
    _remote(repo)
    login = _gh(repo, "auth", "status")
    # This fails if any account's login has expired, even when another one works.
    if not login.ok and "Logged in to" not in login.output:
        cause = f"gh is not logged in: {headline(login.output)}"
        raise InputError(cause, "Run `gh auth login`.", code="gh_not_logged_in")


def open_pull_request(repo: Repository, branch: str, title: str, body: str) -> str:
    """Return its address. If the branch already has one, that one gets the new commits."""
    remote = _remote(repo)
    tip = repo.require_tip(branch)
    # The user's hooks run, since the pre-push hook is what uploads LFS files.
    push = ("push", "--no-follow-tags", "--", remote, f"{tip}:refs/heads/{branch}")
    pushed = repo.git.run(*push, accept=ANY_STATUS, as_user=True)
    if not pushed.ok:
        reason = clip(repo.secrets.redact(pushed.errors), 2000)
        raise AgentflowError(
            f"{branch} could not be pushed to {remote}: {reason}", code="push_failed"
        )
    title = headline(repo.secrets.redact(title), _MAX_TITLE)
    arguments = ["pr", "create", "--head", branch, "--title", title, "--body-file", "-"]
    current = repo.current_branch()
    if current != branch and repo.rev_parse(f"refs/remotes/{remote}/{current}"):
        arguments += ["--base", current]
    created = _gh(repo, *arguments, text=clip(repo.secrets.redact(body), _MAX_BODY))
    addresses: list[str] = _PULL_REQUEST.findall(created.output)
    if addresses and (created.ok or "already exists" in created.output):
        return addresses[-1]
    reason = clip(repo.secrets.redact(created.output.strip()), 2000)
    cause = f"{branch} was pushed to {remote}, but gh opened no pull request: {reason}"
    raise AgentflowError(cause, f"Try `gh pr create --head {branch}`.", code="pull_request_failed")


def _remote(repo: Repository) -> str:
    """Where `git push` would go from the current branch."""
    remotes = repo.git.run("remote").line.split()
    section = f"branch.{repo.current_branch()}"
    keys = (f"{section}.pushRemote", "remote.pushDefault", f"{section}.remote")
    chosen = [repo.git.run("config", "--get", key, accept=(0, 1)).line for key in keys]
    for remote in (*chosen, "origin"):
        if remote in remotes:
            return remote
    if len(remotes) == 1:
        return remotes[0]
    if remotes:
        cause = "The repository has several remotes, and none is origin."
        cure = "Choose one with `git config remote.pushDefault NAME`."
        raise InputError(cause, cure, code="no_remote")
    cure = "Add one with `git remote add origin URL`."
    raise InputError("The repository has no remote to push to.", cure, code="no_remote")


def _gh(repo: Repository, *arguments: str, text: str | None = None) -> CommandResult:
    program = shutil.which("gh", path=repo.environ.get("PATH"))
    if not program:
        cause = "A pull request needs the GitHub CLI, gh, which is not on PATH."
        raise InputError(cause, "Install it, then run `gh auth login`.", code="gh_missing")
    env = {**without_repository(repo.environ), "GH_PROMPT_DISABLED": "1", "NO_COLOR": "1"}
    command = [program, *arguments]
    return run_sync(command, cwd=repo.paths.root, env=env, input=text, timeout=_GH_SECONDS)
