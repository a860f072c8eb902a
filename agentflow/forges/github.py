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
    if not repo.resolve("HEAD"):
        cure = "Commit and push something first."
        raise InputError("A pull request needs a branch to go into, and there is no commit.", cure)
    _remote(repo)
    login = _gh(repo, "auth", "status")
    # The status is a failure if any one account is stale, though another may serve.
    if not login.ok and "Logged in to" not in login.output:
        raise InputError(f"gh is not logged in: {headline(login.output)}", "Run `gh auth login`.")


def open_pull_request(repo: Repository, branch: str, title: str, body: str) -> str:
    """Returns its address. If the branch already has one, that one gets the new commits."""
    remote = _remote(repo)
    tip = repo.require_tip(branch)
    # With the user's hooks, since the pre-push hook is what uploads LFS files.
    push = ("push", "--no-follow-tags", "--", remote, f"{tip}:refs/heads/{branch}")
    pushed = repo.git.run(*push, accept=ANY_STATUS, as_user=True)
    if not pushed.ok:
        reason = clip(repo.secrets.redact(pushed.errors), 2000)
        raise AgentflowError(f"{branch} could not be pushed to {remote}: {reason}")
    title = headline(repo.secrets.redact(title), _MAX_TITLE)
    arguments = ["pr", "create", "--head", branch, "--title", title, "--body-file", "-"]
    current = repo.current_branch()
    if current != branch and repo.resolve(f"refs/remotes/{remote}/{current}"):
        arguments += ["--base", current]
    created = _gh(repo, *arguments, text=clip(repo.secrets.redact(body), _MAX_BODY))
    addresses: list[str] = _PULL_REQUEST.findall(created.output)
    if addresses and (created.ok or "already exists" in created.output):
        return addresses[-1]
    reason = clip(repo.secrets.redact(created.output.strip()), 2000)
    cause = f"{branch} was pushed to {remote}, but gh opened no pull request: {reason}"
    raise AgentflowError(cause, f"Try `gh pr create --head {branch}`.")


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
        cure = "Choose one with `git config remote.pushDefault NAME`."
        raise InputError("The repository has several remotes, and none is origin.", cure)
    cure = "Add one with `git remote add origin URL`."
    raise InputError("The repository has no remote to push to.", cure)


def _gh(repo: Repository, *arguments: str, text: str | None = None) -> CommandResult:
    program = shutil.which("gh", path=repo.environ.get("PATH"))
    if not program:
        cure = "Install it, then run `gh auth login`."
        raise InputError("A pull request needs the GitHub CLI, gh, which is not on PATH.", cure)
    env = {**without_repository(repo.environ), "GH_PROMPT_DISABLED": "1", "NO_COLOR": "1"}
    command = [program, *arguments]
    return run_sync(command, cwd=repo.paths.root, env=env, input=text, timeout=_GH_SECONDS)
