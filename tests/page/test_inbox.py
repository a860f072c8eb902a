"""The list of runs."""

import pytest
from playwright.sync_api import expect

from agentflow.core import events as ev
from tests.cli.journals import begin, finished
from tests.support.repos import git

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]


def test_what_waits_comes_first_the_applied_are_marked_and_all_can_be_reached(serve, repo):
    oldest = begin(repo, "The oldest")
    oldest.emit(ev.RunFinished(status="failed"))
    asking = begin(repo, "An old question")
    asking.emit(ev.ApprovalAsked(approval="1", subject="May I?"))
    for number in range(60):
        begin(repo, f"Run {number}").emit(ev.RunFinished(status="interrupted", code="stopped"))
    begin(repo, "Spent").emit(ev.RunFinished(status="interrupted", code="budget_limit"))
    spent = begin(repo, "Spent, and followed up")
    spent.emit(ev.RunFinished(status="interrupted", code="budget_limit"))
    cancelled = begin(repo, "Cancelled at its plan", follows=spent.run.id)
    cancelled.emit(ev.ApprovalAsked(approval="1", subject="May I?"))
    cancelled.emit(ev.RunFinished(status="interrupted", code="stopped"))
    applied = finished(repo, "Taken")
    git(repo, "merge", "-q", applied.report()["branch"])
    site = serve(repo)
    page, links = site.page, site.page.locator(".run-link")

    expect(page.get_by_role("heading", level=1)).to_have_text("Spent")
    expect(links).to_have_count(50)
    first = ["SpentNeeds you", "An old questionNeeds you", "TakenApplied", "Cancelled at its plan"]
    for at, text in enumerate([*first, "followed upInterrupted", "Run 59"]):
        expect(links.nth(at)).to_contain_text(text)
    site.show_sidebar()
    site.check_screen("inbox")
    site.press("Show older runs")
    expect(links).to_have_count(66)
    expect(links.nth(50)).to_be_focused()
    expect(site.button("Show older runs")).to_have_count(0)

    site.go_to("An old question")
    site.press("Approve")
    expect(links.nth(1)).to_contain_text("Taken")
    site.go_to("The oldest")
    site.expect_state("Failed")
