"""The repository's remotes: which to use, and moving one branch to or from one."""

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.text import clip
from agentflow.git.command import ANY_STATUS, GitOutput
from agentflow.git.repository import Repository


def push_remote(repo: Repository, branch: str) -> str:
    """Where `git push` would go from this branch of the user's."""
    remotes = _names(repo)
    keys = (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote")
    for remote in (*(_setting(repo, key) for key in keys), "origin"):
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


def upstream_remote(repo: Repository) -> str | None:
    """The one that `gh repo set-default` or glab has marked, or else `upstream`."""
    remotes = _names(repo)
    for remote in remotes:
        if "base" in (_setting(repo, f"remote.{remote}.{by}-resolved") for by in ("gh", "glab")):
            return remote
    return "upstream" if "upstream" in remotes else None


def remote_urls(repo: Repository, remote: str, *, push: bool) -> list[str]:
    """The one that git uses, and then the one that the user wrote, which `insteadOf` may hide."""
    used = repo.git.run("remote", "get-url", *["--push"] * push, "--", remote).line
    written = (_setting(repo, f"remote.{remote}.{key}") for key in ["pushurl"] * push + ["url"])
    return [used, *filter(None, written)]


def fetch_branch(repo: Repository, remote: str, branch: str, *, push: bool) -> str | None:
    """Its tip, or None if there is no such branch. With `push`, it is read where a push goes."""
    url, ref = remote_urls(repo, remote, push=push)[0], f"refs/heads/{branch}"
    failure = f"{remote} could not be read"
    listed = _run(repo, failure, "ls-remote", "--", url, ref).line.splitlines()
    tip = next((line.split()[0] for line in listed if line.endswith(f"\t{ref}")), None)
    if tip and not repo.rev_parse(f"{tip}^{{commit}}"):
        # With a remote-tracking ref, the commits count as published, and are not signed anew.
        tracking = f":refs/remotes/{remote}/{branch}" * push
        options = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        _run(repo, failure, "fetch", *options, "--", url, f"+{ref}{tracking}")
    return tip


def push_branch(repo: Repository, remote: str, branch: str, tip: str, lease: str | None) -> None:
    """It fails unless the remote's branch is still at `lease`, or with None does not exist."""
    ref = f"refs/heads/{branch}"
    options = ("--no-follow-tags", f"--force-with-lease={ref}:{lease or ''}")
    failure = f"{branch} could not be pushed to {remote}"
    _run(repo, failure, "push", *options, "--", remote, f"{tip}:{ref}")


def _run(repo: Repository, failure: str, *arguments: str) -> GitOutput:
    # The user's hooks run, since the pre-push hook is what uploads LFS files.
    done = repo.git.run(*arguments, accept=ANY_STATUS, as_user=True)
    if not done.ok:
        reason = clip(repo.secrets.redact(done.errors), 2000)
        code = "push_failed" if arguments[0] == "push" else "fetch_failed"
        raise AgentflowError(f"{failure}: {reason}", code=code)
    return done


def _names(repo: Repository) -> list[str]:
    return repo.git.run("remote").line.split()


def _setting(repo: Repository, key: str) -> str:
    return repo.git.run("config", "--get", key, accept=(0, 1)).line
