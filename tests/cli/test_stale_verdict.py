"""A verdict belongs to the tree that was judged."""

import json

import httpx
import pytest

from agentflow import Project
from tests.cli.scenarios import python_task, run_flow
from tests.support.cli import agentflow
from tests.support.repos import commit_files, git
from tests.support.server import serving
from tests.support.waiting import WAIT_SECONDS

pytestmark = pytest.mark.slow


@pytest.fixture
def report(repo):
    write = python_task("write", "open('a.txt', 'w').write('a')")
    report = run_flow(repo, write, options=["--check", "test ! -e broken"])
    assert (report["verified"], report["stale"]) == (True, None)
    return report


def break_branch(repo, branch):
    git(repo, "switch", "-q", branch)
    commit_files(repo, {"broken": ""})
    git(repo, "switch", "-q", "main")


def mcp_call(server, name, **arguments):
    call = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = {"Authorization": f"Bearer {server.token}", "Accept": "application/json"}
    with httpx.Client(headers=headers, timeout=WAIT_SECONDS, trust_env=False) as client:
        answer = client.post(f"{server.url}/mcp", json={"jsonrpc": "2.0", "id": 1, **call})
    return answer.json()["result"]["structuredContent"]


@pytest.mark.parametrize(("stale", "why"), [("changed", "has changed since"), ("gone", "is gone")])
def test_no_view_says_that_another_tree_passes(repo, report, stale, why):
    run, branch = report["run"], report["branch"]
    break_branch(repo, branch) if stale == "changed" else git(repo, "branch", "-D", branch)

    with serving(repo) as server:
        served = [server.get(f"/runs/{run}"), *server.get("/runs")]
        served += [mcp_call(server, "watch", run=run), *mcp_call(server, "runs")["runs"]]
    reports = [
        *served,
        *json.loads(agentflow(repo, "status", "--json").stdout),
        Project(repo).runs.find().report(),
        Project(repo).resume().wait(),
    ]

    assert [(one["verified"], why in one["reason"]) for one in reports] == [(None, True)] * 7
    assert served[0]["stale"] == stale
    for command in (["status"], ["status", run], ["resume"]):
        shown = agentflow(repo, *command).stdout
        assert why in shown and "passes" not in shown


def test_the_same_tree_keeps_its_verdict_wherever_it_is(repo, report):
    def verified():
        return Project(repo).runs.find().report()["verified"]

    reworded = git(repo, "commit-tree", "-p", "HEAD", "-m", "Better", f"{report['tip']}^{{tree}}")
    git(repo, "branch", "-f", report["branch"], reworded)
    assert verified()
    git(repo, "pack-refs", "--all")
    assert verified()
    agentflow(repo, "clean")
    assert verified()
    agentflow(repo, "clean", "--purge")
    assert verified() is None
