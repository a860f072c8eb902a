"""Runs that version 0.1.0 stored open whole, and resume.

That version made the runs and the repository in `format1/`. Only their paths were changed.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agentflow.settings.paths import locate
from tests.support.cli import agentflow
from tests.support.repos import git, make_repo
from tests.support.runs import bash, resume

STORED = Path(__file__).parent / "format1"
FINISHED, INTERRUPTED = sorted(folder.name for folder in (STORED / "runs").iterdir())


@pytest.fixture
def repo(tmp_path):
    repo = make_repo(tmp_path / "repo")
    history = (STORED / "repository.fast-export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo, input=history, check=True)
    git(repo, "reset", "-q", "--hard")
    shutil.copytree(STORED / "runs", locate(repo, os.environ).runs)
    return repo


def test_a_finished_run_is_shown_and_applied(repo):
    released = json.loads((STORED / "runs" / FINISHED / "report.json").read_text())
    report = json.loads(agentflow(repo, "status", FINISHED, "--json").stdout)
    for key in ("status", "verified", "tip", "answer", "usage", "seconds"):
        assert report[key] == released[key]
    assert report["files"] == []
    assert "Both logs are written." in agentflow(repo, "status", FINISHED).stdout
    assert "Wrote b.log." in agentflow(repo, "logs", FINISHED).stdout
    assert agentflow(repo, "apply", FINISHED).returncode == 0
    assert (repo / "b.log").read_text() == "0\n1\n"


def test_an_interrupted_run_goes_on_in_the_middle_of_a_repair(repo):
    stored_turns = [None] * 4
    script = {None: [None, "Resumed."], "b": [*stored_turns, bash("echo 1 >> b.log"), "Done."]}
    ran = resume(repo, script)
    assert (ran.report["run"], ran.status, ran.report["verified"]) == (
        INTERRUPTED,
        "succeeded",
        True,
    )
    assert (ran.files(), ran.show("b.log")) == (["README.md", "a.log", "b.log"], "0\n1")
    assert [(one.task, one.turn) for one in ran.requests] == [("b", 4), ("b", 5), (None, 1)]
    assert "Your work is not accepted yet" in ran.requests[0].text
