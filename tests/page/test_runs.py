"""Starting, watching and driving runs from the page."""

import re

import pytest
from playwright.sync_api import expect

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.cli.journals import begin
from tests.engine.test_setup_conversation import FINDS, GENERATE
from tests.engine.test_setup_conversation import SHOP as NEEDS_SETUP
from tests.page.dashboard import Dashboard, Held
from tests.support.cli import agentflow, start
from tests.support.model_server import ModelServer, by_task, call, plan, say, stalled
from tests.support.ports import reserved_port
from tests.support.repos import QUICK_PYTEST, commit_files, git, make_repo
from tests.support.runs import edit, task, write
from tests.support.server import serving
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SHOP = {
    "shop.py": "def total(prices):\n    return sum(prices)\n",
    "test_shop.py": "from shop import total\n\n\ndef test_total():\n    assert total([1]) == 1\n",
    **QUICK_PYTEST,
}
ROUND = edit("shop.py", "sum(prices)", "round(sum(prices), 2)")
ONE_TASK = [plan(task("a")), "Done."]


def read(number):
    return call("read", path="README.md", limit=number)


def test_a_run_from_its_start_through_an_approval_and_a_reload_to_apply(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", SHOP)
    held = Held(["Now I round it.", ROUND])
    worker = [["First I look.", call("read", path="shop.py")], held, "Rounded."]
    answer = "Totals are **rounded**."
    site = serve(shop, {None: [plan(task("cents")), answer], "cents": worker})
    page = site.page

    page.get_by_label("Approve the plan first").check()
    site.start("Round the total.")
    site.expect_state("Needs you")
    expect(page).to_have_title(re.compile("^Needs you: Round the total"))
    expect(site.region("Approvals")).to_contain_text("cents")
    assert not held.asked.is_set()
    site.button("Approve").click()

    held.wait()
    site.node("cents", "running").click()
    expect(page.locator('.wires [data-flow="live"].feed')).to_have_count(1)
    assert not page.evaluate("document.getAnimations().length")
    page.emulate_media(reduced_motion="no-preference")
    assert page.evaluate("document.getAnimations().length")
    page.emulate_media(reduced_motion="reduce")
    page.reload()
    expect(site.panel).to_contain_text("First I look.")
    assert site.server.token not in page.url
    held.release()

    site.expect_end("Succeeded")
    site.expect_every_event()
    expect(site.panel.locator(".reply")).to_have_text(
        ["First I look.", "Now I round it.", "Rounded."]
    )
    expect(site.panel.locator(".step strong")).to_have_text(["read", "edit", "merge"])
    site.show("Checks")
    site.panel.locator("summary").click()
    expect(site.panel).to_contain_text("1 passed")
    expect(site.result).to_contain_text(re.compile("^Verified.*pytest"))
    expect(site.node("cents", "merged").locator(".chip")).to_have_text(["read", "edit"])

    site.node("Branch").click()
    expect(site.panel.locator("tr.removed")).to_contain_text("return sum(prices)")
    expect(site.panel.locator("tr.added")).to_contain_text("return round(sum(prices), 2)")
    expect(site.panel.locator("tr.added .syntax-keyword")).to_have_text("return")
    site.show("Answer")
    expect(site.panel.locator("strong")).to_have_text("rounded")

    site.button("Apply").click()
    site.confirm("Apply")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert "round(" in (shop / "shop.py").read_text()


def test_a_changed_branch_is_not_verified_and_apply_checks_it(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", SHOP)
    site = serve(shop, {None: ONE_TASK, "a": [ROUND, "Done."]})
    site.start()
    site.expect_end("Succeeded")
    git(shop, "switch", "-q", site.run.report()["branch"])
    commit_files(shop, {"shop.py": "broken\n"})
    git(shop, "switch", "-q", "main")

    site.page.reload()
    expect(site.result).to_contain_text(re.compile("^Not verified.*has changed since"))
    site.button("Apply").click()
    site.confirm("Apply")
    expect(site.page.get_by_role("dialog")).to_contain_text("worse than main")
    site.page.get_by_label("Run the check first").uncheck()
    site.confirm("Apply")
    until(lambda: "broken" in git(shop, "show", "main:shop.py"))


def test_steering_reaches_the_worker_and_a_follow_up_builds_on_the_result(serve, repo):
    held = Held(write("a.txt", "a\n"))

    def supervisor(request):
        return plan(task("b" if "Now b." in request.text else "a"))

    replies = {"a": [held, "Done."], "b": [write("b.txt", "b\n"), "Done."]}
    site = serve(repo, {None: [supervisor, "Done."], **replies})
    site.start()
    held.wait()
    site.node("a", "running").click()
    site.page.get_by_label("Message to this worker").fill("Use tabs.")
    site.page.keyboard.press("Enter")
    expect(site.panel.locator(".from-user")).to_contain_text("Use tabs.")
    held.release()
    site.expect_end("Succeeded")
    assert any("The user says: Use tabs." in request.text for request in site.model.requests)
    expect(site.result).to_contain_text("Not verifiedNo tests ran")

    first = site.run.id
    site.button("Follow up").click()
    site.page.get_by_label("What next?").fill("Now b.")
    site.confirm("Start run")
    expect(site.page.locator(".about")).to_contain_text(f"follows {first}")
    expect(site.node("b", "merged")).to_be_visible()
    site.expect_end("Succeeded")
    site.button("Apply").click()
    expect(site.page.get_by_role("dialog")).to_contain_text("not verified")
    site.confirm("Apply")
    until(lambda: (repo / "a.txt").exists() and (repo / "b.txt").exists())


def test_a_streamed_reply_shows_and_a_cancelled_run_resumes(serve, repo):
    replies = iter([stalled("Half a thought "), say("A whole thought.")])
    site = serve(repo, {None: ONE_TASK, "a": [lambda _: next(replies)]})
    site.start()
    site.node("a", "running").click()
    expect(site.panel.locator(".streaming")).to_contain_text("Half a")
    site.button("Cancel").click()
    site.expect_end("Interrupted")
    expect(site.node("a", "interrupted")).to_be_visible()
    site.button("Resume").click()
    site.expect_end("Succeeded")
    expect(site.panel).to_contain_text("A whole thought.")
    expect(site.result).to_contain_text("No file was changed.")
    expect(site.button("Apply")).to_have_count(0)
    site.expect_every_event()


def test_the_question_of_an_interrupted_run_shows_and_its_answer_counts(serve, repo):
    site = serve(repo, {None: ONE_TASK, "a": [write("a.txt", "a\n"), "Done."]})
    questions = site.region("Approvals")
    site.page.get_by_label("Approve the plan first").check()
    site.start()
    site.expect_state("Needs you")
    site.button("Cancel").click()
    site.expect_end("Interrupted")
    site.page.reload()
    expect(questions).to_contain_text("A plan of 1 task")

    site.button("Approve").click()
    expect(questions).to_contain_text("Answered")
    site.page.reload()
    expect(questions).to_contain_text("Answered")
    expect(site.button("Approve")).to_have_count(0)

    site.button("Resume").click()
    site.expect_end("Succeeded")
    expect(site.node("a", "merged")).to_be_visible()
    expect(questions).to_be_empty()


def test_an_answer_in_words_is_queued_and_shows_in_the_conversation(serve, repo):
    journal = begin(repo)
    journal.emit(ev.ApprovalAsked(approval="1", subject="Run this plan"))
    journal.emit(ev.ApprovalAnswered(approval="1", granted=False, text="Split the api."))
    journal.emit(ev.ApprovalAsked(approval="2", subject="Run the revised plan"))
    site = serve(repo)
    expect(site.panel).to_contain_text(re.compile("You answered.*Split the api."))
    expect(site.result).not_to_contain_text("Declined")

    site.page.get_by_label("Your answer").fill("Add tests.")
    expect(site.button("Approve")).to_be_disabled()
    site.page.keyboard.press("Enter")

    expect(site.region("Approvals")).to_contain_text("Answered")
    assert journal.run.commands.waiting() == [Answer(text="Add tests.", approval="2")]


def test_an_agents_question_shows_what_it_would_assume(serve, repo):
    journal = begin(repo)
    journal.emit(ev.AssumptionMade(question="Tabs?", assumption="Spaces."))
    journal.emit(ev.ApprovalAsked(approval="1", subject="Which KB?", assumption="1,000 bytes."))
    site = serve(repo)
    expect(site.result).to_contain_text(re.compile("nobody answered.*Spaces."))
    expect(site.region("Approvals")).to_contain_text(re.compile("Which KB.*1,000 bytes."))

    site.button("Assume that").click()

    expect(site.region("Approvals")).to_contain_text("Answered")
    assert journal.run.commands.waiting() == [Answer(granted=True, approval="1")]


def test_a_run_from_a_terminal_that_is_killed_and_resumed_there(serve, repo):
    held = Held("Done.")
    site = serve(repo, {None: ONE_TASK, "a": [held]})
    with start(repo, "deploy", "-t", "Think hard.", env=site.model.env) as process:
        try:
            site.page.get_by_role("link", name="Think hard.").click()
            expect(site.node("a", "running")).to_be_visible()
        finally:
            process.kill()
    site.expect_end("Interrupted")
    held.release()
    assert agentflow(repo, "resume", env=site.model.env).returncode == 0
    site.expect_end("Succeeded")
    site.expect_every_event()


def test_the_page_goes_on_after_the_server_restarts(page, repo):
    held = Held(read(2))
    with ModelServer(by_task({None: ONE_TASK, "a": [read(1), held, "Done."]})) as model:
        env = {**model.env, "AGENTFLOW_SERVER_TOKEN": "the-same-token-both-times"}
        port = reserved_port()
        with serving(repo, env, "--port", port) as first:
            site = Dashboard(page, first)
            site.open(first.post("/runs", {"task": "Read."})["run"])
            held.wait()
            site.node("a", "running").click()
            first.process.kill()
            site.expect_state("RunningReconnecting…")
            held.release()
            until(lambda: not site.run.live)
            with serving(repo, env, "--port", port):
                site.expect_state("Succeeded")
                site.expect_every_event()
                expect(site.panel.locator(".step")).to_have_count(2)


def test_a_failed_run_names_its_causes_and_the_tests_that_cannot_be_trusted(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", {**SHOP, "test_old.py": "def test_old():\n    assert 0\n"})
    commit_files(shop, {"agentflow.yaml": "tools: {bash: {approval: true}}\n"})
    tasks = plan(task("good"), task("bad"), task("later", needs=["bad"]))
    bad = [call("bash", command="rm -r data"), "<blocked>I may not remove it.</blocked>"]
    site = serve(shop, {None: [tasks, "It is half done."], "good": [ROUND, "Done."], "bad": bad})
    site.start()
    expect(site.node("bad", "waiting")).to_be_visible()
    expect(site.region("Approvals")).to_contain_text("rm -r data")
    site.button("Decline").click()
    site.expect_end("Failed")
    for named in ("Failing before this run (1 test)", "test_old", "I may not remove it.", "rm -r"):
        expect(site.result).to_contain_text(named)
    for name, state in {"good": "merged", "bad": "failed", "later": "skipped"}.items():
        expect(site.node(name, state)).to_be_visible()
    expect(site.button("Apply")).to_have_count(0)


def test_by_keyboard_alone(serve, repo):
    held = Held(write("a.txt", "a\n"))
    site = serve(repo, {None: [plan(task("a"), task("b")), "Done."], "a": [held, "."], "b": ["."]})
    page, press = site.page, site.page.keyboard.press

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    expect(page.get_by_role("textbox", name="Task")).to_be_focused()
    page.keyboard.type("Write a.")
    tab_to(page.get_by_label("Approve the plan first"))
    press("Space")
    press("Control+Enter")
    tab_to(site.button("Approve"))
    press("Enter")
    expect(site.node("a", "running")).to_be_visible()
    tab_to(site.node("Supervisor"))
    press("ArrowRight")
    press("Enter")
    held.release()
    site.expect_end("Succeeded")
    expect(site.node("a")).to_be_focused()
    tab_to(page.get_by_role("tab", name="Conversation"))
    press("ArrowRight")
    expect(site.panel).to_contain_text("a.txtnew file")
    tab_to(site.button("Apply"))
    press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    press("Escape")
    expect(site.button("Apply")).to_be_focused()
    assert not (repo / "a.txt").exists()


def test_what_the_setup_agent_found_is_shown(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", NEEDS_SETUP)
    site = serve(shop, {None: ONE_TASK, "a": [write("a.txt", "a"), "Done."], "setup": FINDS})
    site.start("Add a.")
    site.expect_end("Succeeded")
    site.node("Supervisor").click()
    expect(site.panel).to_contain_text("A module has to be generated first.")
    expect(site.panel).to_contain_text(GENERATE)
