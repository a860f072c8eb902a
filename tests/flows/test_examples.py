"""Every template and every YAML example of the manual, through the engine."""

import json
import os
import re
from pathlib import Path

import pytest

from agentflow.api import Project
from agentflow.flows.starter import init
from agentflow.flows.templates import list_templates
from agentflow.settings.load import load_config
from tests.mcp_servers.test_remote import serve
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files, git, write_files

DOCS = Path(__file__).parents[2] / "docs"
FINISHED = "<approve/> <done>Finished.</done>"


def examples(page):
    return re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def scripted_team(*tasks):
    """A supervisor who plans these tasks, and workers who write one file if they can."""

    def answer(request):
        if "submit_plan" in request.tools:
            return "All done." if request.turn else plan(*tasks)
        if "write" in request.tools and request.turn == 0:
            path = "shop/order.py" if request.task == "model" else f"{request.task}.txt"
            return call("write", path=path, content="pass\n")
        return FINISHED

    return ModelServer(answer)


def succeed(run):
    report = run.wait()
    assert report["status"] == "succeeded", json.dumps(report, indent=1)
    return report


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", list_templates())
def test_a_template_gives_each_role_its_prompt(repo, name):
    init(repo, name)
    commit_files(repo, {})
    team = load_config(repo).settings
    workers = [role for role in team.agents if role != team.review]
    with scripted_team(
        *({"id": role, "goal": "Do it.", "agent": role} for role in workers)
    ) as server:
        report = succeed(Project(repo, environ=os.environ | server.env).deploy(team.examples[0]))
    sent = "\n".join(request.text for request in server.requests)
    for words in (team.supervisor, *team.agents.values()):
        assert words.prompt.strip() in sent
    assert team.guardrails[0].rebuttal in sent
    assert bool(git(repo, "diff", "--name-only", "HEAD", report["branch"])) == (name != "review")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", examples("flows.md"), ids=lambda text: re.findall(r"id: (\w+)", text)[0]
)
def test_a_flow_of_the_manual_runs(repo, text):
    write_files(repo.parent, {"flow.yaml": text})
    with scripted_team() as server:
        report = succeed(Project(repo, environ=os.environ | server.env).run("../flow.yaml"))
    assert {task["id"] for task in report["tasks"]} >= set(re.findall(r"\bid: (\w+)", text))
    assert not any(re.search(r"^Task .*{{", request.text, re.M) for request in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("text", examples("settings.md"), ids=lambda text: text.split(":")[0])
def test_the_settings_of_the_manual_run(repo, text):
    commit_files(repo, {"agentflow.yaml": text, "check.sh": "test -f README.md\n"})
    with scripted_team({"id": "one", "goal": "Do it."}) as server:
        report = succeed(Project(repo, environ=os.environ | server.env).deploy("Do it."))
    assert report["verified"]


# These have tests of their own.
_OWN_TESTS = ("agents.md", "evals.md", "flows.md", "mcp.md", "pull-requests.md", "settings.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page.stem)
        for page in sorted(DOCS.glob("*.md"))
        if page.name not in _OWN_TESTS
        for text in examples(page.name)
    ],
)
def test_the_settings_on_other_pages_run(repo, text, tmp_path):
    home = {"HOME": str(tmp_path / "home")}
    tool = re.findall(r"```python\n(.*?)```", (DOCS / "tools.md").read_text(), re.DOTALL)[0]
    commit_files(repo, {"team.yaml": text, "agent_tools/tickets.py": tool})
    with scripted_team({"id": "one", "goal": "Do it."}) as server:
        project = Project(repo, environ=os.environ | server.env | home, check="true")
        assert succeed(project.run("team.yaml", task="Do it."))["verified"]
    offered = {name for request in server.requests for name in request.tools}
    assert ("ticket_url" in offered) == ("tool_folders" in text)


@pytest.mark.slow
def test_the_suite_of_the_manual_is_sound(repo):
    git(repo, "tag", "v1.4.0")
    (suite,) = examples("evals.md")
    files = {
        "evals/mine.yaml": suite,
        "evals/export/hidden/tests/test_export.py": "def test_it():\n    import export\n",
        "evals/export/solution/export.py": "",
    }
    commit_files(repo, files)
    with scripted_team() as server:
        done = agentflow(repo, "eval", "evals/mine.yaml", "--verify", "--json", env=server.env)
    assert [case["sound"] for case in json.loads(done.stdout)] == [True], done.stderr


@pytest.mark.slow
def test_an_agentpack_manifest_runs_with_its_served_tools(repo):
    script = {
        None: [plan({"id": "one", "goal": "Find it.", "agent": "Code-Scout"}), "It is found."],
        "one": [call("pack__search_code", query="it"), lambda request: request.last],
    }
    scout = {"name": "Code Scout", "prompt": "./scout.md", "tools": ["search_code"]}
    with serve({}) as url, ModelServer(by_task(script)) as server:
        manifest = {"name": "pack", "specialists": [scout], "tools": f"mcp:{url}"}
        write_files(repo.parent, {"pack.yaml": json.dumps(manifest), "scout.md": "Look hard."})
        done = agentflow(repo, "run", "-c", "../pack.yaml", "-t", "Find", "--json", env=server.env)
    report = json.loads(done.stdout)
    assert (report["answer"], report["tasks"][0]["summary"]) == ("It is found.", "Found it")
    first = next(request for request in server.requests if request.task)
    assert "Look hard." in first.text
    assert set(first.tools) == {"find_tools", "pack__search_code"}


def test_an_agent_framework_definition_runs_with_its_own_endpoint(repo):
    with scripted_team({"id": "one", "goal": "Do it."}) as server:
        provider = {"type": "openai-compatible", "baseUrl": server.url, "model": "scripted"}
        definition = {"name": "Helper", "instructions": "Be brief.", "provider": provider}
        write_files(repo.parent, {"agent.json": json.dumps(definition)})
        report = succeed(Project(repo).run("../agent.json", task="Do it."))
    assert git(repo, "show", f"{report['branch']}:one.txt") == "pass"
    assert all("Be brief." in request.text for request in server.requests if request.task)
