"""Which URLs a worker may fetch. A server that only repeats its arguments stands in for `fetch`."""

import json

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.events import ignore
from agentflow.settings.load import load_config
from agentflow.tools.mcp.hub import McpHub
from tests.mcp_servers.support import FAULTY
from tests.support.model_server import ModelServer, by_task, call

URL = "https://docs.example.test/page?q=the+code"


def fetch(repo, urls, *, mcp=None, answer=None, **settings):
    """The error code of each call, or None if it reached the server, and the run's questions."""
    flow = repo.parent / "flow.json"
    flow.write_text(json.dumps({"tasks": [{"id": "a", "goal": "Read the pages."}]}))
    mcp = {"servers": {"web": FAULTY | {"guard": "url"}}, "preload": ["web__echo"], **(mcp or {})}
    codes, asked = [], []

    def on_event(event):
        if isinstance(event, ev.ToolFinished):
            codes.append(event.code)
        elif isinstance(event, ev.ApprovalAsked):
            asked.append(event.subject)
            run.stored.approve(answer)

    script = by_task({"a": [*(call("web__echo", url=url) for url in urls), "Done."]})
    with ModelServer(script) as server:
        project = Project(repo, model="openai:scripted", base_url=server.url, mcp=mcp, **settings)
        run = project.run(flow)
        assert run.wait(on_event)["status"] == "succeeded"
    return codes, asked


def test_the_built_in_fetch_server_is_guarded(repo):
    assert McpHub(load_config(repo), ignore).servers["fetch"].entry.guard == "url"


def test_with_nobody_to_ask_only_the_sandboxs_hosts_are_fetched(repo):
    refused = [
        "https://other.test/",
        "https://docs.example.test:8443/",
        "https://docs.example.test.other.test/",
        "https://other.test\\@docs.example.test/",
        "https://docs.example.test@other.test/",
    ]
    codes, asked = fetch(repo, [URL, *refused], sandbox={"allow": ["docs.example.test:443"]})
    assert (codes, asked) == ([None, *["host_refused"] * len(refused)], [])


@pytest.mark.parametrize(("answer", "code"), [(True, None), (False, "declined")])
def test_where_questions_wait_the_user_is_shown_the_whole_url(repo, answer, code):
    codes, [subject] = fetch(repo, [URL], ask=True, answer=answer)
    assert codes == [code] and URL in subject


def test_a_tool_that_needs_approval_anyway_is_asked_about_once(repo):
    codes, asked = fetch(
        repo, [URL], ask=True, answer=True, tools={"web__echo": {"approval": True}}
    )
    assert (codes, len(asked)) == ([None], 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"mcp": {"allow": ["web__echo"]}},
        {"sandbox": {"network": True}},
        {"sandbox": {"enabled": False}},
    ],
)
def test_settings_open_every_host(repo, settings):
    assert fetch(repo, [URL], **settings) == ([None], [])
