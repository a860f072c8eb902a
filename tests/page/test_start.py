"""New run."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.model_server import plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import task

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]

SETTINGS = "models: {'openai:other': {input_price: 1, output_price: 2}, scripted: {}}\n"
TEAM = """\
name: Docs team
examples: [Explain the settings.]
inputs: {version: {description: The release.}}
agent: writer
agents: {writer: {description: Writes guides., prompt: Write plainly.}}
"""
FLOW = """\
name: Release
inputs:
  version: {description: Such as 3.10.}
  ticket: {}
  build: {type: integer}
  notes: {type: string}
  names: {type: list}
  word: {default: Hello}
  draft: {default: true}
tasks:
  - {id: keep, command: [cp, "{input_file}", inputs.json], input: "{{ inputs }}"}
"""
ID = 1234567890123456789


def pick(site, name):
    site.press(site.page.get_by_role("radio", name=name), "Space")


def test_a_flow_with_a_typo_is_listed_and_once_mended_gets_its_inputs_as_typed(serve, repo):
    commit_files(repo, {"release.yaml": FLOW.replace("command", "comand")})
    site = serve(repo)
    page, alert = site.page, site.page.get_by_role("alert")
    pick(site, "release.yaml")
    expect(alert).to_contain_text(re.compile(r"^release.yaml:11: .*Did you mean 'command'"))
    expect(site.button("Start run")).to_be_disabled()
    site.check_screen("start-typo")

    write_files(repo, {"release.yaml": FLOW})
    expect(page.get_by_role("radio", name="Release flow")).to_be_checked()
    expect(alert).to_have_count(0)
    typed = {"version": "3.10", "ticket": str(ID), "build": str(ID), "notes": "one\n  two\nthree"}
    for name, text in {**typed, "names": "Ann, Bo"}.items():
        site.type(page.get_by_role("textbox", name=name), text)
    page.reload()
    site.press("Start run")
    expect(alert).to_contain_text("The input 'names' must be of type list.")
    expect(alert).not_to_contain_text("--inputs")
    site.check_screen("start-inputs")
    site.type(page.get_by_role("textbox", name="names"), f'["Ann", {ID}]')
    expect(alert).to_have_count(0)
    site.press("Start run")
    site.expect_end("Succeeded")
    given = json.loads(git(repo, "show", f"{site.run.report()['branch']}:inputs.json"))["input"]
    assert given == {**typed, "build": ID, "names": ["Ann", ID], "word": "Hello", "draft": True}


def test_the_task_and_the_options_outlast_a_choice_of_team_and_reach_the_run(serve, repo):
    commit_files(repo, {"agentflow.yaml": SETTINGS, "docs.yaml": TEAM})
    site = serve(repo, {None: [plan(task("a")), "Done."], "a": ["Done."]})
    page = site.page
    review, model = page.get_by_label("Approve the plan first"), page.get_by_label("Model")
    expect(page.locator(".roster")).to_contain_text("The built-in worker, which has every tool.")
    expect(model.locator("option")).to_have_text(["default: openai:scripted", "openai:other"])
    site.check_screen("start")
    site.type("Task", "Write the guide.")
    site.press(page.get_by_text("Budget", exact=True))
    site.type("Cost limit, in $", "2.5")
    site.type("Workers", "3")
    site.press(review, "Space")
    site.press(model, "ArrowDown")
    pick(site, "Docs team")
    expect(review).to_be_checked()
    site.type(page.get_by_role("textbox", name="version"), "3.10")
    site.go_to("Team builder")
    expect(site.button("Generate")).to_be_visible()
    site.go_to("New run")
    page.reload()
    expect(page.get_by_label("Task", exact=True)).to_have_value("Write the guide.")
    expect(page.locator(".roster")).to_contain_text("Writes guides.")
    site.check_screen("start-team")

    site.press("Explain the settings.")
    page.keyboard.press("ControlOrMeta+z")
    expect(page.get_by_label("Task", exact=True)).to_have_value("Write the guide.")
    site.press("Explain the settings.")
    site.press("Start run")
    site.press("Approve")
    site.expect_end("Succeeded")
    settings = json.loads(site.run.request_file.read_text())["settings"]
    assert (settings["count"], settings["max_cost"]) == (3, 2.5)
    [asked] = (request for request in site.model.requests if request.task == "a")
    assert asked.body["model"] == "other"
    assert "Explain the settings.\n\nInputs:\nversion (The release.): 3.10" in asked.text
    site.go_to("New run")
    expect(page.get_by_label("Task", exact=True)).to_have_value("")


def test_the_default_team_gets_its_inputs_and_shows_that_its_plan_is_reviewed(serve, repo):
    own = "review_plan: true\ninputs: {version: {}, python: {default: 3.10}}\n"
    commit_files(repo, {"agentflow.yaml": own})
    site = serve(repo, {None: [plan(task("a")), "Done."], "a": ["Done."]})
    review = site.page.get_by_label("Approve the plan first")
    expect(review).to_be_checked()
    expect(review).to_be_disabled()
    expect(site.page.get_by_role("textbox", name="python")).to_have_attribute("placeholder", "3.10")
    site.type("Task", "Release.")
    site.type(site.page.get_by_role("textbox", name="version"), "8.10")
    site.press("Start run")
    site.press("Approve")
    site.expect_end("Succeeded")
    assert site.run.report()["goal"].endswith("version: 8.10\npython: 3.10")


def test_a_picked_team_that_goes_is_not_replaced_by_the_default_one(serve, repo):
    commit_files(repo, {"docs.yaml": TEAM})
    site = serve(repo)
    pick(site, "Docs team")
    (repo / "docs.yaml").unlink()
    site.page.reload()
    expect(site.page.get_by_role("alert")).to_contain_text("docs.yaml is gone")
    expect(site.button("Start run")).to_be_disabled()
    site.check_screen("start-gone")
    write_files(repo, {"docs.yaml": TEAM})
    expect(site.page.get_by_role("radio", name="Docs team")).to_be_checked()
    expect(site.button("Start run")).to_be_enabled()
