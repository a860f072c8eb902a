import os
import subprocess
import sys

import pytest

from agentflow.core.secrets import REDACTED, Secret
from agentflow.git.uncommitted import commit_uncommitted, uncommitted_files
from tests.git.helpers import (
    KEY,
    commit_edits,
    commit_worktree,
    edit,
    merge_task,
    open_repository,
    open_worktree,
    saved,
)
from tests.support import needs
from tests.support.repos import commit_files, git, make_repo, write_files

PRODUCED = [
    "node_modules/x/index.js",
    "web/node_modules/.bin/x",
    ".venv/lib/x.py",
    "any-name/pyvenv.cfg",
    "any-name/lib/x.py",
    "shop/__pycache__/a.cpython-311.pyc",
    "src/shop.egg-info/PKG-INFO",
    "crate/target/CACHEDIR.TAG",
    "crate/target/debug/app",
    "build/bdist.linux-x86_64/x",
    ".pytest_cache/v/x",
    ".coverage",
    "coverage/lcov-report/index.html",
    "htmlcov/index.html",
    ".aider.chat.history.md",
    ".aider.tags.cache.v4/cache.db",
]
SOURCE = [
    ".aider.conf.yml",
    ".coveragerc",
    ".env.example",
    "build/release.sh",
    "dist/normal.py",
    "env/settings.py",
    "src/coverage/report.py",
    "src/target/mod.rs",
    "venv/create.py",
]


def test_tools_output_stays_out_and_source_goes_in_with_no_gitignore(repository, worktree):
    base = worktree.head
    write_files(worktree.path, dict.fromkeys(PRODUCED + SOURCE, "x\n"))
    (worktree.path / "src/node_modules").symlink_to("../node_modules")
    assert sorted(worktree.preview_commit().kept) == SOURCE
    result = commit_worktree(worktree, "Work")
    assert (repository.changed_files(base, result.commit), result.uncommittable) == (SOURCE, {})


def test_a_folder_with_tracked_files_is_source_whatever_its_name(repo, repository):
    folders = ["dist", "node_modules", "target"]
    files = {"package.json": "{}", "pom.xml": "", **{f"{name}/old": "" for name in folders}}
    base = commit_files(repo, files)
    new = [f"{name}/new" for name in folders]
    tip = merge_task(repository, dict.fromkeys([*new, "dist/__pycache__/a.pyc"], "x"))
    assert repository.changed_files(base, tip) == new


def test_a_guess_is_reported_and_can_be_overruled(repository, worktree):
    result = commit_edits(worktree, {"package.json": "{}", "dist/app.js": "x"})
    assert (list(result.excluded), result.uncommittable) == (["dist"], {})
    assert "!dist" in result.excluded["dist"]
    worktree.reset_and_clean(worktree.head)
    assert repository.cat_file(result.commit, "dist/app.js") is None
    result = commit_edits(worktree, {".gitignore": "!dist\n"})
    assert repository.cat_file(result.commit, "dist/app.js") == b"x"


def test_ignored_source_is_reported(repo, repository):
    commit_files(repo, {"build/old.py": ""})
    commit_files(repo, {".gitignore": "build/\nlib/\nlogs/\nnode_modules/\nout/\n*.json\n"})
    files = ["build/new.py", "src/lib/db.ts", "logs/a.log", "node_modules/x/index.js", "out/a.csv"]
    files += ["data.json", "coverage.json", "lib/a.so"]
    result = commit_edits(open_worktree(repository), dict.fromkeys(files, "x"))
    assert list(result.excluded) == ["build/new.py", "data.json", "out", "src/lib"]


@pytest.mark.slow
def test_an_unreadable_file_is_named_and_stops_nothing(repository, worktree, request, tmp_path):
    (worktree.path / "locked").touch(mode=0)
    if os.access(worktree.path / "locked", os.R_OK):  # Root reads anything, until it gives that up.
        assert "AGAIN" not in os.environ
        without_root = [needs.program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
        again = [
            sys.executable,
            "-m",
            "pytest",
            request.node.nodeid,
            f"--basetemp={tmp_path}/again",
        ]
        env = {**os.environ, "AGAIN": "1"}
        subprocess.run([*without_root, *again], cwd=request.config.rootpath, env=env, check=True)
        return
    result = commit_edits(worktree, {"a.py": "a\n"})
    assert (result.changed, list(result.uncommittable)) == (True, ["locked"])


def test_keys_and_new_env_files_never_reach_an_object(repo, repository, worktree):
    files = {"README.md": f"x{KEY}x", "b.bin": b"\0" + KEY.encode(), KEY: "", "app/.env": "A=1"}
    (worktree.path / "link").symlink_to(KEY)
    result = commit_edits(worktree, {**files, "a.py": "a\n"})
    assert list(result.excluded) == ["app/.env"]
    assert result.uncommittable.keys() == {"README.md", "b.bin", KEY, "link"}
    assert result.uncommittable["README.md"].startswith("holds one of your keys")
    assert repository.changed_files("main", result.commit) == ["a.py"]
    assert commit_edits(worktree, {"a.py": "b\n"}).changed
    open_worktree(repository)
    objects = repository.git.run("cat-file", "--batch-all-objects", "--batch").data
    assert KEY.encode() not in objects


def test_a_value_that_is_already_committed_blocks_nothing(repo, repository):
    commit_files(repo, {"compose.yaml": f"password: {KEY}\n"})
    assert commit_edits(open_worktree(repository), {"settings.py": f"password = {KEY!r}\n"}).changed


def test_a_short_secret_is_not_committed_just_because_a_longer_word_is(repo, repository):
    commit_files(repo, {"a.py": "hunter22 tiger123\n"})
    repository.secrets.extend([Secret("hunter2"), Secret("tiger123")])
    result = commit_edits(open_worktree(repository), {"b.py": "hunter2\n", "c.py": "tiger123\n"})
    assert (list(result.uncommittable), list(result.kept)) == (["b.py"], ["c.py"])


def test_included_files_are_copied_and_never_committed(repo, repository):
    commit_files(repo, {".worktreeinclude": "\ufeff.env\r\nlocal/\r\n", ".gitignore": ".env\n"})
    env = f"NVIDIA_API_KEY={KEY}\nDATABASE=test\n"
    write_files(repo, {".env": env, "local/cert.pem": "cert", "other.txt": ""})
    assert uncommitted_files(repository) == ["other.txt"]
    worktree = open_worktree(repository)
    assert (worktree.path / ".env").read_text() == f"NVIDIA_API_KEY={REDACTED}\nDATABASE=test\n"
    assert not (worktree.path / "other.txt").exists()
    result = commit_edits(worktree, {".gitignore": None})
    assert repository.changed_files("main", result.commit) == [".gitignore"]
    worktree.reset_and_clean(worktree.head)
    assert (worktree.path / "local/cert.pem").read_text() == "cert"


@pytest.fixture
def with_submodules(repo, tmp_path):
    inner = make_repo(tmp_path / "inner", {"inner.py": "inner\n"})
    library = make_repo(tmp_path / "library", {"lib.py": "lib\n"})
    submodule = ("-c", "protocol.file.allow=always", "submodule")
    for parent, child, path in ((library, inner, "inner"), (repo, library, "vendor/lib")):
        git(parent, *submodule, "add", "-q", child, path)
        commit_files(parent, {})
    git(repo, *submodule, "update", "--init", "--recursive")
    for source in (inner, library):
        source.rename(f"{source}-unreachable")
    return open_repository(repo)


def test_submodules_are_filled_from_the_main_checkout(repo, with_submodules):
    edit(repo, {"vendor/lib/lib.py": "the user's own edit\n"})
    worktree = open_worktree(with_submodules)
    assert (worktree.path / "vendor/lib/lib.py").read_text() == "lib\n"
    assert (worktree.path / "vendor/lib/inner/inner.py").read_text() == "inner\n"
    result = commit_edits(worktree, {"a.py": "a\n", "vendor/lib/__pycache__/lib.pyc": ""})
    assert with_submodules.changed_files("main", result.commit) == ["a.py"]
    assert result.uncommittable == {}
    worktree.remove()
    assert git(repo / "vendor/lib", "status", "--porcelain") == "M lib.py"
    assert git(repo, "for-each-ref", "refs/agentflow") == ""


@pytest.mark.slow_after_first
@pytest.mark.parametrize("initialised", [True, False])
@pytest.mark.parametrize("then", ["remove", "reopen"])
def test_edits_in_a_submodule_are_named_and_saved(repo, with_submodules, initialised, then):
    if not initialised:
        git(repo, "submodule", "deinit", "--all", "-f")
    worktree = open_worktree(with_submodules)
    edits = {"vendor/lib/lib.py": "edited", "vendor/lib/inner/new.py": "new"}
    result = commit_edits(worktree, edits)
    assert result.uncommittable == dict.fromkeys(edits, "is inside a submodule")
    assert not result.changed
    if then == "remove":
        worktree.remove()
    else:
        assert commit_worktree(open_worktree(with_submodules), "Nothing").uncommittable == {}
    assert all(saved(repo, path) == {text} for path, text in edits.items())


def test_a_written_file_that_a_submodule_ignores_is_saved_too(repo, with_submodules):
    worktree = open_worktree(with_submodules)
    worktree.selector.authorship.written["vendor/lib/up.sql"] = []
    files = {"vendor/lib/.gitignore": "*", "vendor/lib/up.sql": "up", "vendor/lib/a.log": ""}
    assert list(commit_edits(worktree, files).uncommittable) == ["vendor/lib/up.sql"]
    worktree.remove()
    assert saved(repo, "vendor/lib/up.sql") == {"up"}


def test_lfs_files_are_real_in_a_worktree_and_pointers_in_a_commit(repo):
    needs.program("git-lfs")
    git(repo, "lfs", "install", "--local")
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    commit_files(repo, {".gitattributes": attributes, "old.bin": b"\0old"})
    repository = open_repository(repo)
    worktree = open_worktree(repository, "reader")
    assert (worktree.path / "old.bin").read_bytes() == b"\0old"
    tip = merge_task(repository, {"new.bin": b"\0new"})
    assert repository.changed_files("main", tip) == ["new.bin"]
    assert repository.cat_file(tip, "new.bin").startswith(b"version ")
    assert worktree.merge_if_clean(tip)
    assert (worktree.path / "new.bin").read_bytes() == b"\0new"
    assert sorted(worktree.preview_commit().kept) == uncommitted_files(repository) == []


def test_a_sparse_checkout_gets_whole_worktrees(repo):
    commit_files(repo, {"in/a.py": "a\n", "out/b.py": "b\n"})
    git(repo, "sparse-checkout", "set", "in")
    edit(repo, {"in/a.py": "edited\n"})
    repository = open_repository(repo)
    base = commit_uncommitted(repository)
    assert repository.changed_files("main", base) == ["in/a.py"]
    assert (open_worktree(repository, commit=base).path / "out/b.py").exists()


def test_a_cargo_lock_is_committed_only_where_the_project_keeps_one(repo, repository):
    commit_files(repo, {"a/Cargo.toml": "", "b/Cargo.toml": "", "b/Cargo.lock": "old"})
    result = commit_edits(open_worktree(repository), {"a/Cargo.lock": "new", "b/Cargo.lock": "new"})
    assert list(result.excluded) == ["a/Cargo.lock"]
    assert repository.cat_file(result.commit, "a/Cargo.lock") is None
    assert repository.cat_file(result.commit, "b/Cargo.lock") == b"new"
