"""Each command of the engine, from the page and by the keyboard alone."""

import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.forges.github import GitHub
from tests.page.dashboard import Held
from tests.support.forge import hosted
from tests.support.model_server import call, plan, say, stalled
from tests.support.repos import commit_files, git
from tests.support.runs import task, write
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]

ONE_TASK = [plan(task("a")), "Done."]


def writes(name):
    return [write(f"{name}.txt", f"{name}\n"), "Done."]


def blocked(name):
    return [write(f"{name}.txt", "half\n"), f"<blocked>No way to finish {name}.</blocked>"]


def test_a_failed_run_says_what_next_and_each_step_works(serve, repo):
    tasks = plan(task("good"), task("hard"), task("bad"), task("later", needs=["bad"]))
    replies = {"good": writes("good"), "hard": blocked("hard") + writes("hard")}
    site = serve(repo, {None: [tasks, "Half done."], "bad": blocked("bad"), **replies})
    page, run = site.page, site.deploy()
    site.expect_end("Failed")
    expect(site.result).to_contain_text("Retry with a hint")
    where = f"No way to finish hard.*Its work is in agentflow/{run}-hard"
    expect(site.result).to_contain_text(re.compile(where))
    site.check_screen("failed")

    site.press("Diff of hard")
    expect(site.panel).to_contain_text(re.compile("not in the result.*hard.txt.*half"))
    site.press("Worktree of hard")
    assert (Path(page.get_by_label("Its folder").input_value()) / "hard.txt").exists()
    site.check_screen("worktree")
    page.keyboard.press("Escape")

    site.press("Apply what merged")
    expect(site.dialog).to_contain_text("Not finished: hard, bad, later.")
    site.submit("Apply")
    assert [path.name for path in repo.glob("*.txt")] == ["good.txt"]

    site.press("Retry hard")
    site.type(page.get_by_label("A hint"), "Use the other API.")
    site.check_screen("retry")
    site.submit("Retry")
    expect(site.node("hard", "merged")).to_be_visible()
    site.expect_end("Failed")
    assert "Use the other API." in site.model.requests[-1].text

    site.press("Drop bad")
    expect(site.dialog).to_contain_text("These need it, and go too: later.")
    site.check_screen("drop")
    site.submit("Drop")
    site.expect_end("Succeeded")
    expect(site.node("later", "dropped")).to_be_visible()

    commit_files(repo, {"mine.md": "mine\n"})
    site.press("Rebase")
    site.type(page.get_by_label("Onto"), "nowhere")
    page.keyboard.press("Enter")
    expect(site.dialog.get_by_role("alert")).to_contain_text("There is no commit 'nowhere'.")
    site.check_screen("rebase")
    site.type(page.get_by_label("Onto"), "")
    expect(site.dialog.get_by_role("alert")).to_have_count(0)
    site.submit("Rebase")
    until(lambda: not site.run.live)
    assert git(repo, "log", "--format=%s", f"agentflow/{run}..main") == ""
    site.expect_end("Succeeded")
    site.press("Rebase")
    site.submit("Rebase")
    expect(page.locator(".toast")).to_contain_text("is up to date")


def test_a_spent_budget_is_raised_and_a_known_price_shows(serve, repo):
    prices = "models: {scripted: {input_price: 10, output_price: 10, max_output: 2000}}\n"
    commit_files(repo, {"agentflow.yaml": prices})

    def costing(*answers):
        return [say(answer, usage=(9000, 1000)) for answer in answers]

    site = serve(repo, {None: costing(*ONE_TASK), "a": costing(*writes("a"))})
    page, cost = site.page, site.page.locator(".counters dd").nth(2)
    site.deploy(max_cost=0.21)
    site.expect_end("Interrupted")
    expect(cost).to_have_text("$0.20 of $0.21")
    expect(site.result).to_contain_text("Resume with a higher cost limit.")
    expect(page.locator(".run-link small")).to_contain_text("Needs you")
    site.check_screen("budget-spent")

    site.press("Resume")
    limit = page.get_by_label("Cost limit")
    expect(limit).to_have_value("0.42")
    site.type(limit, "0.21")
    page.keyboard.press("Enter")
    expect(site.dialog.get_by_role("alert")).to_contain_text("would stop again")
    site.check_screen("resume")
    site.type(limit, "5")
    site.submit("Resume")
    site.expect_end("Succeeded")
    expect(cost).to_have_text(f"${len(site.model.requests) / 10:.2f} of $5")


def test_cancel_and_resume_twice_with_a_slow_reply_and_a_kept_message(serve, repo):
    words = "A slow reply, which comes a few letters at a time. " * 3
    last = Held(say(words, piece=4, pause=0.1))
    replies = iter([stalled("First try "), stalled("Second try "), last])
    site = serve(repo, {None: ONE_TASK, "a": [lambda _: next(replies), "Noted."]})
    page, run = site.page, site.deploy()
    site.press(site.node("a", "running"))
    for said in ("First try", "Second try"):
        expect(site.panel.locator(".streaming")).to_contain_text(said)
        site.press("Cancel")
        site.expect_end("Interrupted")
        time.sleep(2)  # The run's clock leaves this pause out.
        site.press("Resume")
        site.expect_state("Running")

    site.type("Message to this worker", "Use tabs,\nplease.")
    site.go_to("New run")
    site.open(run)
    expect(page.get_by_label("Message to the supervisor")).to_have_value("")
    site.press(site.node("a", "running"))
    site.press(page.get_by_label("Message to this worker"))
    expect(site.panel.locator(".from-user")).to_have_text("YouUse tabs,\nplease.")
    expect(page.get_by_label("Message to this worker")).to_have_value("")
    site.check_screen("running")

    page.evaluate("""() => {
      window.lengths = new Set();
      const note = () => lengths.add(document.querySelector(".streaming")?.textContent.length);
      new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
    }""")
    last.release()
    site.expect_end("Succeeded")
    assert len(page.evaluate("[...lengths].filter(Boolean)")) > 1
    expect(site.panel.locator(".reply", has_text="slow")).to_have_text(words)


def test_a_plan_is_shown_whole_revised_and_edited_and_a_question_is_answered(serve, repo):
    api = task("api", "Write the API.\nKeep it small.", files=["api.py"], check="test -e api.py")
    first = plan(api, task("page", needs=["api"]), check="true", notes="Money is in cents.")
    asks = call("ask", question="Which port?", assumption="8000.")
    site = serve(repo, {None: [first, plan(task("a"), task("b")), "Done."], "a": [asks, "Done."]})
    page, questions = site.page, site.region("Approvals")
    site.deploy(review_plan=True)
    whole = (
        r"no answer in [45]:\d\d, the run pauses.*Money is in cents.*Checktrue.*Keep it small"
        r".*Filesapi.py.*test -e api.py.*page.*Afterapi"
    )
    expect(questions).to_contain_text(re.compile(whole, re.S))
    site.check_screen("plan")

    site.type("How should the plan change?", "Call them a and b.")
    page.reload()
    expect(site.button("Approve")).to_be_disabled()
    site.press("Revise")
    expect(questions.locator("li strong")).to_have_text(["a", "b"])
    assert "Call them a and b." in site.model.requests[-1].text
    site.press("Edit as YAML")
    text = page.get_by_label("How should the plan change?")
    site.type(text, text.input_value().partition("- id: b")[0])
    site.press("Revise")
    expect(questions.locator("li strong")).to_have_text(["a"])
    site.press("Approve")

    expect(questions).to_contain_text(re.compile("Which port.*8000."))
    site.check_screen("question")
    site.type("Your answer", "9000.")
    page.keyboard.press("Enter")
    site.expect_end("Succeeded")
    assert any("9000." in one.last for one in site.model.requests if one.task)


def test_silence_is_not_called_a_refusal(serve, repo):
    settings = "approval_timeout: 0.5\ntools: {bash: {approval: true}}\n"
    commit_files(repo, {"agentflow.yaml": settings})
    site = serve(repo, {None: ONE_TASK, "a": [call("bash", command="echo hello"), "Done."]})
    site.deploy(review_plan=True)
    site.expect_end("Interrupted")
    expect(site.result).to_contain_text(re.compile("Nobody answered.*Answer the plan above"))
    site.check_screen("plan-unanswered")
    site.press("Approve")
    expect(site.region("Approvals")).to_contain_text("Answered")
    site.press("Resume")
    expect(site.result).to_contain_text(re.compile("as nobody answered.*echo hello"))
    until(lambda: not site.run.live)
    expect(site.page.locator("main")).not_to_contain_text("Declined")


def test_tests_that_cannot_run_are_mended_from_the_page(serve, repo):
    commit_files(repo, {".gitignore": "ready.py\n"})
    site = serve(repo, {None: ONE_TASK, "a": writes("a")})
    site.deploy(setup="exit 3", check="python3 ready.py")
    site.expect_end("Failed")
    expect(site.result).to_contain_text("Fix the setup, and retry.")
    expect(site.result).not_to_contain_text("--")
    site.check_screen("setup-failed")
    site.press("Retry")
    site.type("Setup command", "touch ready.py")
    site.check_screen("retry-settings")
    site.submit("Retry")
    site.expect_end("Succeeded")
    expect(site.node("a", "merged")).to_be_visible()


def test_a_pull_request_is_opened_and_its_review_is_followed_up(serve, repo, monkeypatch):
    def supervisor(request):
        return plan(task("b", "Do b.\ncomment-1") if "Add b too." in request.text else task("a"))

    with hosted(GitHub, repo, monkeypatch) as forge:
        site = serve(repo, {None: [supervisor, "Done."], "a": writes("a"), "b": writes("b")})
        first = site.deploy()
        site.expect_end("Succeeded")
        site.press("Pull request")
        site.check_screen("pull-request")
        site.submit("Push")
        [pull] = forge.pulls
        link = site.page.get_by_role("link", name="pull request")
        expect(link).to_have_attribute("href", forge.address(pull))
        assert pull.draft and forge.tip(pull) == site.run.report()["tip"]

        forge.comment(pull, "maintainer", "Add b too.", "a.txt", (1, 1))
        site.press("Follow up")
        site.press(site.page.get_by_label("Answer the pull request's comments"), "Space")
        site.submit("Start run")
        expect(site.page.locator(".about")).to_contain_text(f"follows {first}")
        site.expect_end("Succeeded")
        site.press("Update pull request")
        site.submit("Push")
        assert forge.pulls == [pull] and (forge.clone(pull.branch) / "b.txt").exists()
