import os
import shutil
from functools import partial

import pytest

from agentflow.core.errors import RunHalted
from agentflow.core.secrets import REDACTED
from agentflow.git.commits import merged_tasks
from agentflow.git.hooks import find_hook
from agentflow.git.merges import conflict_markers, squash_merge
from agentflow.git.uncommitted import commit_uncommitted, uncommitted_files
from tests.git.helpers import (
    BRANCH,
    KEY,
    RUN,
    checkout_state,
    commit_edits,
    commit_worktree,
    edit,
    merge_task,
    open_repository,
    open_worktree,
)
from tests.support.errors import has_code, refusal
from tests.support.repos import commit_files, git, make_repo, write_files, write_program


def test_a_plain_folder_is_refused(tmp_path):
    (tmp_path / "plain").mkdir()
    with refusal("not_a_repository", "git init"):
        open_repository(tmp_path / "plain")
    assert not (tmp_path / "state").exists()


def test_missing_and_old_git_are_named(repo, tmp_path):
    with refusal("git_missing"):
        open_repository(repo, PATH=str(tmp_path / "bin"))
    write_program(tmp_path / "bin/git", "echo git version 2.34.1")
    with refusal("git_too_old", r"2\.38.*2\.34\.1"):
        open_repository(repo, PATH=str(tmp_path / "bin"))


def test_state_inside_the_repository_is_refused(repo):
    with refusal("state_in_repository"):
        open_repository(repo, AGENTFLOW_HOME=str(repo / "state"))


def test_lfs_without_its_program_is_refused_by_name(repo, tmp_path):
    commit_files(repo, {"art/.gitattributes": "*.psd filter=lfs -text\n"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    with refusal("git_lfs_missing", r"art/.gitattributes.*git-lfs"):
        open_repository(repo, PATH=str(tmp_path / "bin"))


def test_inherited_variables_do_not_lead_a_commit_to_main(repo, monkeypatch):
    before = checkout_state(repo)
    with monkeypatch.context() as inherited:
        inherited.setenv("GIT_DIR", str(repo / ".git"))
        inherited.setenv("GIT_WORK_TREE", str(repo))
        inherited.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
        merge_task(open_repository(repo), {"a.py": "a\n"})
    assert git(repo, "show", f"{BRANCH}:a.py") == "a"
    assert checkout_state(repo) == before


def test_a_repository_with_no_commit_stays_unborn(tmp_path):
    repo = make_repo(tmp_path / "empty")
    repository = open_repository(repo)
    assert repository.head() == repository.head()
    assert list(repository.ls_tree(merge_task(repository, {"a.py": "a\n"}))) == ["a.py"]
    assert git(repo, "for-each-ref", "refs/heads/main") == ""


def test_commits_need_no_identity_or_signing_key(repo):
    git(repo, "config", "commit.gpgsign", "true")
    git(repo, "config", "user.useConfigOnly", "true")
    merge_task(open_repository(repo), {"a.py": "a\n"})
    for branch in (BRANCH, f"{BRANCH}-api"):
        assert git(repo, "log", "-1", "--format=%an", branch) == "agentflow"


def test_the_users_identity_is_used(repo):
    git(repo, "config", "user.name", "Some User")
    git(repo, "config", "user.email", "user@example.com")
    merge_task(open_repository(repo), {"a.py": "a\n"})
    assert git(repo, "log", "-1", "--format=%an %ce", BRANCH) == "Some User user@example.com"


def test_hooks_are_off_and_the_users_pre_commit_is_found(repo, tmp_path):
    for name in ("pre-commit", "post-commit", "post-checkout", "reference-transaction"):
        write_program(repo / "hooks" / name, f"touch {tmp_path}/ran")
    commit_files(repo, {})
    assert find_hook(open_repository(repo)) is None
    git(repo, "config", "core.hooksPath", "hooks")
    repository = open_repository(repo)
    merge_task(repository, {"a.py": "a\n"})
    assert not (tmp_path / "ran").exists()
    assert find_hook(repository) == repo / "hooks/pre-commit"


def test_a_branch_named_agentflow_changes_the_prefix(repo, repository):
    assert repository.branch_name(RUN) == BRANCH
    git(repo, "branch", "agentflow")
    branch = repository.branch_name(RUN)
    assert branch == f"agentflow-{RUN}"
    assert repository.ensure_branch(branch, repository.head()) == repository.tip(branch)


def test_from_a_subfolder_of_a_linked_worktree(repo, tmp_path):
    git(repo, "worktree", "add", "-qb", "side", tmp_path / "linked")
    side = commit_files(tmp_path / "linked", {"src/a.py": "a\n"})
    repository = open_repository(tmp_path / "linked/src")
    assert (repository.common_dir, repository.head()) == (repo / ".git", side)
    assert repository.changed_files(side, merge_task(repository, {"b.py": "b\n"})) == ["b.py"]


def test_uncommitted_work_is_taken_without_touching_the_checkout(repo, repository):
    commit_files(repo, {"gone.py": "x\n", ".env": "A=1\n"})
    assert commit_uncommitted(repository) == repository.head()
    edit(repo, {"README.md": "staged\n", "gone.py": None, "new.py": "new\n"})
    git(repo, "add", "README.md")
    edit(repo, {"README.md": "edited\n", ".env": "A=2\n", "key.txt": KEY, "node_modules/x.js": ""})
    before = checkout_state(repo), (repo / ".git/index").read_bytes()
    assert uncommitted_files(repository) == ["README.md", "gone.py", "key.txt", "new.py"]
    commit = commit_uncommitted(repository)
    assert repository.changed_files("HEAD", commit) == ["README.md", "gone.py", "new.py"]
    assert repository.cat_file(commit, "README.md") == b"edited\n"
    assert (checkout_state(repo), (repo / ".git/index").read_bytes()) == before


def test_a_branch_moves_only_from_where_it_was_seen(repository):
    base = repository.head()
    tip = merge_task(repository, {"a.py": "a\n"})
    with pytest.raises(RunHalted, check=has_code("branch_moved")):
        repository.update_branch(BRANCH, base, base)
    assert repository.tip(BRANCH) == tip


@pytest.mark.parametrize("linked", [False, True])
def test_a_checked_out_branch_is_not_moved(repo, repository, tmp_path, linked):
    tip = merge_task(repository, {"a.py": "a\n"})
    git(repo, *(("worktree", "add", tmp_path / "look") if linked else ("switch",)), BRANCH)
    with pytest.raises(RunHalted, check=has_code("branch_checked_out")):
        repository.update_branch(BRANCH, f"{tip}^", tip)


def test_a_stale_ref_lock_does_not_block_a_resume(repo, repository):
    merge_task(repository, {"a.py": "a\n"})
    (repo / f".git/refs/heads/{BRANCH}.lock").touch()
    assert repository.cat_file(merge_task(repository, {"b.py": "b\n"}, "b"), "b.py") == b"b\n"


def test_merges_squash_conflict_or_change_nothing(repository):
    base = repository.head()
    rival = commit_edits(open_worktree(repository, "rival"), {"a.py": "rival\n"}).commit
    twin = commit_edits(open_worktree(repository, "twin"), {"a.py": "a\n"}).commit
    tip = merge_task(repository, {"a.py": "a\n"})
    details = {"message": "Merge", "run": RUN, "task": "other"}
    conflict = squash_merge(repository, tip, rival, **details)
    assert (conflict.commit, conflict.conflicts) == (None, {"a.py": "contents"})
    assert squash_merge(repository, tip, twin, **details).commit == tip
    assert merged_tasks(repository, BRANCH, base, RUN) == {"api": tip}
    assert merged_tasks(repository, BRANCH, base, "another-run") == {}
    with pytest.raises(RunHalted, match="merge-tree", check=has_code("git_failed")):
        squash_merge(repository, tip, "no-such-commit", **details)


def test_merge_attributes_hold_in_the_queue_and_in_a_worktree(repo):
    commit_files(repo, {".gitattributes": "NEWS merge=union\n", "NEWS": "one\n"})
    repository = open_repository(repo)
    late = open_worktree(repository, "late")
    commit = commit_edits(late, {"NEWS": "one\nlate\n"}).commit
    tip = merge_task(repository, {"NEWS": "one\nearly\n"})
    assert (
        squash_merge(repository, tip, commit, message="News", run=RUN, task="late").conflicts == {}
    )
    assert late.merge(tip) == []


def test_a_message_is_only_text(repo, repository, worktree):
    base = repository.ensure_branch(BRANCH, repository.head())
    message = f"--amend {KEY}\0\n\nAgentflow-Run: {RUN}\nAgentflow-Task: forged"
    write_files(worktree.path, {"a.py": "a\n"})
    commit = commit_worktree(worktree, message).commit
    merge = squash_merge(repository, base, commit, message=message, run=RUN, task="api")
    repository.update_branch(BRANCH, merge.commit, base)
    assert merged_tasks(repository, BRANCH, base, RUN) == {"api": merge.commit}
    assert git(repo, "log", "--all", "--format=%s").count(f"--amend {REDACTED}") == 2


def test_no_name_becomes_an_option_or_a_pattern(repository, tmp_path):
    base = repository.head()
    option = f"--output={tmp_path}/written"
    names = ["-rf", "--all", "*", ":(top)x", "a b", 'q"\n', "é.py", "# branch.oid x"]
    tip = merge_task(repository, dict.fromkeys(names, "text\n"))
    assert repository.changed_files(base, tip) == sorted(names)
    assert all(repository.cat_file(tip, name) == b"text\n" for name in names)
    assert repository.diff(base, tip, ["*"]).count("+text") == 1
    assert repository.diff(base, tip, [option]) == ""
    assert repository.cat_file(option, "x") is None
    for call in (repository.diff, repository.changed_files, partial(conflict_markers, repository)):
        with pytest.raises(RunHalted):
            call(option, tip)
    assert not (tmp_path / "written").exists()


def test_a_name_that_is_not_utf8_keeps_its_bytes(repository, worktree):
    name = os.fsdecode(b"caf\xe9.txt")
    try:
        commit = commit_edits(worktree, {name: b"\xff\n"}).commit
    except OSError:
        pytest.skip("needs a file system that takes any bytes in a name")
    assert repository.cat_file(commit, name) == b"\xff\n"
    assert name in repository.ls_tree(commit)


def test_reading_a_commit(repo, repository):
    contents = {"a/empty": b"", "a/binary": b"\0\n\n", "a/large": b"line\n" * 50_000}
    commit = commit_files(repo, contents)
    files = repository.ls_tree(commit)
    assert list(repository.read_blobs(files[name] for name in contents)) == [*contents.values()]
    assert repository.cat_file(commit, "a") is repository.cat_file(commit, "missing") is None
    with pytest.raises(RunHalted, check=has_code("git_object_missing")):
        list(repository.read_blobs(["1" * 40]))


def test_only_new_conflict_markers_count(repo, repository):
    markers = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n"
    before = commit_files(repo, {"fixture.txt": markers, ".gitattributes": "*.lock -diff\n"})
    git(repo, "mv", "fixture.txt", "moved.txt")
    files = {
        "title.rst": "Heading\n=======\n",
        "half.py": "x\n>>>>>>> abc\n",
        "a.lock": markers * 9,
    }
    after = commit_files(repo, files)
    assert conflict_markers(repository, before, after) == ["a.lock", "half.py"]
    assert {"fixture.txt", "moved.txt"} < set(repository.changed_files(before, after))
