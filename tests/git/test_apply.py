import pytest

from agentflow.core.errors import AgentflowError
from agentflow.core.events import ignore
from agentflow.git.apply import apply as apply_to
from agentflow.git.apply_plan import RunResult
from agentflow.git.checkout import Checkout
from agentflow.git.uncommitted import commit_uncommitted
from tests.git.helpers import BRANCH, checkout_state, edit, merge_task, open_repository
from tests.support.errors import has_code
from tests.support.repos import commit_files, git, make_repo, write_program


def apply(repository, base, branch):
    with Checkout.open(repository, ignore) as checkout:
        return apply_to(checkout, RunResult("run", branch, base), None, ignore)


def refused(repo, repository, base, code, names=None):
    before = checkout_state(repo)
    with pytest.raises(AgentflowError, match=names, check=has_code(code)):
        apply(repository, base, BRANCH)
    assert checkout_state(repo) == before


def test_a_fast_forward_keeps_other_changes_and_can_be_repeated(repo, repository):
    base = commit_files(repo, {"mine.py": "1\n", "old/a.py": "a\n"})
    tip = merge_task(repository, {"README.md": "new\n", "a.py": "a\n", "old/a.py": None})
    edit(repo, {"mine.py": "2\n", "staged.py": "", "untracked.py": ""})
    git(repo, "add", "staged.py")
    (repo / "README.md").touch()
    assert "3 files changed" in apply(repository, base, BRANCH)
    assert git(repo, "rev-parse", "HEAD", "ORIG_HEAD").split() == [tip, base]
    assert git(repo, "status", "--porcelain") == "M mine.py\nA  staged.py\n?? untracked.py"
    assert "already" in apply(repository, base, BRANCH)


def test_a_head_that_moved_on_gets_a_merge(repo, repository):
    base = repository.head()
    tip = merge_task(repository, {"a.py": "a\n"})
    moved = commit_files(repo, {"b.py": "b\n"})
    apply(repository, base, BRANCH)
    assert git(repo, "rev-parse", "HEAD^1", "HEAD^2").split() == [moved, tip]
    assert git(repo, "status", "--porcelain") == ""
    assert (repo / "a.py").exists()


def test_a_conflict_leaves_no_merge_behind(repo, repository):
    base = repository.head()
    merge_task(repository, {"a.py": "theirs\n", "b.py": "b\n"})
    commit_files(repo, {"a.py": "ours\n"})
    refused(repo, repository, base, "merge_conflict", r"main.*: a\.py\.")
    assert not (repo / ".git/MERGE_HEAD").exists()


@pytest.mark.parametrize("ignored", [False, True])
@pytest.mark.parametrize(
    ("theirs", "mine"),
    [("README.md", "README.md"), ("a.cfg", "a.cfg"), ("out", "out/a"), ("out/a/b", "out")],
)
def test_the_users_files_are_never_overwritten(repo, repository, theirs, mine, ignored):
    base = repository.head()
    merge_task(repository, {theirs: "theirs\n", "harmless.py": ""})
    edit(repo, {mine: "mine\n", ".git/info/exclude": "a.cfg\nout\n" if ignored else ""})
    refused(repo, repository, base, "would_overwrite", f": {mine}\\.")


def test_a_tracked_file_and_a_folder_can_trade_places(repo, repository):
    base = commit_files(repo, {"one": "1", "two/a": "2"})
    merge_task(repository, {"one": None, "two/a": None})
    merge_task(repository, {"one/a": "3", "two": "4"}, "second")
    apply(repository, base, BRANCH)
    assert [(repo / name).read_text() for name in ("one/a", "two")] == ["3", "4"]


def test_a_merge_in_progress_is_left_alone(repo, repository):
    base = repository.head()
    merge_task(repository, {"a.py": "a\n"})
    git(repo, "switch", "-qc", "side")
    commit_files(repo, {"side.py": ""})
    git(repo, "switch", "-q", "main")
    git(repo, "merge", "--no-ff", "--no-commit", "side")
    refused(repo, repository, base, "unfinished_merge")


def test_unrelated_history_is_refused(repo, repository):
    base = repository.head()
    merge_task(repository, {"a.py": "a\n"})
    git(repo, "switch", "-q", "--orphan", "pages")
    commit_files(repo, {"index.html": ""})
    refused(repo, repository, base, "unrelated_history", "pages")


@pytest.mark.parametrize(
    ("lock", "code"), [("index.lock", "index_locked"), ("refs/heads/main.lock", "git_failed")]
)
def test_the_users_locks_are_respected_and_nothing_is_half_done(repo, repository, lock, code):
    base = commit_files(repo, {"gone.py": "x\n"})
    merge_task(repository, {"README.md": "new\n", "new/a.py": "a\n", "gone.py": None})
    (repo / ".git" / lock).touch()
    refused(repo, repository, base, code, r"\.lock")
    (repo / ".git" / lock).unlink()
    assert git(repo, "status", "--porcelain") == ""
    assert "Applied" in apply(repository, base, BRANCH)


def test_a_checkout_that_fails_half_way_is_undone(repo, repository, tmp_path):
    base = commit_files(repo, {".gitattributes": "z.py filter=disk\n"})
    merge_task(repository, {"README.md": "new\n", "a.py": "a\n", "z.py": "z\n"})
    write_program(tmp_path / "filter", "echo No space left on device >&2; exit 1")
    git(repo, "config", "filter.disk.smudge", tmp_path / "filter")
    git(repo, "config", "filter.disk.required", "true")
    refused(repo, repository, base, "git_failed", "No space left")


@pytest.mark.parametrize("meanwhile", ["nothing", "staged", "committed"])
def test_a_branch_with_no_commit(tmp_path, meanwhile):
    repo = make_repo(tmp_path / "empty")
    repository = open_repository(repo)
    base = repository.head()
    merge_task(repository, {"a.py": "a\n"})
    edit(repo, {"a.py": "mine\n"})
    refused(repo, repository, base, "would_overwrite", r"a\.py")
    (repo / "a.py").rename(repo / "mine.py")
    if meanwhile != "nothing":
        git(repo, "add", "mine.py")
    if meanwhile == "committed":
        commit_files(repo, {})
    apply(repository, base, BRANCH)
    assert git(repo, "show", "main:a.py") == "a"
    assert (repo / "a.py").exists()
    assert (repo / "mine.py").read_text() == "mine\n"


class TestAfterIncludeUncommitted:
    @pytest.fixture
    def base(self, repo, repository):
        commit_files(repo, {"both.py": "old\n", "mine.py": "old\n", "gone.py": "old\n"})
        edit(repo, {"both.py": "wip\n", "mine.py": "wip\n", "new.py": "wip\n", "gone.py": None})
        git(repo, "add", "mine.py")
        base = commit_uncommitted(repository)
        merge_task(repository, {"both.py": "finished\n", "new.py": "finished\n"}, base=base)
        return base

    def test_the_changes_are_still_there(self, repo, repository, base):
        apply(repository, base, BRANCH)
        assert repository.head() == repository.tip(BRANCH)
        assert git(repo, "status", "--porcelain") == ""

    def test_head_has_moved_too(self, repo, repository, base):
        edit(repo, {"other.py": ""})
        git(repo, "add", "other.py")
        git(repo, "commit", "-qm", "Other", "other.py")
        apply(repository, base, BRANCH)
        assert repository.changed_files(BRANCH, "HEAD") == ["other.py"]
        assert git(repo, "status", "--porcelain") == ""

    def test_they_were_committed(self, repo, repository, base):
        commit_files(repo, {})
        apply(repository, base, BRANCH)
        assert repository.changed_files(BRANCH, "HEAD") == []

    def test_one_was_dropped_and_stays_dropped(self, repo, repository, base):
        git(repo, "checkout", "HEAD", "--", "mine.py")
        apply(repository, base, BRANCH)
        assert [(repo / name).read_text() for name in ("mine.py", "new.py")] == [
            "old\n",
            "finished\n",
        ]

    def test_later_edits_to_other_files_stay(self, repo, repository, base):
        edit(repo, {"mine.py": "later\n"})
        apply(repository, base, BRANCH)
        assert git(repo, "status", "--porcelain") == "M mine.py"
        assert (repo / "mine.py").read_text() == "later\n"

    def test_later_edits_to_the_same_files_are_refused(self, repo, repository, base):
        edit(repo, {"both.py": "later\n", "new.py": "later\n"})
        refused(repo, repository, base, "would_overwrite", r"both\.py, new\.py")

    def test_a_version_that_only_the_index_holds_is_refused(self, repo, repository, base):
        edit(repo, {"both.py": "staged\n"})
        git(repo, "add", "both.py")
        edit(repo, {"both.py": "wip\n"})
        refused(repo, repository, base, "would_overwrite", r"both\.py")

    def test_a_failure_restores_the_index(self, repo, repository, base):
        (repo / ".git/refs/heads/main.lock").touch()
        refused(repo, repository, base, "git_failed", r"main\.lock")

    def test_on_a_branch_with_no_commit(self, tmp_path):
        repo = make_repo(tmp_path / "empty")
        edit(repo, {"a.py": "wip\n"})
        repository = open_repository(repo)
        base = commit_uncommitted(repository)
        merge_task(repository, {"a.py": "finished\n"}, base=base)
        apply(repository, base, BRANCH)
        assert (repo / "a.py").read_text() == "finished\n"
        assert git(repo, "status", "--porcelain") == ""
