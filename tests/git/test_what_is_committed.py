import os
import subprocess
import sys

import pytest

from agentflow.core.secrets import REDACTED
from tests.git.helpers import (
    KEY,
    edit,
    land,
    open_repository,
    open_task,
    saved,
    take_snapshot,
    work,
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
    assert sorted(worktree.pending().kept) == SOURCE
    snapshot = take_snapshot(worktree, "Work")
    assert (repository.changed_files(base, snapshot.commit), snapshot.uncommittable) == (SOURCE, {})


def test_a_folder_with_tracked_files_is_source_whatever_its_name(repo, repository):
    folders = ["dist", "node_modules", "target"]
    files = {"package.json": "{}", "pom.xml": "", **{f"{name}/old": "" for name in folders}}
    base = commit_files(repo, files)
    new = [f"{name}/new" for name in folders]
    tip = land(repository, dict.fromkeys([*new, "dist/__pycache__/a.pyc"], "x"))
    assert repository.changed_files(base, tip) == new


def test_a_guess_is_reported_and_can_be_overruled(repository, worktree):
    snapshot = work(worktree, {"package.json": "{}", "dist/app.js": "x"})
    assert (list(snapshot.excluded), snapshot.uncommittable) == (["dist"], {})
    assert "!dist" in snapshot.excluded["dist"]
    worktree.switch(worktree.head)
    assert repository.read(snapshot.commit, "dist/app.js") is None
    snapshot = work(worktree, {".gitignore": "!dist\n"})
    assert repository.read(snapshot.commit, "dist/app.js") == b"x"


def test_ignored_source_is_reported(repo, repository):
    commit_files(repo, {"build/old.py": ""})
    commit_files(repo, {".gitignore": "build/\nlib/\nlogs/\nnode_modules/\n"})
    files = ["build/new.py", "src/lib/db.ts", "logs/a.log", "node_modules/x/index.js"]
    snapshot = work(open_task(repository), dict.fromkeys(files, "x"))
    assert list(snapshot.excluded) == ["build/new.py", "src/lib"]


def test_an_unreadable_file_is_named_and_stops_nothing(repository, worktree, request, tmp_path):
    (worktree.path / "locked").touch(mode=0)
    if os.access(worktree.path / "locked", os.R_OK):  # Root reads anything, until it gives that up.
        assert "AGAIN" not in os.environ
        humble = [needs.program("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
        again = [
            sys.executable,
            "-m",
            "pytest",
            request.node.nodeid,
            f"--basetemp={tmp_path}/again",
        ]
        env = {**os.environ, "AGAIN": "1"}
        subprocess.run([*humble, *again], cwd=request.config.rootpath, env=env, check=True)
        return
    snapshot = work(worktree, {"a.py": "a\n"})
    assert (snapshot.changed, list(snapshot.uncommittable)) == (True, ["locked"])


def test_keys_and_new_env_files_never_reach_an_object(repo, repository, worktree):
    files = {"README.md": f"x{KEY}x", "b.bin": b"\0" + KEY.encode(), KEY: "", "app/.env": "A=1"}
    (worktree.path / "link").symlink_to(KEY)
    snapshot = work(worktree, {**files, "a.py": "a\n"})
    assert list(snapshot.excluded) == ["app/.env"]
    assert snapshot.uncommittable.keys() == {"README.md", "b.bin", KEY, "link"}
    assert snapshot.uncommittable["README.md"].startswith("holds one of your keys")
    assert repository.changed_files("main", snapshot.commit) == ["a.py"]
    assert work(worktree, {"a.py": "b\n"}).changed
    open_task(repository)
    objects = repository.git.run("cat-file", "--batch-all-objects", "--batch").data
    assert KEY.encode() not in objects


def test_a_value_that_is_already_committed_blocks_nothing(repo, repository):
    commit_files(repo, {"compose.yaml": f"password: {KEY}\n"})
    assert work(open_task(repository), {"settings.py": f"password = {KEY!r}\n"}).changed


def test_included_files_are_copied_and_never_committed(repo, repository):
    commit_files(repo, {".worktreeinclude": "\ufeff.env\r\nlocal/\r\n", ".gitignore": ".env\n"})
    env = f"NVIDIA_API_KEY={KEY}\nDATABASE=test\n"
    write_files(repo, {".env": env, "local/cert.pem": "cert", "other.txt": ""})
    assert repository.uncommitted() == ["other.txt"]
    worktree = open_task(repository)
    assert (worktree.path / ".env").read_text() == f"NVIDIA_API_KEY={REDACTED}\nDATABASE=test\n"
    assert not (worktree.path / "other.txt").exists()
    snapshot = work(worktree, {".gitignore": None})
    assert repository.changed_files("main", snapshot.commit) == [".gitignore"]
    worktree.switch(worktree.head)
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
    worktree = open_task(with_submodules)
    assert (worktree.path / "vendor/lib/lib.py").read_text() == "lib\n"
    assert (worktree.path / "vendor/lib/inner/inner.py").read_text() == "inner\n"
    snapshot = work(worktree, {"a.py": "a\n", "vendor/lib/__pycache__/lib.pyc": ""})
    assert with_submodules.changed_files("main", snapshot.commit) == ["a.py"]
    assert snapshot.uncommittable == {}
    worktree.remove()
    assert git(repo / "vendor/lib", "status", "--porcelain") == "M lib.py"
    assert git(repo, "for-each-ref", "refs/agentflow") == ""


@pytest.mark.parametrize("initialised", [True, False])
@pytest.mark.parametrize("then", ["remove", "reopen"])
def test_edits_in_a_submodule_are_named_and_saved(repo, with_submodules, initialised, then):
    if not initialised:
        git(repo, "submodule", "deinit", "--all", "-f")
    worktree = open_task(with_submodules)
    edits = {"vendor/lib/lib.py": "edited", "vendor/lib/inner/new.py": "new"}
    snapshot = work(worktree, edits)
    assert snapshot.uncommittable == dict.fromkeys(edits, "is inside a submodule")
    assert not snapshot.changed
    if then == "remove":
        worktree.remove()
    else:
        assert take_snapshot(open_task(with_submodules), "Nothing").uncommittable == {}
    assert all(saved(repo, path) == {text} for path, text in edits.items())


def test_a_written_file_that_a_submodule_ignores_is_saved_too(repo, with_submodules):
    worktree = open_task(with_submodules)
    worktree.selector.authorship.written["vendor/lib/up.sql"] = []
    files = {"vendor/lib/.gitignore": "*", "vendor/lib/up.sql": "up", "vendor/lib/a.log": ""}
    assert list(work(worktree, files).uncommittable) == ["vendor/lib/up.sql"]
    worktree.remove()
    assert saved(repo, "vendor/lib/up.sql") == {"up"}


def test_lfs_files_are_real_in_a_worktree_and_pointers_in_a_commit(repo):
    needs.program("git-lfs")
    git(repo, "lfs", "install", "--local")
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    commit_files(repo, {".gitattributes": attributes, "old.bin": b"\0old"})
    repository = open_repository(repo)
    worktree = open_task(repository, "reader")
    assert (worktree.path / "old.bin").read_bytes() == b"\0old"
    tip = land(repository, {"new.bin": b"\0new"})
    assert repository.changed_files("main", tip) == ["new.bin"]
    assert repository.read(tip, "new.bin").startswith(b"version ")
    assert worktree.catch_up(tip)
    assert (worktree.path / "new.bin").read_bytes() == b"\0new"
    assert sorted(worktree.pending().kept) == repository.uncommitted() == []


def test_a_sparse_checkout_gets_whole_worktrees(repo):
    commit_files(repo, {"in/a.py": "a\n", "out/b.py": "b\n"})
    git(repo, "sparse-checkout", "set", "in")
    edit(repo, {"in/a.py": "edited\n"})
    repository = open_repository(repo)
    base = repository.commit_uncommitted()
    assert repository.changed_files("main", base) == ["in/a.py"]
    assert (open_task(repository, commit=base).path / "out/b.py").exists()
