"""A project's `.env` as people keep it: with repeated names, or behind a password manager."""

import os
import threading

import pytest

from agentflow.settings import pipes
from agentflow.settings.load import load_config
from tests.support.errors import refusal
from tests.support.repos import commit_files, write_files
from tests.support.runs import bash, run_flow, task

OLD, NEW, KEY = "h3Fw8Nd1Mx6Qa0Ct", "p9Kz2Lb7Vy4Re5Su", "t6Gj1Xc8Wn3Bd0Hq"


def test_the_last_value_of_a_projects_variable_counts_and_both_are_secret(repo):
    write_files(repo, {".env": f"DB_PASSWORD={OLD}\nDB_PASSWORD={NEW}\n"})
    config = load_config(repo)
    assert config.env["DB_PASSWORD"] == NEW
    assert all(config.secrets.redact(value) != value for value in (OLD, NEW))


@pytest.mark.parametrize("name", ["AGENTFLOW_MODEL", "OPENAI_API_KEY"])
def test_our_own_variable_may_have_only_one_value(repo, name):
    write_files(repo, {".env": f"{name}=a\n\n{name}=b\n"})
    with refusal("duplicate_key", f":3: {name} has another value on line 1"):
        load_config(repo)


@pytest.mark.slow
def test_a_pipe_is_read_once_for_settings_secrets_and_copies(repo):
    commit_files(repo, {".worktreeinclude": ".env\n"})
    os.mkfifo(repo / ".env")
    served = f"\ufeffGROQ_API_KEY={KEY}\r\nDB_PASSWORD={NEW}\r\nSIZE=3\r\n".encode()
    threading.Thread(target=(repo / ".env").write_bytes, args=[served], daemon=True).start()
    assert load_config(repo).key("GROQ_API_KEY") == KEY
    look = bash(f"cat .env; grep -c {NEW[:8]} .env; grep -c {KEY[:8]} .env")
    ran = run_flow(repo, [task("a")], {"a": [look, "Done."]})
    seen = ran.asked("a")[1].last
    assert "SIZE=3\r\n1\n0\n" in seen and NEW not in seen
    assert ran.report["warnings"] == []


@pytest.mark.parametrize("has_writer", [False, True])
def test_a_silent_pipe_is_named_and_holds_nothing_up(repo, monkeypatch, has_writer):
    monkeypatch.setattr(pipes, "WAIT_SECONDS", 0.1)
    os.mkfifo(repo / ".env")
    with os.fdopen(os.open(repo / ".env" if has_writer else os.devnull, os.O_RDWR)):
        ran = run_flow(repo, [task("a")], {"a": ["Done."]})
    assert (ran.status, "is a pipe" in ran.report["warnings"][0]) == ("succeeded", True)


def test_one_that_git_crypt_has_locked_is_named_and_passed_over(repo):
    write_files(repo, {".env": b"\0GITCRYPT\0\xff\xfe"})
    assert "git-crypt" in load_config(repo).warnings[0]
