"""Reviewing a result from the terminal: `diff`, `open`, `status`, and what bad input is told."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from agentflow import Project
from tests.cli.scenarios import gated_task, python_task, run_flow, wait_until, write_flow
from tests.cli.terminal import Terminal
from tests.forges.github import GitHub
from tests.support import needs
from tests.support.cli import agentflow, start
from tests.support.forge import hosted
from tests.support.repos import commit_files, git, write_files

pytestmark = pytest.mark.slow


def writes(name, *paths, **fields):
    code = f"import pathlib\nfor path in {paths}: pathlib.Path(path).write_text('{name}\\n')"
    return python_task(name, code, **fields)


@pytest.fixture
def run(repo):
    commit_files(repo, {"src/old": ""})
    return run_flow(repo, writes("a", "a", "src/a"), writes("b", "b", "src/b", needs=["a"]))["run"]


def files_in(folder, *words):
    done = agentflow(folder, "diff", *words)
    assert done.returncode == 0, done.stderr
    return re.findall(r"^\+\+\+ b/(.*)", done.stdout, re.M)


def test_diff_takes_a_task_and_paths(repo, run):
    assert files_in(repo, run, "b") == files_in(repo, "b") == ["b", "src/b"]
    assert files_in(repo, "--", "src", "a") == ["a", "src/a", "src/b"]
    assert files_in(repo, run, "a", "--", "src/*") == files_in(repo / "src", "a", "--", ".")
    assert files_in(repo / "src") == ["a", "b", "src/a", "src/b"]


def test_diff_uses_gits_pager_only_on_a_terminal(repo, run, tmp_path, monkeypatch):
    monkeypatch.delenv("GIT_PAGER", raising=False)
    git(repo, "config", "core.pager", f"sed s/^/paged:$LESS:/ > {tmp_path}/paged")
    assert files_in(repo, "a") and not (tmp_path / "paged").exists()
    with Terminal(repo, "diff", "a", env={"LESS": "R"}) as terminal:
        assert terminal.finish() == 0
    assert "paged:R:\x1b[32m+a" in (tmp_path / "paged").read_text()


def test_open_gives_the_result_installed_and_clean_saves_what_the_user_did_there(repo):
    commit_files(repo, {".gitignore": "node_modules\n"})
    setup = ("--setup", "mkdir -p node_modules && touch node_modules/ready")
    report = run_flow(repo, writes("a", "a"), writes("b", "b", needs=["a"]), options=setup)

    folder = Path(agentflow(repo, "open").stdout.removesuffix("\n"))
    assert (folder / "node_modules/ready").exists()
    assert git(folder, "rev-parse", "HEAD") == report["tip"]
    assert not (Project(repo).open(None, "a") / "b").exists()
    write_files(folder, {"b": "mine\n"})
    assert (Project(repo).open() / "b").read_text() == "mine\n"

    assert agentflow(repo, "clean").returncode == 0
    assert not folder.exists() and "+mine" in git(repo, "log", "--all", "-p")


def test_an_opened_project_runs_its_tests_outside_the_sandbox(repo):
    needs.program("uv")
    manifest = '[project]\nname = "shop"\nversion = "1"\ndependencies = ["six"]\n'
    commit_files(repo, {"pyproject.toml": manifest, "test_a.py": "def test_a():\n    import six\n"})
    flow = repo.parent / "flow.json"
    flow.write_text(json.dumps({"tasks": [{"id": "a", "command": ["touch", "a"]}]}))
    assert agentflow(repo, "run", flow).returncode == 0
    folder = Project(repo).open()
    assert subprocess.run([folder / ".venv/bin/python", "-m", "pytest"], cwd=folder).returncode == 0


def state_of(repo, run):
    return next(line for line in agentflow(repo, "status").stdout.split("\n") if run in line)


def test_status_says_what_is_applied_and_what_has_a_pull_request(repo, run, monkeypatch):
    seconds = Project(repo).runs.find().report()["seconds"]
    with hosted(GitHub, repo, monkeypatch) as github:
        agentflow(repo, "resume", "--pr")
    report = Project(repo).runs.find().report()
    assert (report["pr"], report["seconds"]) == (github.address(github.pulls[0]), seconds)

    commit_files(repo, {"moved": ""})
    assert "succeeded, PR" in state_of(repo, run)
    git(repo, "merge", "-q", "--squash", report["branch"])
    commit_files(repo, {})
    assert "succeeded, applied, PR" in state_of(repo, run)
    git(repo, "reset", "-q", "--hard", "HEAD^")
    agentflow(repo, "apply")
    commit_files(repo, {"a": "changed since\n"})
    assert "applied" in state_of(repo, run)
    assert "agentflow apply" not in agentflow(repo, "status").stdout


def test_a_failed_run_offers_retry_and_apply_and_resume_says_that_it_did_nothing(repo):
    fails = python_task("b", f"import os; assert os.path.exists('{repo.parent}/ready')")
    failed = agentflow(repo, "run", write_flow(repo, writes("a", "a"), fails))
    last = "\n".join(failed.stdout.split("\n")[-6:])
    assert "agentflow retry" in last and "take the part that merged" in last
    assert "Nothing was done" in agentflow(repo, "resume").stderr

    (repo.parent / "ready").touch()
    done = agentflow(repo, "retry", "b", "--apply", "--json")

    assert (json.loads(done.stdout)["status"], (repo / "a").exists()) == ("succeeded", True)


def snapshot(repo):
    files = (path for path in Path(os.environ["AGENTFLOW_HOME"]).rglob("*") if path.is_file())
    return git(repo, "for-each-ref"), {path: path.read_bytes() for path in files}


def test_bad_input_gets_one_message_and_changes_nothing(repo, run):
    refusals = [
        (["retry"], "nothing_to_retry"),
        (["retry", "a"], "nothing_to_retry"),
        (["retry", run, "a", "nope", "-t", "Mend it."], "unknown_task"),
        (["retry", "a", "-t", " "], "empty_message"),
        (["drop", run, "nope"], "unknown_task"),
        (["drop", "nope", "a"], "unknown_run"),
        (["rebase", "--onto", "nope"], "unknown_ref"),
        (["rebase", "--onto=--all"], "unknown_ref"),
        (["open", run, "nope"], "unknown_task"),
        (["diff", run, "nope"], "unknown_task"),
        (["diff", run, "a", "src"], "bad_usage"),
        (["diff", "--", "../outside"], "bad_path"),
    ]
    before = snapshot(repo)
    for words, code in refusals:
        done = agentflow(repo, *words)
        assert (done.returncode, done.stdout, done.stderr.count("Error")) == (2, "", 1), words
        assert f"[{code}]" in done.stderr, words
    assert "is up to date" in agentflow(repo, "rebase").stderr
    assert snapshot(repo) == before
    agentflow(repo, "apply")
    assert "[cannot_drop]" in agentflow(repo, "drop", run, "b").stderr


def test_a_live_run_is_not_reopened(repo, tmp_path):
    with start(repo, "run", write_flow(repo, gated_task(tmp_path / "gate"))) as process:
        try:
            wait_until((tmp_path / "gate/begun").exists, process)
            run = Project(repo).runs.find().id
            for words in (["retry"], ["drop", run, "late"], ["rebase"], ["open"]):
                assert "[run_is_live]" in agentflow(repo, *words).stderr
        finally:
            (tmp_path / "gate/open").touch()
        process.communicate()
    assert process.returncode == 0
