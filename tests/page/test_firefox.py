"""The main screens in Firefox."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.browsers import firefox
from tests.support.model_server import plan
from tests.support.runs import task, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]


@pytest.fixture(scope="module")
def browser():
    with firefox() as opened:
        yield opened


def test_from_a_team_through_a_plan_and_a_review_to_apply(serve, repo):
    worker = [write("a.txt", "first\n"), "Done.", write("a.txt", "second\n"), "Corrected."]
    tasks = plan(task("a"), task("b", needs=["a"]), notes="Be brief.")
    site = serve(repo, {None: [tasks, "Done."], "a": worker, "b": ["Nothing to add."]})
    page = site.page
    site.go_to("Team builder")
    site.press("developer feature")
    site.press("Save")
    expect(site.button("Discard edits")).to_be_hidden()
    assert "developer:" in (repo / "agentflow.yaml").read_text()
    site.check_screen("firefox-builder")

    site.go_to("New run")
    site.type("Task", "Write a.")
    site.press(page.get_by_label("Approve the plan first"), "Space")
    site.check_screen("firefox-start")
    site.press("Start run")
    expect(site.region("Approvals")).to_contain_text("Be brief.")
    site.check_screen("firefox-plan")
    site.press("Approve")
    site.expect_end("Succeeded")
    site.expect_every_event()
    site.check_screen("firefox-run")

    site.press("Review")
    site.press("Comment on line 1 of a.txt")
    page.keyboard.type("Say second.")
    site.check_screen("firefox-review")
    site.press("Send comments")
    site.submit("Send")
    expect(site.panel.locator("tr.added")).to_have_text(re.compile("second"))
    site.expect_end("Succeeded")
    site.press("Apply")
    site.check_screen("firefox-apply")
    site.submit("Apply")
    assert (repo / "a.txt").read_text() == "second\n"
