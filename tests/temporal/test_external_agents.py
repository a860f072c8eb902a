"""An ACP agent on a real Temporal worker."""

import json

import pytest

from tests.agents.roles import own_write, scripted, sessions
from tests.support.model_server import ModelServer, by_task, say
from tests.support.repos import write_files
from tests.support.runs import bash, run_flow, task, write
from tests.temporal.cluster import Cluster

pytestmark = pytest.mark.slow


def test_a_workers_own_agent_is_repaired_in_one_session_and_within_the_budget(
    temporal, repo, tmp_path
):
    agents = {"own": scripted()}
    script = {
        "a": [own_write("a", "1"), "Done.", write("a", "2"), "Mended."],
        "b": [say(bash("echo $RANDOM"), usage=(20_000, 10))],
    }
    tasks = [task("a", check="grep 2 a"), task("b", needs=["a"])]
    with ModelServer(by_task(script)) as model, Cluster(temporal, tmp_path) as cluster:
        write_files(tmp_path / "one", {"agentflow.yaml": json.dumps({"agents": agents})})
        cluster.start_worker("one", env=model.env)
        settings = {"agent": "own", "agents": agents, "max_tokens": 90_000, **cluster.settings}
        ran = run_flow(repo, tasks, **settings)
    assert (ran.statuses["a"], ran.show("a"), ran.report["code"]) == ("merged", "2", "budget_limit")
    assert len(sessions(model.requests)) == 2
    assert 60_000 <= ran.report["usage"]["input_tokens"] <= 90_000
