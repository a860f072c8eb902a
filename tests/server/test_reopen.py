"""HTTP and MCP send the same commands as the terminal."""

from pathlib import Path

import pytest

from tests.server.conftest import ServedRepo
from tests.server.test_mcp import over_http, use, watched
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files, git
from tests.support.runs import task, write
from tests.support.server import serving

pytestmark = pytest.mark.slow

ASK = call("ask", question="Which name?", assumption="Any.")
SCRIPT = {
    None: [plan(task("old")), plan(task("a"), task("b"), task("c")), "Done."],
    "a": [ASK, write("a", "a\n"), "Done.", write("a", "corrected\n"), "Corrected."],
    "b": [write("b", "b\n"), "Done."],
    "c": ["<blocked>No.</blocked>", "It is there."],
}


@pytest.fixture
def site(repo):
    with ModelServer(by_task(SCRIPT)) as model, serving(repo, model.env) as server:
        yield ServedRepo(repo, model.env, model, {}, server)


@pytest.mark.parametrize("over", ["http", "mcp"])
async def test_a_days_work(site, over):
    async with over_http(site) as session:

        async def send(name, **arguments):
            if over == "mcp":
                return await use(session, name, run=run, **arguments)
            if name == "diff":
                return site.server.get(f"/runs/{run}/diff", params={"path": arguments["paths"]})
            return site.server.post(f"/runs/{run}/{name}", arguments)

        async def status_after(name, **arguments):
            await send(name, **arguments)
            return (await watched(session, run))["status"]

        start = {"task": "Go.", "review_plan": True, "ask": True, "branch": "mine"}
        if over == "mcp":
            run = (await use(session, "deploy", **start))["run"]
        else:
            run = site.server.post("/runs", start)["run"]
        for answer in ({"text": "Split it."}, {}, {"text": "Call it a."}):
            assert (await watched(session, run))["approvals"]
            await send("approve", **answer)
        assert (await watched(session, run))["status"] == "failed"
        (Path((await send("open", task="c"))["path"]) / "c").write_text("by hand\n")
        assert await status_after("retry") == "succeeded"
        assert await status_after("drop", task="b") == "succeeded"
        assert await status_after("retry", tasks=["a"], text="Correct it.") == "succeeded"
        assert "Nothing was done" in (await send("rebase"))["message"]
        head = commit_files(site.folder, {"moved": ""})
        assert await status_after("rebase") == "succeeded"
        shown = (await send("diff", paths=["a"]))["diff"]

    assert "+corrected" in shown and "by hand" not in shown
    assert git(site.folder, "diff", "--name-only", head, "mine").split() == ["a", "c"]
    assert git(site.folder, "rev-parse", "mine~2") == head
    refused = site.server.request("POST", f"/runs/{run}/drop", {"task": "nope"})
    assert (refused.status_code, refused.json()["code"]) == (400, "unknown_task")
