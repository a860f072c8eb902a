"""A remote worker's secrets stay on its machine."""

import asyncio
import json
import os

import pytest

from agentflow import Project
from tests.support.model_server import ModelServer, by_task
from tests.support.repos import git, make_repo, write_files
from tests.support.runs import bash, task, write
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SECRET = "q7Lm2Xv9Rb4Tn8Kc5Wd3"


def test_a_workers_secrets_reach_no_model_remote_or_server(cluster, tmp_path):
    repo = make_repo(tmp_path / "repo", {"old.txt": "dev-secret-key\n"})
    write_files(tmp_path, {"flow.yaml": json.dumps({"tasks": [task("a")]})})
    write_files(tmp_path / "one", {"agentflow.yaml": "sandbox: {env: [SERVICE, SECRET_KEY]}"})
    own_words = write("a.txt", SECRET)
    turns = [
        [bash("printenv SERVICE SECRET_KEY"), own_words],
        "Done.",
        bash("printenv SERVICE | rev > a.txt"),
        "Done.",
        write("b.txt", "b"),
        "Done.",
    ]
    with ModelServer(by_task({"a": turns})) as model:
        cluster.start_worker(
            "one", env={**model.env, "SERVICE": SECRET, "SECRET_KEY": "dev-secret-key"}
        )
        # The merge queue sends the work back, so the conversation travels there and back.
        check = "test ! -e a.txt -o -e b.txt"
        project = Project(repo, environ=os.environ | model.env, check=check, **cluster.settings)
        report = project.run(tmp_path / "flow.yaml").wait()

    assert git(repo, "show", f"{report['branch']}:a.txt") == SECRET[::-1]
    _, _, asked, printed, *rest = model.requests[-1].messages
    assert asked["tool_calls"][1]["function"]["arguments"] == own_words.arguments
    assert "dev-secret-key" in printed["content"]
    assert SECRET not in json.dumps([printed, rest])
    assert not git(cluster.remote, "log", "--all", f"-S{SECRET}")

    def everything():
        found = asyncio.run(cluster.temporal.payloads(report["run"]))
        return b"b.txt" in found and found

    assert SECRET.encode() not in until(everything, "the server to list the run")
    stored = [path for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert stored and not any(SECRET.encode() in path.read_bytes() for path in stored)
