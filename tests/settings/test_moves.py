"""State follows a repository that moves. A copy is another repository."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agentflow import Project
from agentflow.settings.identity import path_name
from agentflow.settings.paths import locate
from tests.support.cli import agentflow
from tests.support.model_server import http_error
from tests.support.repos import git, make_repo
from tests.support.runs import resume, run_flow, task, write

SCRIPT = {"a": [write("a", "a\n"), "Done."]}


def interrupt(repo):
    ran = run_flow(repo, [task("a")], {"a": [write("a", "a\n"), http_error(401)]})
    return ran.report, Path(ran.tasks["a"]["worktree"])


def state_of(repo):
    project = locate(repo, os.environ).project
    project.mkdir(parents=True, exist_ok=True)
    return project


def copy(source, name, option="-r"):
    subprocess.run(["cp", option, source, source.with_name(name)], check=True)
    return source.with_name(name)


def rename(source, name):
    return source.rename(source.with_name(name))


def move_to_another_disk(source, name):
    """This is what `mv` does there."""
    moved = copy(source, name, "-a")
    shutil.rmtree(source)
    return moved


def store_by_path(repo):
    """Start the state where 0.1.0 did. With `forget_marker`, all is as that version left it."""
    project = Path(os.environ["AGENTFLOW_HOME"], "projects", path_name(repo))
    project.mkdir(parents=True)
    return project


def forget_marker(repo):
    (repo / ".git/agentflow-id").unlink()
    shutil.rmtree(Path(os.environ["AGENTFLOW_HOME"], "checkouts"))


@pytest.mark.slow
@pytest.mark.parametrize("move", [rename, move_to_another_disk])
def test_runs_and_worktrees_follow(repo, move):
    report, worktree = interrupt(repo)
    moved = move(repo, "moved")

    assert report["run"] in agentflow(moved, "status").stdout
    assert git(worktree, "rev-parse", "--git-common-dir") == str(moved / ".git")
    assert str(worktree) in git(moved, "worktree", "list")
    assert resume(moved, SCRIPT).show("a") == "a"
    again = move(moved, "again")
    assert agentflow(again, "clean").returncode == 0
    assert git(again, "branch") == "* main"


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
def test_nothing_done_in_a_copy_reaches_the_original(repo, released):
    if released:
        store_by_path(repo)
    report, worktree = interrupt(repo)
    if released:
        forget_marker(repo)
    other = copy(repo, "other")

    assert "no runs" in agentflow(other, "status").stdout
    assert agentflow(other, "clean", "--purge").returncode == 0
    git(other, "worktree", "repair")
    git(other, "branch", "-D", report["tasks"][0]["branch"])

    assert git(worktree, "rev-parse", "--git-common-dir") == str(repo / ".git")
    assert resume(repo, SCRIPT).report["run"] == report["run"]


@pytest.mark.parametrize("option", ["-r", "-a"])
def test_a_copy_does_not_take_the_place_of_a_renamed_original(repo, option):
    state, other = state_of(repo), copy(repo, "other", option)
    moved = rename(repo, "moved")
    assert state_of(other) != state
    assert state_of(make_repo(repo)) != state
    assert state_of(moved) == state


def test_the_original_takes_back_what_a_faithful_copy_took(repo, tmp_path):
    state, other = state_of(repo), copy(repo, "other", "-a")
    (tmp_path / "far").mkdir()
    moved = repo.rename(tmp_path / "far/moved")
    state_of(other)
    assert state_of(moved) == state != state_of(other)


def test_a_link_at_the_old_place_does_not_hide_a_move(repo):
    state, moved = state_of(repo), rename(repo, "moved")
    repo.symlink_to(moved)
    assert state_of(moved) == state


def test_a_linked_worktree_has_its_own_state_and_keeps_it_from_its_copy(repo):
    linked = repo.with_name("linked")
    git(repo, "worktree", "add", "-q", linked)
    state = state_of(linked)
    assert state not in (state_of(repo), state_of(copy(linked, "other")))
    git(repo, "worktree", "move", linked, repo.with_name("moved"))
    assert state_of(repo.with_name("moved")) == state


@pytest.mark.parametrize("used_before_the_move", [False, True])
def test_state_that_was_stored_by_path_is_found(repo, used_before_the_move):
    state = store_by_path(repo)
    report, worktree = interrupt(repo)
    forget_marker(repo)
    if used_before_the_move:
        assert Project(repo).runs.find().id == report["run"]
    moved = rename(repo, "moved")

    assert (state_of(moved), locate(moved, os.environ).first_root) == (state, repo)
    assert git(worktree, "rev-parse", "--git-common-dir") == str(moved / ".git")
    assert state_of(make_repo(repo)) != state
