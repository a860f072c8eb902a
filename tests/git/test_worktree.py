import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentflow.core.checkpoints import Saved
from agentflow.core.errors import RunHalted
from agentflow.git.authorship import Authorship
from agentflow.git.commits import merged_tasks
from agentflow.git.edits import PendingEdits, UserEdits
from agentflow.git.merges import conflict_markers, squash_merge
from agentflow.git.worktree import Worktree
from tests.git.helpers import (
    BRANCH,
    RUN,
    checkout_state,
    commit_edits,
    commit_worktree,
    edit,
    merge_task,
    open_repository,
    open_worktree,
    saved,
)
from tests.support.errors import has_code
from tests.support.repos import commit_files, git, write_files, write_program


def git_dir(worktree):
    return worktree.git.folder / worktree.git.env["GIT_DIR"]


def assert_clean(worktree):
    assert git(worktree.path, "status", "--porcelain") == ""
    assert git(worktree.path, "rev-parse", "HEAD") == worktree.head
    assert git(worktree.path, "branch", "--show-current") == (worktree.branch or "")


def test_a_worktree_is_an_ordinary_one_outside_the_checkout(repo, worktree):
    assert not worktree.path.is_relative_to(repo)
    assert f"worktree {worktree.path}\n" in git(repo, "worktree", "list", "--porcelain")
    assert_clean(worktree)
    commit = commit_edits(worktree, {"a.py": "a\n"}).commit
    git(repo, "fsck", "--strict")
    worktree.remove()
    assert not list(worktree.path.parent.iterdir())
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert git(repo, "rev-parse", worktree.branch) == commit


def test_commits_hold_every_kind_of_change(repo, repository, worktree):
    git(repo, "config", "status.showUntrackedFiles", "no")
    before = checkout_state(repo)
    assert not commit_worktree(worktree, "Nothing").changed
    commit_edits(worktree, {"file": "1", "folder/a": "2", "linked/a": "3", "run.sh": "4"})
    edit(worktree.path, {"file": None, "README.md": None})
    for name in ("folder", "linked"):
        shutil.rmtree(worktree.path / name)
    (worktree.path / "linked").symlink_to("file")
    (worktree.path / "run.sh").chmod(0o755)
    assert commit_edits(worktree, {"file/a": "5", "folder": "6"}).changed
    assert list(repository.ls_tree(worktree.head)) == ["file/a", "folder", "linked", "run.sh"]
    assert commit_edits(worktree, {"folder": None, "run.sh": "7"}).changed
    assert_clean(worktree)
    assert checkout_state(repo) == before


def test_a_change_of_line_ends_that_git_undoes_is_no_change(repo):
    git(repo, "config", "core.autocrlf", "input")
    git(repo, "config", "core.safecrlf", "true")
    worktree = open_worktree(open_repository(repo))
    assert not commit_edits(worktree, {"README.md": "# A project\r\n"}).changed


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "commands",
    [
        ["add -A"],
        ["add -N ."],
        ["add -A", "commit -qm Mine"],
        ["add -A", "commit -q --amend -m Mine"],
        ["switch -qc mine", "add -A", "commit -qm Mine"],
        ["switch -q --detach", "add -A", "commit -qm Mine"],
        ["checkout -q --orphan fresh"],
        ["reset -q HEAD^"],
        ["rm -qr --cached ."],
    ],
    ids=" and ".join,
)
def test_an_agent_may_use_git_itself(repository, worktree, commands):
    before = commit_edits(worktree, {"first.py": "1\n"}).commit
    write_files(worktree.path, {"a.py": "a\n", "node_modules/x/index.js": "", ".env": "A=1\n"})
    for command in commands:
        git(worktree.path, *command.split())
    assert "a.py" in sorted(worktree.preview_commit().kept)
    result = commit_worktree(worktree, "Work")
    assert repository.changed_files(before, result.commit) == ["a.py"]
    assert git(worktree.path, "rev-parse", "HEAD^") == before
    assert repository.tip(worktree.branch) == result.commit
    assert git(worktree.path, "status", "--porcelain") == "?? .env\n?? node_modules/"


def test_a_commit_that_an_agent_walked_away_from_is_saved(repo, worktree):
    commit_files(worktree.path, {"a.py": "left behind\n"})
    git(worktree.path, "switch", "-q", "--detach", "HEAD^")
    assert not commit_worktree(worktree, "Work").changed
    assert saved(repo, "a.py") == {"left behind"}
    assert_clean(worktree)


def test_a_lock_left_by_an_agents_git_does_not_stop_a_commit(worktree):
    (git_dir(worktree) / "index.lock").touch()
    assert commit_edits(worktree, {"a.py": "a\n"}).changed
    assert_clean(worktree)


def test_a_nested_repository_is_committed_as_files(repository, worktree):
    write_files(worktree.path, {".gitignore": "*.log\n", "app/a.log": "", "lib/b.py": "b\n"})
    git(worktree.path / "app", "init", "-q")
    git(worktree.path / "lib", "init", "-q")
    commit_files(worktree.path / "lib", {})
    git(worktree.path, "add", "lib")
    commit_edits(worktree, {"app/src/a.py": "a\n", "app/node_modules/x.js": ""})
    files = [".gitignore", "README.md", "app/src/a.py", "lib/b.py"]
    assert list(repository.ls_tree(worktree.head)) == files
    assert (
        repository.cat_file(commit_edits(worktree, {"lib/c.py": "c\n"}).commit, "lib/c.py")
        == b"c\n"
    )


def test_the_git_file_in_a_worktree_is_not_believed(repo, repository, worktree):
    before = checkout_state(repo)
    commit_edits(worktree, {".git": f"gitdir: {repo}/.git\n", "a.py": "a\n"})
    assert repository.cat_file(worktree.branch, "a.py") == b"a\n"
    assert checkout_state(repo) == before


def test_the_stash_and_the_users_other_worktrees_are_left_alone(repo, repository, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "disk")
    (tmp_path / "disk").rename(tmp_path / "unplugged")
    edit(repo, {"README.md": "stashed\n"})
    git(repo, "stash", "-q")
    before = git(repo, "stash", "list"), (repo / ".git/config").read_text()
    merge_task(repository, {"a.py": "a\n"})
    assert (git(repo, "stash", "list"), (repo / ".git/config").read_text()) == before
    assert str(tmp_path / "disk") in git(repo, "worktree", "list")


def test_merging_the_tip_commits_markers_and_names_other_kinds(repo, repository):
    commit_files(repo, {"text": "base\n", "gone": "base\n", "image": b"\0base"})
    worktree = open_worktree(repository, "late")
    head = commit_edits(worktree, {"text": "ours\n", "gone": "ours\n", "image": b"\0ours"}).commit
    tip = merge_task(repository, {"text": "theirs\n", "gone": None, "image": b"\0theirs"})
    assert not worktree.merge_if_clean(tip)
    assert worktree.head == head
    assert worktree.merge(tip) == ["gone (modify/delete)", "image (binary)", "text"]
    assert (worktree.path / "text").read_text().startswith("<<<<<<< HEAD\nours\n")
    assert conflict_markers(repository, tip, worktree.head) == ["text"]
    repaired = commit_edits(worktree, {"text": "both\n"}).commit
    assert squash_merge(repository, tip, repaired, message="Late", run=RUN, task="late").commit


def test_catching_up_never_overwrites_what_is_uncommitted(repository):
    worktree = open_worktree(repository, "late")
    commit_edits(worktree, {"mine.py": "mine\n"})
    tip = merge_task(repository, {"a.py": "a\n"})
    edit(worktree.path, {"a.py": "written meanwhile\n"})
    assert not worktree.merge_if_clean(tip)
    edit(worktree.path, {"a.py": None})
    assert worktree.merge_if_clean(tip)
    merged = worktree.head
    assert worktree.merge_if_clean(tip)
    assert worktree.head == merged
    assert (worktree.path / "a.py").exists()
    assert_clean(worktree)


def test_switching_drops_leftovers_and_keeps_dependencies(repository):
    folder = Worktree.add(repository, RUN, "check", repository.head())
    write_files(folder.path, {"README.md": "x", "junk/a/b": "", "a.py": "x", ".venv/lib/x": ""})
    folder.reset_and_clean(merge_task(repository, {"a.py": "a\n"}))
    assert {path.name for path in folder.path.iterdir()} == {".git", ".venv", "README.md", "a.py"}
    assert git(folder.path, "status", "--porcelain") == "?? .venv/"


def test_reopening_saves_what_came_after_and_clears_stale_locks(repo, repository, worktree):
    checkpoint = commit_edits(worktree, {"a.py": "checkpoint\n"}).commit
    commit_edits(worktree, {"b.py": "committed\n"})
    write_files(worktree.path, {"c.py": "dirty\n", "node_modules/x.js": ""})
    for lock in ("index.lock", "HEAD.lock", f"../../refs/heads/{worktree.branch}.lock"):
        (git_dir(worktree) / lock).touch()
    again = open_worktree(repository, commit=checkpoint)
    assert git(again.path, "status", "--porcelain") == "?? node_modules/"
    assert repository.tip(again.branch) == checkpoint
    assert (saved(repo, "b.py"), saved(repo, "c.py")) == ({"committed"}, {"dirty"})
    assert commit_edits(again, {"d.py": "d\n"}).changed


@pytest.mark.parametrize("lost", ["folder", "entry", "gitdir", "index", ".git"])
def test_reopening_repairs_half_of_a_worktree(repo, repository, worktree, lost):
    commit = commit_edits(worktree, {"a.py": "a\n"}).commit
    if lost in ("folder", "entry"):
        shutil.rmtree(worktree.path if lost == "folder" else git_dir(worktree))
    else:
        ((worktree.path if lost == ".git" else git_dir(worktree)) / lost).unlink()
        (worktree.path / "a.py").unlink()
    again = open_worktree(repository, commit=commit)
    assert (again.path / "a.py").read_text() == "a\n"
    assert_clean(again)
    assert git(repo, "for-each-ref", "refs/agentflow") == ""


def test_stored_records_keep_a_name_that_is_not_utf8(repository, worktree):
    name = os.fsdecode(b"caf\xe9.txt")
    authorship = worktree.selector.authorship
    authorship.written[name], authorship.detected = [1, 2, 3], {name}
    worktree.store_authorship()
    assert Authorship.load(worktree.paths) == authorship
    edits = UserEdits(worktree.head, worktree.head, Saved(in_folder=[name]), [name])
    PendingEdits(repository, RUN, "api").add(edits)
    assert PendingEdits(repository, RUN, "api").all() == [edits]


def test_starting_a_task_again_saves_its_old_branch(repo, repository, worktree):
    commit_edits(worktree, {"a.py": "first try\n"})
    worktree.remove()
    assert_clean(open_worktree(repository))
    assert saved(repo, "a.py") == {"first try"}


def test_a_task_branch_that_the_user_has_checked_out_is_not_reset(repo, repository, worktree):
    base = worktree.head
    commit = commit_edits(worktree, {"a.py": "a\n"}).commit
    worktree.remove()
    git(repo, "switch", "-q", worktree.branch)
    with pytest.raises(RunHalted, check=has_code("branch_checked_out")):
        open_worktree(repository, commit=base)
    assert git(repo, "rev-parse", "HEAD") == commit


def test_a_failure_to_write_halts_with_the_cause_and_loses_nothing(repo, tmp_path):
    write_program(tmp_path / "filter", "echo No space left on device >&2; exit 1")
    git(repo, "config", "filter.disk.clean", tmp_path / "filter")
    git(repo, "config", "filter.disk.required", "true")
    worktree = open_worktree(open_repository(repo))
    with pytest.raises(RunHalted, match="No space left on device", check=has_code("git_failed")):
        commit_edits(worktree, {".gitattributes": "*.py filter=disk\n", "a.py": "a\n"})
    write_program(tmp_path / "filter", "cat")
    assert commit_worktree(worktree, "Again").changed
    assert git(repo, "show", f"{worktree.branch}:a.py") == "a"


def test_an_unusable_state_folder_halts(repository, tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(RunHalted, match="Not a directory", check=has_code("file_error")):
        open_worktree(repository)


def test_many_threads_share_a_repository(repo, repository):
    def task(number):
        worktree = open_worktree(repository, f"t{number}", base)
        commit_edits(worktree, {f"{number}.py": "x\n"})
        git(repo, "log", "--all", "--oneline", "-1")
        return worktree

    base = repository.head()
    with ThreadPoolExecutor(16) as pool:
        worktrees = list(pool.map(task, range(32)))
        list(pool.map(Worktree.remove, worktrees))
    for number, worktree in enumerate(worktrees):
        assert repository.changed_files(base, worktree.branch) == [f"{number}.py"]


@pytest.mark.slow
def test_two_processes_share_a_repository(repo, repository, pytestconfig):
    program = """if True:
        import sys
        from pathlib import Path
        from tests.git import helpers
        helpers.RUN, helpers.BRANCH = sys.argv[2], f"agentflow/{sys.argv[2]}"
        repository = helpers.open_repository(Path(sys.argv[1]))
        for number in range(8):
            helpers.merge_task(repository, {f"{number}.py": sys.argv[2]}, f"t{number}")
    """
    runs = [
        subprocess.Popen([sys.executable, "-c", program, repo, run], cwd=pytestconfig.rootpath)
        for run in (RUN, "other")
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(merged_tasks(repository, BRANCH, "main", RUN)) == 8
    assert len(merged_tasks(repository, "agentflow/other", "main", "other")) == 8
