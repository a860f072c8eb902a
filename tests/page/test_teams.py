"""The team builder."""

import asyncio
import re
import stat
import threading

import pytest
import yaml
from playwright.sync_api import expect

from tests.page.dashboard import Dashboard, Held
from tests.page.providers import KEY, OUTAGES, REFUSALS, SERVICES
from tests.support.model_server import ModelServer, plan, stalled
from tests.support.repos import commit_files
from tests.support.runs import task
from tests.support.server import serving
from tests.support.waiting import WAIT_SECONDS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]

HAND_WRITTEN = """\
# Our team.
x-env: &env {PYTHON: 3.10, BUILD: 1234567890123456789}
agents:
    scout: &scout
        prompt: 'Look around.'   # and no more
        tools: read
    twin: *scout
    build: {command: [make], env: *env, sandbox: false}
"""
GUARDED = """\
count: 2  # enough
agents:
  writer: {prompt: Ours.}
guardrails:
  - {excuse: Later., rebuttal: Now.}
"""
DRAFTED = """\
name: Docs team
agent: writer
supervisor: {prompt: Give it all to writer.}
examples: [Explain it., Shorten it.]
agents:
  writer: {description: Writes guides., prompt: Write plainly., tools: [read, write]}
guardrails:
  - {excuse: It is obvious., rebuttal: Say it.}
"""


def role(site, name):
    return site.page.get_by_role("group", name=f"Role {name}", exact=True)


def prompt(site, name):
    return role(site, name).get_by_label("Prompt")


def save(site):
    site.press("Save")
    expect(site.button("Discard edits")).to_be_hidden()


def test_a_hand_written_file_is_edited_in_place_and_a_broken_one_is_left_alone(serve, repo):
    file = repo / "agentflow.yaml"
    file.write_text(broken := HAND_WRITTEN + "review: [\n")
    file.chmod(0o600)
    site = serve(repo)
    page, preview = site.page, site.region("Preview")
    site.go_to("Team builder")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"yaml:\d+: This is not valid"))
    expect(site.button("Save")).to_be_hidden()
    site.check_screen("builder-broken")

    file.write_text(HAND_WRITTEN)
    expect(role(site, "scout").get_by_label("read", exact=True)).to_be_checked()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(prompt(site, "build")).to_be_disabled()
    site.press("A blank role")
    site.type(prompt(site, "role"), "Help.")
    file.write_text(broken)
    site.press("Save")
    expect(preview).to_contain_text("Nothing was saved.")
    site.check_screen("builder-broken-meanwhile")
    assert file.read_text() == broken

    file.write_text(HAND_WRITTEN)
    expect(page.get_by_role("alert")).to_have_count(0)
    save(site)
    assert file.read_text() == HAND_WRITTEN + "    role:\n        prompt: Help.\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    site.type(prompt(site, "scout"), "Look closely.")
    save(site)
    assert "prompt: 'Look closely.'   # and no more" in file.read_text()
    expect(prompt(site, "twin")).to_have_value("Look around.")
    site.check_screen("builder-hand-written")


def test_edits_outlast_a_reload_and_are_joined_with_those_on_disk(serve, repo):
    file = repo / "agentflow.yaml"
    file.write_text(GUARDED)
    site = serve(repo)
    page = site.page
    site.go_to("Team builder")
    site.type("Describe the team", "A team for guides")
    site.type("Team name", "Ours")
    site.go_to("New run")
    expect(page.get_by_label("Task")).to_be_visible()
    site.go_to("Team builder")
    page.reload()
    expect(page.get_by_label("Describe the team")).to_have_value("A team for guides")
    expect(page.get_by_label("Team name")).to_have_value("Ours")

    file.write_text(on_disk := GUARDED.replace("count: 2", "count: 3"))
    save(site)
    assert file.read_text() == on_disk + "name: Ours\n"

    site.type(prompt(site, "writer"), "Mine.")
    file.write_text(on_disk := file.read_text().replace("Ours.", "Theirs."))
    site.press("Save")
    conflict = page.get_by_role("group", name="The prompt of writer")
    expect(conflict.locator("pre")).to_have_text(["Mine.", "Theirs."])
    assert file.read_text() == on_disk
    site.check_screen("builder-conflict")
    site.press("Keep mine")
    expect(conflict).to_be_hidden()
    save(site)
    assert file.read_text() == on_disk.replace("Theirs.", "Mine.")

    site.press("Remove this role")
    site.press("Discard edits")
    site.check_screen("builder-discard")
    site.press("Discard")
    expect(prompt(site, "writer")).to_have_value("Mine.")


def test_a_team_with_no_bash_runs_with_none(serve, repo):
    site = serve(repo, {None: [plan(task("a")), "Done."], "a": ["Done."]})
    page, preview = site.page, site.region("Preview")
    site.go_to("Team builder")
    expect(preview).to_contain_text("Add a role to see the file.")
    site.check_screen("builder-empty")
    site.press("developer feature")
    site.press("reviewer feature")
    expect(preview).to_contain_text("the built-in worker, with every tool")
    expect(preview).to_contain_text("A role that only reads is a helper")
    name = role(site, "reviewer").get_by_label("Name", exact=True)
    site.type(name, "developer")
    expect(preview).to_contain_text('Two roles are named "developer"')
    site.type(name, "critic")
    site.press(role(site, "developer").get_by_text("Tools", exact=True))
    site.press(role(site, "developer").get_by_label("bash", exact=True), "Space")
    expect(preview).to_contain_text("names no role goes to developer, with only these tools: read")
    site.check_screen("builder-limited")
    save(site)
    assert list(yaml.safe_load((repo / "agentflow.yaml").read_text())["agents"]) == [
        "developer",
        "critic",
    ]

    site.go_to("New run")
    roles = page.locator(".roster").get_by_role("listitem")
    expect(roles).to_have_text(
        [re.compile("^developer.*Takes tasks that name no"), re.compile("^critic")]
    )
    site.check_screen("start-limited")
    site.type("Task", "Improve the project.")
    site.press("Start run")
    site.expect_end("Succeeded")
    [asked] = (request for request in site.model.requests if request.task == "a")
    assert "write" in asked.tools and "bash" not in asked.tools


def test_a_draft_with_an_unknown_tool_is_refused_and_a_good_one_is_added(serve, repo):
    commit_files(repo, {"agentflow.yaml": GUARDED})
    replies = [DRAFTED.replace("[read,", "[web_browser,")]
    site = serve(repo, {None: replies})
    site.go_to("Team builder")
    site.type("Describe the team", "A team for guides")
    site.press("Generate")
    alert = site.page.get_by_role("alert")
    expect(alert).to_contain_text("There is no tool 'web_browser'")
    expect(alert).not_to_contain_text("`agentflow")
    site.check_screen("generate-refused")

    replies.append(DRAFTED)
    site.press("Generate")
    expect(prompt(site, "writer-2")).to_have_value("Write plainly.")
    expect(alert).to_have_count(0)
    expect(site.region("Preview")).to_contain_text("Write plainly.")
    expect(site.page.get_by_label("How it should plan")).to_have_value("Give it all to writer.")
    site.check_screen("generate-added")
    site.type("How it should plan", "Plan little.")
    site.press(site.button("Remove this example").first)
    site.press("An example")
    site.type("Example 2", "Index it.")
    site.press(role(site, "writer").get_by_label("Reviews each change"), "Space")
    save(site)
    text = (repo / "agentflow.yaml").read_text()
    assert [
        line for line in text.splitlines() if line in GUARDED.splitlines()
    ] == GUARDED.splitlines()
    team = yaml.safe_load(text)
    assert (team["name"], team["review"], len(team["guardrails"])) == ("Docs team", "writer", 2)
    assert team["supervisor"] == {"prompt": "Plan little."}
    assert team["examples"] == ["Shorten it.", "Index it."]


class Hanging(ModelServer):
    """It tells when the client has hung up on a reply that was under way."""

    def __init__(self, script):
        super().__init__(script)
        self.hung_up = threading.Event()

    async def _complete(self, http):
        try:
            return await super()._complete(http)
        except asyncio.CancelledError:
            self.hung_up.set()
            raise


@pytest.mark.parametrize("provider", SERVICES)
def test_generate_says_why_it_waits_or_fails_and_can_be_cancelled(page, repo, provider):
    service, outage, answers = SERVICES[provider], OUTAGES[provider], [REFUSALS[provider]]
    with Hanging(lambda _: answers[-1]) as model:
        env = {**model.env, "AGENTFLOW_MODEL": f"{provider}:scripted", "AGENTFLOW_API_KEY": KEY}
        with serving(repo, env) as server:
            page.goto(f"{server.url}/#token={server.token}&view=team")
            site, status = Dashboard(page, server, model), page.locator(".generating")
            site.type("Describe the team", "A team for guides")
            site.press("Generate")
            alert = page.get_by_role("alert")
            expect(alert).to_contain_text(re.compile("refused the key.*Check AGENTFLOW_API_KEY"))
            expect(alert).not_to_contain_text(KEY)
            site.check_screen(f"generate-wrong-key-{provider}")

            answers.append(outage)
            site.press("Generate")
            expect(status).to_contain_text(re.compile(f"HTTP {outage.status}: .*Trying again"))
            site.check_screen(f"generate-outage-{provider}")
            if provider == "anthropic":  # It never begins its reply, where the others stall.
                answers.append(held := Held(""))
                held.wait()
            else:
                answers.append(stalled("name: Half a"))
                expect(status).to_contain_text("The model is writing")
            site.press("Cancel")
            expect(status).to_contain_text("Cancelled")
            assert model.hung_up.wait(WAIT_SECONDS)

            answers.append(service(lambda _: f"\n```yaml\n{DRAFTED}```"))
            site.press("Generate")
            expect(prompt(site, "writer")).to_have_value("Write plainly.")
            expect(site.region("Preview")).to_contain_text("agent: writer")
            assert answers[-1].violations == []
