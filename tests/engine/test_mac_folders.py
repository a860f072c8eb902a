"""Whole runs with the folders of a Mac: spaces in the state's path, and a long TMPDIR."""

import json
import os
import resource
from pathlib import Path

import pytest

from agentflow.settings.paths import locate
from tests.support import cli
from tests.support.model_server import ModelServer, by_task, http_error, plan
from tests.support.repos import commit_files, git
from tests.support.runs import bash, resume, run_flow, task, write

pytestmark = pytest.mark.slow

UNQUOTED = "test -f $PWD/README.md"
BEGUN = [bash("echo built >ignored"), write("a.txt", "a\n")]
MANAGER = """
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Manager() as manager:
        assert list(manager.list([1])) == [1]
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.delenv("AGENTFLOW_HOME")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "Library/Application Support"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "Library/Application Support"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "Library/Caches"))
    return home


def worktrees(repo):
    lines = git(repo, "worktree", "list", "--porcelain").splitlines()
    return [Path(line[9:]) for line in lines if line.startswith("worktree ")][1:]


def interrupt(repo, **how):
    ran = run_flow(repo, [task("a")], {"a": [*BEGUN, http_error(401)]}, iterations=1, **how)
    assert ran.status == "interrupted"
    [kept] = worktrees(repo)
    return kept


def test_a_project_need_not_quote_its_paths(repo, home):
    ran = run_flow(repo, [task("a")], {"a": [write("a.txt", "a\n"), "Done."]}, check=UNQUOTED)

    assert (ran.status, ran.show("a.txt")) == ("succeeded", "a")
    assert "Application Support" in str(locate(repo, os.environ).runs)


def test_a_sandbox_that_may_read_the_home_folder_cannot_read_other_worktrees(repo, home):
    kept = interrupt(repo)
    assert (kept / "ignored").read_text() == "built\n"
    (home / "open.txt").write_text("open\n")
    script = [bash(f"cat {home}/open.txt {kept}/ignored >seen.txt"), "Done."]

    ran = run_flow(repo, [task("b")], {"b": script}, sandbox={"read": ["~"]})

    assert ran.show("seen.txt") == "open"


@pytest.mark.parametrize("ending", ["resume", "clean"])
def test_a_run_with_worktrees_in_its_state_folder_goes_on_there(repo, home, ending):
    commit_files(repo, {".gitignore": "ignored\n"})
    data = locate(repo, os.environ).data
    kept = interrupt(repo, env={"AGENTFLOW_HOME": str(data)})
    assert kept.is_relative_to(data) and not locate(repo, os.environ).worktrees.is_relative_to(data)

    if ending == "resume":
        ran = resume(repo, {"a": [*BEGUN, bash("pwd >b.txt"), "Done."]})
        assert (ran.status, ran.show("a.txt"), ran.show("b.txt")) == ("succeeded", "a", str(kept))
    assert cli.agentflow(repo, "clean").returncode == 0
    assert not kept.parent.exists() and worktrees(repo) == []


def test_sockets_fit_a_long_tmpdir_and_eight_workers_a_low_limit_of_files(repo, tmp_path):
    commit_files(repo, {"manager.py": MANAGER})
    (long := tmp_path / ("t" * 60)).mkdir()
    names = list("abcdefgh")
    script = {name: [bash(f"echo $TMPDIR >{name}.txt"), "Done."] for name in names}
    script[None] = [plan(*map(task, names)), "All done."]
    deploy = "deploy", "-t", "Go.", "-n", "8", "--check", "python3 manager.py", "--json"
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    with ModelServer(by_task(script)) as server:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        try:
            done = cli.agentflow(repo, *deploy, env={**server.env, "TMPDIR": str(long)})
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert done.returncode == 0, done.stdout + done.stderr
    folder = git(repo, "show", f"{json.loads(done.stdout)['branch']}:a.txt")
    assert len(f"{folder}/pymp-12345678/listener-12345678") < 104
