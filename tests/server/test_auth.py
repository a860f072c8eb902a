import re
import shutil

import httpx
import pytest

from tests.server.journals import ended_run
from tests.support.cli import agentflow
from tests.support.ports import closed_address
from tests.support.repos import write_files

ERROR_FIELDS = {"error", "cure", "code"}
ELSEWHERE = {"Origin": "http://localhost:1"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=120) as client:
        yield client


def test_every_route_needs_the_token(server, client):
    paths = client.get("/openapi.json", headers=bearer(server.token)).json()["paths"]
    routes = [(method, re.sub("{.*}", "x", path)) for path in paths for method in paths[path]]
    assert len(routes) > 15
    for method, path in [*routes, ("get", "/openapi.json"), ("post", "/mcp")]:
        for headers in ({}, bearer(server.token[:-1]), {"X-API-Key": "é".encode()}):
            response = client.request(method, f"{path}?token={server.token}", headers=headers)
            assert (response.status_code, set(response.json())) == (401, ERROR_FIELDS)
            assert response.json()["code"] == "bad_token"
    assert client.get("/api/v1/runs", headers={"X-API-Key": server.token}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test"}, 403),
        (ELSEWHERE, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_host_and_origin_are_checked(server, headers, status):
    response = server.request("GET", "/runs", headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_the_pages_files_are_open_under_a_strict_policy(client):
    page, widget = client.get("/"), client.get("/static/widget.js", headers=ELSEWHERE)
    assert (page.status_code, widget.status_code) == (200, 200)
    policy = page.headers["content-security-policy"]
    assert "script-src 'self';" in policy and "unsafe" not in policy
    assert widget.headers["access-control-allow-origin"] == "*"
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_a_widgets_token_reads_one_run_from_any_origin(server, client):
    run, other = ended_run(server.runs).id, ended_run(server.runs).id
    made = server.post(f"/runs/{run}/widget")
    assert f'src="{server.url}/static/widget.js"' in made["snippet"]
    widget = bearer(made["token"])
    for path in (f"/runs/{run}{part}" for part in ("", "/stream", "/state", "/version", "/diff")):
        asked = client.options(f"/api/v1{path}", headers=ELSEWHERE)
        assert "Authorization" in asked.headers["access-control-allow-headers"]
        response = server.request("GET", path, headers=widget | ELSEWHERE)
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
        assert server.request("GET", path, headers=ELSEWHERE).status_code == 403
    of_other = (f"/runs/{other}{part}" for part in ("", "/state", "/files", "/lines"))
    for path in ("/runs", "/inbox", "/project", "/team", *of_other):
        assert server.request("GET", path, headers=widget).status_code == 401
    for path in (f"/runs/{run}/cancel", f"/runs/{run}/widget", "/runs"):
        assert server.request("POST", path, headers=widget).status_code == 401


def test_a_large_body_is_refused_with_or_without_a_length(server):
    assert server.request("POST", "/runs", {"task": "x" * 2**20}).status_code == 413
    chunked = server.request("POST", "/runs", content=iter([b" " * 2**19] * 3))
    assert (chunked.status_code, set(chunked.json())) == (413, ERROR_FIELDS)
    assert chunked.json()["code"] == "body_too_large"


def test_a_flow_must_be_a_file_of_the_repository(site, server):
    outside = site.folder.parent / "outside.yaml"
    outside.write_text("tasks: [{id: a, command: ['true']}]")
    (site.folder / "link.yaml").symlink_to(outside)
    for path in ("../outside.yaml", str(outside), "link.yaml", ".git/a.yaml", ".env", "a\0.yaml"):
        assert server.request("POST", "/runs", {"flow": path}).status_code == 403
        assert server.request("POST", "/runs", {"config_path": path}).status_code == 403
        assert server.request("POST", "/runs", {"task": "A.", "team": path}).status_code == 403
        assert server.request("GET", "/graph", params={"path": path}).status_code == 403
    (site.folder / "link.yaml").unlink()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("sandbox: {network: true}", "loosens the sandbox"),
        ("base_url: CLOSED/v1", "sends model requests"),
        ("tool_folders: [../tools]", "runs the Python code"),
        ("agents: {a: {prompt: ../../outside.md}}", "outside the project's files"),
        ("agents: {a: {command: ['true'], sandbox: false}}", "outside the sandbox"),
        ("tasks: [{id: a, command: ['true'], in_place: true}]", "in your checkout"),
    ],
)
def test_a_picked_file_needs_trust_for_what_settings_would(site, server, text, reason):
    text = text.replace("CLOSED", closed_address())
    write_files(site.folder, {"../outside.md": "Words.", "flows/bold.yaml": text})
    bold = "flows/bold.yaml"
    for body in ({"flow": bold}, {"config_path": bold}, {"task": "A.", "team": bold}):
        response = server.request("POST", "/runs", body)
        assert (response.status_code, response.json()["code"]) == (403, "untrusted")
        assert reason in response.json()["error"]
        assert "agentflow trust flows/bold.yaml" in response.json()["cure"]
    (site.folder / "flows/bold.yaml").unlink()


@pytest.mark.slow
def test_trust_in_a_file_lasts_until_it_changes(site, server):
    file = site.folder / "flows/here.yaml"
    file.write_text("tasks: [{id: a, command: ['true'], in_place: true}]")
    assert "in your checkout" in agentflow(file.parent, "trust", file.name, env=site.env).stdout
    run = server.post("/runs", {"flow": "flows/here.yaml"})["run"]
    assert server.events(run)[-1]["status"] == "succeeded"
    file.write_text("tasks: [{id: a, command: ['false'], in_place: true}]")
    assert server.request("POST", "/runs", {"flow": "flows/here.yaml"}).status_code == 403
    file.unlink()


@pytest.mark.slow
def test_a_resume_needs_trust_in_tools_that_have_changed(site, server):
    flow = "tool_folders: [own, ../tools]\ntasks: [{id: held, goal: Wait.}]"
    write_files(site.folder, {"tooled/flow.yaml": flow, "tooled/own/tool.py": ""})
    agentflow(site.folder, "trust", "tooled/flow.yaml", env=site.env)
    run = server.post("/runs", {"flow": "tooled/flow.yaml"})["run"]
    server.post(f"/runs/{run}/cancel")
    write_files(site.folder, {"tooled/own/tool.py": "CHANGED = True\n"})
    response = server.request("POST", f"/runs/{run}/resume")
    assert (response.status_code, response.json()["code"]) == (403, "untrusted")
    assert "runs the Python code" in response.json()["error"]
    agentflow(site.folder, "trust", "tooled/flow.yaml", env=site.env)
    assert server.post(f"/runs/{run}/resume")["status"] == "running"
    server.post(f"/runs/{run}/cancel")
    shutil.rmtree(site.folder / "tooled")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["serve"], ["deploy", "-t", "Go.", "--dashboard"]])
def test_a_short_token_is_refused_before_anything_starts(repo, command):
    nobody = {"AGENTFLOW_BASE_URL": closed_address(), "AGENTFLOW_MODEL": "openai:none"}
    done = agentflow(repo, *command, env={**nobody, "AGENTFLOW_SERVER_TOKEN": "fifteen-letters"})
    assert (done.returncode, "[weak_token]" in done.stderr) == (2, True)
    assert agentflow(repo, "status", "--json").stdout == "[]\n"
