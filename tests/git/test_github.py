import os
import shutil

import pytest

from agentflow.core.errors import AgentflowError
from agentflow.core.secrets import REDACTED
from agentflow.forges.github import open_pull_request, preflight
from tests.git.helpers import BRANCH, KEY, merge_task, open_repository
from tests.support import needs
from tests.support.errors import has_code, refusal
from tests.support.repos import commit_files, git, write_program

URL = "https://forge.example/shop/pull/7"


@pytest.fixture
def remote(repo, tmp_path):
    remote = tmp_path / "remote.git"
    git(tmp_path, "init", "-q", "--bare", remote)
    git(repo, "remote", "add", "origin", remote.as_uri())
    git(repo, "push", "-q", "origin", "main")
    return remote


@pytest.fixture
def with_gh(repo, tmp_path):
    def with_gh(answer=f"echo {URL}"):
        record = f'printf "%s\\n" "$@" > {tmp_path}/arguments; cat > {tmp_path}/body'
        write_program(tmp_path / "bin/gh", f"{record}\n{answer}")
        return open_repository(repo, PATH=f"{tmp_path}/bin:{os.environ['PATH']}")

    return with_gh


def test_only_the_runs_branch_is_pushed_and_proposed(remote, with_gh, tmp_path):
    repository = with_gh()
    preflight(repository)
    tip = merge_task(repository, {"a.py": "a\n"})
    assert open_pull_request(repository, BRANCH, "--web $(x)\nmore", f"Body {KEY}") == URL
    assert git(remote, "branch", "--format=%(refname:short)").split() == [BRANCH, "main"]
    assert git(remote, "rev-parse", BRANCH) == tip
    assert (tmp_path / "arguments").read_text().splitlines() == [
        *("pr", "create", "--head", BRANCH, "--title", "--web $(x)"),
        *("--body-file", "-", "--base", "main"),
    ]
    assert (tmp_path / "body").read_text() == f"Body {REDACTED}"


def test_an_existing_pull_request_is_returned(remote, with_gh):
    repository = with_gh(f"echo 'a pull request already exists: {URL}' >&2; exit 1")
    merge_task(repository, {"a.py": "a\n"})
    assert open_pull_request(repository, BRANCH, "Title", "") == URL


def test_failures_give_their_reason(repo, remote, with_gh):
    repository = with_gh("echo no permission >&2; exit 1")
    merge_task(repository, {"a.py": "a\n"})
    write_program(repo / ".git/hooks/pre-push", "echo not today >&2; exit 1")
    with pytest.raises(AgentflowError, match="origin: not today", check=has_code("push_failed")):
        open_pull_request(repository, BRANCH, "Title", "")
    (repo / ".git/hooks/pre-push").unlink()
    with pytest.raises(
        AgentflowError, match="no permission", check=has_code("pull_request_failed")
    ):
        open_pull_request(repository, BRANCH, "Title", "")


def test_lfs_files_go_along(repo, remote, with_gh):
    needs.program("git-lfs")
    git(repo, "lfs", "install", "--local")
    commit_files(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    repository = with_gh()
    merge_task(repository, {"new.bin": b"\0new"})
    open_pull_request(repository, BRANCH, "Title", "")
    assert [path.read_bytes() for path in remote.glob("lfs/objects/*/*/*")] == [b"\0new"]


def test_the_preflight_names_what_is_missing(repo, with_gh, tmp_path):
    with refusal("no_remote"):
        preflight(with_gh())
    git(repo, "remote", "add", "fork", tmp_path / "fork.git")
    with refusal("gh_not_logged_in", "gh auth login"):
        preflight(with_gh("exit 1"))
    (tmp_path / "bin/gh").unlink()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    with refusal("gh_missing"):
        preflight(open_repository(repo, PATH=str(tmp_path / "bin")))
