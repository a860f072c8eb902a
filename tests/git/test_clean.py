import shutil

import pytest

from agentflow.git.clean import Cleaned, clean
from agentflow.git.commits import merged_tasks
from agentflow.git.stops import record_stop
from agentflow.git.worktree import Worktree
from tests.git.helpers import BRANCH, RUN, commit_edits, merge_task, open_worktree, saved
from tests.support.repos import git, write_files


def branches(repo):
    return git(repo, "branch", "--format=%(refname:short)").split()


@pytest.fixture
def failed(repository):
    """A run with one task that landed, and one that left a commit and a dirty worktree."""
    merge_task(repository, {"a.py": "a\n"})
    worktree = open_worktree(repository, "failed")
    commit_edits(worktree, {"b.py": "committed\n"})
    write_files(worktree.path, {"c.py": "dirty\n", ".venv/read-only/x": ""})
    (worktree.path / ".venv/read-only").chmod(0o555)
    return worktree


def test_work_is_saved_and_the_rest_removed(repo, repository, failed):
    cleaned = clean(repository, RUN, BRANCH, purge=False)
    assert cleaned.worktrees == [str(failed.path)]
    assert cleaned.branches == [BRANCH, f"{BRANCH}-api", f"{BRANCH}-failed"]
    assert branches(repo) == ["main"]
    assert not failed.path.parent.exists()
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    git(repo, "gc", "-q", "--prune=now")
    assert (saved(repo, "b.py"), saved(repo, "c.py")) == ({"committed"}, {"dirty"})
    assert len(cleaned.saved) == 3
    assert f"refs/agentflow/saved/{RUN}-api" not in cleaned.saved
    assert clean(repository, RUN, BRANCH, purge=False) == Cleaned(saved=cleaned.saved)


def test_diff_and_resume_work_afterwards(repo, repository, failed):
    base, tip = repository.head(), repository.tip(BRANCH)
    clean(repository, RUN, BRANCH, purge=False)
    assert "+a" in repository.diff(base, repository.tip(BRANCH))
    assert repository.ensure_branch(BRANCH, base) == tip
    assert merged_tasks(repository, BRANCH, base, RUN) == {"api": tip}
    assert (open_worktree(repository, "failed", failed.head).path / "b.py").exists()


def test_a_second_clean_does_not_overwrite_what_the_first_saved(repo, repository):
    for text in ("first", "second"):
        commit_edits(open_worktree(repository), {"a.py": text})
        clean(repository, RUN, BRANCH, purge=False)
    assert saved(repo, "a.py") == {"first", "second"}


def test_applied_work_is_not_reported_as_saved(repo, repository):
    tip = merge_task(repository, {"a.py": "a\n"})
    git(repo, "merge", "-q", BRANCH)
    assert clean(repository, RUN, BRANCH, purge=False).saved == {}
    assert repository.tip(BRANCH) == tip


def test_only_what_the_run_made_is_removed(repo, repository, failed, tmp_path):
    other = Worktree.add(repository, "other", "api", repository.head(), "agentflow/other-api")
    git(repo, "worktree", "add", "-qb", f"{BRANCH}-mine", tmp_path / "mine")
    git(repo, "switch", "-q", BRANCH)
    cleaned = clean(repository, RUN, BRANCH, purge=True)
    assert cleaned.kept == [BRANCH]
    assert branches(repo) == [BRANCH, f"{BRANCH}-mine", other.branch, "main"]
    assert len(git(repo, "worktree", "list").splitlines()) == 3


def test_a_purge_drops_the_saved_refs(repo, repository, failed):
    kept = clean(repository, RUN, BRANCH, purge=False).saved
    assert set(clean(repository, RUN, BRANCH, purge=True).dropped) >= kept.keys()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_what_a_kill_or_a_deleted_folder_left_is_removed(repo, repository, worktree):
    commit_edits(worktree, {"a.py": "a\n"})
    shutil.rmtree(worktree.path.parent)
    (repo / f".git/refs/heads/{worktree.branch}.lock").touch()
    clean(repository, RUN, BRANCH, purge=False)
    assert branches(repo) == ["main"]
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert saved(repo, "a.py") == {"a"}


def test_refs_that_hold_the_same_files_are_listed_once(repo, repository, worktree):
    record_stop(worktree.paths, worktree.git)
    write_files(worktree.path, {"mine.txt": "mine\n"})
    [ref] = clean(repository, RUN, BRANCH, purge=False).saved
    assert git(repo, "show", f"{ref}:mine.txt") == "mine"
    assert ".edits-at-" in git(repo, "for-each-ref", "refs/agentflow")
