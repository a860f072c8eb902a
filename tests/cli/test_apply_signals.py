"""After any signal, `apply` has finished, has been undone, or is finished by the next one."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.cli.scenarios import python_task, run_flow, wait_until
from tests.support.cli import agentflow, start
from tests.support.repos import git, make_repo, write_program

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", "6"))
REWRITE = """
import os, shutil
for n in range(600): open(f'a{n}' if n % 2 else f'z{n}', 'w').write(f'{n}\\n' * 50)
open('changed', 'w').write('new\\n'); open('middle', 'w').write('new\\n'); os.remove('gone')
shutil.rmtree('folder'); open('folder', 'w'); os.remove('file')
os.mkdir('file'); open('file/a', 'w')
"""
FILES = dict.fromkeys(["changed", "gone", "folder/a", "file", "mine"], "old\n")


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo", {**FILES, ".gitattributes": "middle filter=gate\n"})
    run_flow(repo, python_task("rewrite", REWRITE))
    (repo / "mine").write_text("edited\n")
    return repo


def half_way(repo):
    """Start `apply`, and hold it among the files until `open` exists."""
    top = repo.parent
    wait = f"touch {top}/begun; until [ -e {top}/open ]; do sleep 0.02; done; cat"
    write_program(top / "gate", wait)
    git(repo, "config", "filter.gate.smudge", top / "gate")
    process = start(repo, "apply")
    wait_until((top / "begun").exists, process)
    return process


def kill_all(process):
    """As a container's end does. Git has a session of its own."""
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGSTOP)
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.communicate()


def assert_applied(repo):
    assert git(repo, "status", "--porcelain", "--ignored") == "M mine"
    assert git(repo, "show", "HEAD:changed") == "new"
    assert not (repo / ".git/index.lock").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_waits_for_the_last_file(repo, number):
    process = half_way(repo)
    process.send_signal(number)
    (repo.parent / "open").touch()
    assert "Applied" in process.communicate()[1]
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert_applied(repo)


@pytest.mark.parametrize("first_is_killed", [False, True])
def test_a_second_apply_waits_for_the_first_and_for_its_git(repo, first_is_killed):
    first = half_way(repo)
    if first_is_killed:
        first.kill()
    with first, start(repo, "apply") as second:
        assert "Waiting for another" in second.stderr.readline()
        (repo.parent / "open").touch()
        assert ("Applied" if first_is_killed else "already has") in second.communicate()[0]
    assert_applied(repo)


def test_what_a_killed_git_wrote_is_ours_and_a_later_edit_is_the_users(repo):
    kill_all(half_way(repo))
    (repo.parent / "open").touch()
    (repo / "a1").write_text("1\n1")  # As if the kill came in the middle of this file.
    (repo / "a3").write_text("the user's\n")
    (repo / "a5").write_text("5\n")  # The user has deleted all but its first line.

    refused = agentflow(repo, "apply")

    assert "your own files: a3, a5." in refused.stderr
    assert git(repo, "status", "--porcelain") == "M mine\n?? a3\n?? a5"
    (repo / "a3").unlink()
    (repo / "a5").unlink()
    assert agentflow(repo, "apply").returncode == 0
    assert_applied(repo)


@pytest.mark.parametrize("lock_is_deleted", [False, True])
def test_a_kill_after_head_has_moved_is_finished(repo, lock_is_deleted):
    git_program = repo.parent / "bin/git"
    kill = 'case "$*" in *"agentflow apply HEAD"*) kill -9 $PPID; esac'
    write_program(git_program, f'PATH="{os.environ["PATH"]}" git "$@"; code=$?; {kill}; exit $code')
    path = f"{git_program.parent}:{os.environ['PATH']}"
    assert agentflow(repo, "apply", env={"PATH": path}).returncode == -signal.SIGKILL
    if lock_is_deleted:
        (repo / ".git/index.lock").unlink()

    assert "is now finished" in agentflow(repo, "apply").stderr
    assert_applied(repo)


def test_signals_at_random_moments(repo):
    chance, base = random.Random(0), git(repo, "rev-parse", "HEAD")
    for _ in range(KILLS):
        number = chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL, None])
        with start(repo, "apply") as process:
            while process.poll() is None and not (repo / ".git/index.lock").exists():
                time.sleep(0.001)
            time.sleep(chance.random() * 0.25)
            process.send_signal(number) if number else kill_all(process)
        if number is None:  # A killed `update-ref` leaves these, and git says to delete them.
            for ref in ("HEAD", "ORIG_HEAD", "refs/heads/main"):
                (repo / f".git/{ref}.lock").unlink(missing_ok=True)
        elif number != signal.SIGKILL:
            assert git(repo, "status", "--porcelain") == "M mine"
        done = agentflow(repo, "apply")
        assert done.returncode == 0, done.stderr
        assert_applied(repo)
        git(repo, "reset", "-q", "--keep", base)
