"""The manual's GitHub Actions workflow."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.forges.server import HOST, PROJECT
from tests.forges.work import writes
from tests.support import needs
from tests.support.model_server import ModelServer, by_task

MANUAL = (Path(__file__).parents[2] / "docs/pull-requests.md").read_text()
WORKFLOW = re.search(r"```yaml\n(.*?)```", MANUAL, re.S)[1]


def test_it_passes_actionlint(tmp_path):
    linter = [needs.program("actionlint"), "-"]
    done = subprocess.run(linter, input=WORKFLOW, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.slow
def test_only_a_maintainers_label_ends_in_a_pull_request(repo, github):
    github.add_issue(7, "A wish")
    guard, *_, resolve = yaml.safe_load(WORKFLOW)["jobs"]["resolve"]["steps"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def passes(step, **variables):
        env = {**os.environ, "PATH": path, "GH_HOST": HOST, "GITHUB_REPOSITORY": PROJECT}
        done = subprocess.run(["bash", "-ec", step["run"]], cwd=repo, env=env | variables)
        return done.returncode == 0

    senders = ("stranger", "reader", "maintainer")
    assert [passes(guard, SENDER=name) for name in senders] == [False, False, True]
    with ModelServer(by_task(writes(a="a"))) as model:
        assert passes(resolve, ISSUE="7", **model.env)
    assert "\nCloses #7\n" in github.pulls[0].text
