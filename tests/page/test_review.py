"""Reading a change, commenting on it, and what the page says when its branch changes."""

import re

import pytest
from playwright.sync_api import expect

from tests.page.dashboard import Dashboard
from tests.support.cli import agentflow
from tests.support.model_server import call, plan, stalled
from tests.support.repos import QUICK_PYTEST, commit_files, git, make_repo
from tests.support.runs import bash, edit, task, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_size")]

SHOP = {
    "shop.py": "def total(prices):\n    return sum(prices) + 1\n",
    "test_shop.py": "from shop import total\n\n\ndef test_one():\n    assert total([1]) == 2\n",
    "README.md": "# Shop\n\nIt adds a fee.\n",
    **QUICK_PYTEST,
}
EMPTY = "from shop import total\n\n\ndef test_empty():\n    assert total([]) == 0\n"
LARGE = """
for name in a b c; do seq -f "$name line %g of a long generated file" 30000 > $name.txt; done
head -c 3000 /dev/zero > d.bin
git mv README.md 'é "quoted".md' || mv README.md 'é "quoted".md'
echo last > z.txt
"""


def file_names(site):
    return site.page.get_by_role("navigation", name="Changed files").locator(
        "button > :first-child"
    )


def comment(site: Dashboard, place, text):
    site.press(f"Comment on {place}")
    site.page.keyboard.insert_text(text)


def test_comments_on_lines_go_to_their_workers_as_one_correction(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", SHOP)
    fee = [
        call("ask", question="Is an empty basket free?", assumption="It is free."),
        [edit("shop.py", " + 1", ""), edit("test_shop.py", "2", "1"), write("test_new.py", EMPTY)],
        "Mended.<tests_changed>It expected the fee.</tests_changed>",
        edit("shop.py", "sum(prices)", "round(sum(prices), 2)"),
        "Rounded.<tests_changed>It expected the fee.</tests_changed>",
    ]
    docs = [write("README.md", "# Shop\n"), "Cut.", write("README.md", "# Shop\n\nNo fee.\n"), "."]
    site = serve(shop, {None: [plan(task("fee"), task("docs")), "Done."], "fee": fee, "docs": docs})
    page = site.page
    run = site.deploy("Remove the fee.", ask=False)
    site.expect_end("Succeeded")
    site.check_screen("succeeded")

    site.press("Review")
    expect(file_names(site)).to_have_text(["README.md", "shop.py", "test_new.py", "test_shop.py"])
    expect(site.panel.get_by_role("heading").first).to_have_text("4 files changed+7\N{MINUS SIGN}4")
    evidence = "2 passed.*test_new.py::test_empty.*test_one.*It expected the fee.*It is free."
    expect(site.region("Evidence")).to_contain_text(re.compile(evidence))
    expect(site.button("Send comments")).to_be_disabled()
    comment(site, "removed line 3 of README.md", "Say that there is none.")
    comment(site, "line 1 of shop.py", "Never mind.")
    site.press(page.locator("tr.comment").nth(1).get_by_role("button"))
    comment(site, "line 2 of shop.py", "Round it,\nto cents.")
    site.check_screen("review")

    site.go_to("New run")
    site.open(run)
    site.press("Review")
    expect(page.get_by_label("Your comment on line 2 of shop.py")).to_have_value(
        "Round it,\nto cents."
    )
    site.press("Send comments")
    expect(site.dialog.get_by_role("listitem")).to_have_count(2)
    expect(site.dialog.get_by_role("list")).to_be_focused()
    site.check_screen("send-comments")
    site.submit("Send")

    expect(site.panel.locator("tr.added", has_text="round(sum")).to_have_count(1)
    expect(site.panel).to_contain_text("No fee.")
    expect(page.locator("tr.comment")).to_have_count(0)
    site.expect_end("Succeeded")
    told = {one.task: one.text for one in site.model.requests if one.task}
    assert (
        "shop.py, line 2:\n>     return sum(prices)\nComment: Round it,\nto cents." in told["fee"]
    )
    assert "> It adds a fee.\nComment: Say that there is none." in told["docs"]
    assert "Say that" not in told["fee"] and "Never mind" not in told["fee"]

    site.press("Apply")
    expect(site.dialog).to_contain_text("4 files changed")
    site.check_screen("apply")
    site.submit("Apply")
    assert "round(" in (shop / "shop.py").read_text()
    expect(page.locator(".run-top")).to_contain_text("Applied")
    expect(site.button("Apply")).to_have_count(0)
    expect(site.panel).to_contain_text(re.compile("4 files changed.*Your branch already has it"))


def test_a_change_of_any_size_has_true_counts_and_keeps_its_name_in_view(serve, repo):
    site = serve(repo, {None: [plan(task("a")), "Done."], "a": [bash(LARGE), "Done."]})
    run = site.deploy()
    site.expect_end("Succeeded")
    assert site.server.get(f"/runs/{run}/diff")["truncated"]

    site.press("Review")
    names = ["a.txt", "b.txt", "c.txt", "d.bin", "z.txt", 'é "quoted".md']
    expect(file_names(site)).to_have_text(names)
    expect(site.panel.get_by_role("heading").first).to_have_text(
        "6 files changed+90,001\N{MINUS SIGN}0"
    )
    expect(site.panel).to_contain_text(re.compile("binary.*last.*renamed from README.md"))
    site.press(site.page.get_by_role("button", name=re.compile("^c.txt")))
    site.press("Show more (29,001 lines left)")
    expect(site.button("Comment on line 1000 of c.txt")).to_be_focused()
    site.page.keyboard.press("End")
    expect(site.panel.get_by_text("c line 1999 of")).to_be_in_viewport()
    expect(site.panel.locator("summary", has_text="c.txt")).to_be_in_viewport(ratio=0.9)
    site.check_screen("review-large")


def test_a_follow_up_keeps_the_settings_and_its_diff_is_what_apply_merges(serve, repo):
    prices = "models: {other: {input_price: 1, output_price: 1}}\n"
    commit_files(repo, {"agentflow.yaml": prices + "max_tokens: 900000\ncheck: echo old\n"})

    def supervisor(request):
        return plan(task("b" if "Now b." in request.text else "a"))

    replies = {name: [[write(f"{name}{n}.txt", "x\n") for n in (1, 2)], "Done."] for name in "ab"}
    site = serve(repo, {None: [supervisor, "Done."], **replies})
    page = site.page
    first = site.deploy(model="openai:other", max_cost=3, review_plan=True)
    site.press("Approve")
    site.expect_end("Succeeded")

    (repo / "agentflow.yaml").write_text(prices + "check: echo new\n")
    site.press("Follow up")
    site.type(site.dialog.get_by_label("What next?"), "Now b.")
    page.keyboard.press("Escape")
    site.press("Follow up")
    expect(page.get_by_label("What next?")).to_have_value("Now b.")
    expect(page.get_by_label("Model")).to_have_value("openai:other")
    expect(page.get_by_label("Cost limit")).to_have_value("3")
    expect(page.get_by_label("Token limit")).to_have_value("")
    expect(page.get_by_label("Approve the plan first")).to_be_checked()
    site.check_screen("follow-up")
    site.submit("Start run")

    about = f"openai:otherplans wait for approvalfollows {first}"
    expect(page.locator(".about")).to_contain_text(about)
    expect(page.locator(".counters")).to_contain_text("of $3")
    site.press("Approve")
    site.expect_end("Succeeded")
    assert {one.body["model"] for one in site.model.requests} == {"other"}
    expect(site.result).to_contain_text("echo new")

    site.press("Review")
    expect(file_names(site)).to_have_count(4)
    shown, before = file_names(site).all_inner_texts(), git(repo, "rev-parse", "HEAD")
    site.press("Apply")
    expect(site.dialog).to_contain_text("4 files changed")
    site.submit("Apply")
    assert git(repo, "diff", "--name-only", before, "HEAD").split() == shown


def test_a_commit_on_the_branch_and_a_purge_show_without_a_reload(serve, tmp_path):
    shop = make_repo(tmp_path / "shop", SHOP)
    worker = [edit("shop.py", "sum(prices) + 1", "1 + sum(prices)"), "Done."]
    site = serve(shop, {None: [plan(task("a")), "Done."], "a": worker})
    run = site.deploy()
    site.expect_end("Succeeded")
    listed = site.page.locator(".run-link small")
    site.press("Review")
    expect(site.region("Evidence")).to_contain_text("1 passed")

    git(shop, "switch", "-q", f"agentflow/{run}")
    commit_files(shop, {"mine.txt": "mine\n"})
    git(shop, "switch", "-q", "main")
    expect(site.result).to_contain_text(re.compile("^Not verified.*has changed since"))
    expect(file_names(site)).to_have_text(["mine.txt", "shop.py"])
    expect(site.region("Evidence")).not_to_contain_text("passed")
    expect(site.node("Branch")).to_contain_text("Changed since the run")
    expect(listed).to_contain_text("Not verified")

    assert agentflow(shop, "clean", run, "--purge").returncode == 0
    expect(site.result).to_contain_text("is gone")
    expect(site.panel).to_contain_text("is gone")
    expect(listed).to_contain_text("Branch gone")
    expect(site.page.locator(".run-top button")).to_have_text(["Embed"])
    site.check_screen("purged")
    site.press(site.node("a"))
    site.press(site.tab("Diff"))
    expect(site.region("Details").get_by_role("heading").first).to_have_text("a")
    expect(site.panel).to_contain_text("is gone")


def test_an_interrupted_run_is_marked_applied_and_then_purged(serve, repo):
    tasks = plan(task("a"), task("b", needs=["a"]))
    site = serve(repo, {None: [tasks], "a": [write("a.txt", "a\n"), "Done."], "b": [stalled()]})
    run, listed = site.deploy(), site.page.locator(".run-link small")
    expect(site.node("a", "merged")).to_be_visible()
    site.press(site.node("b", "running"))
    site.type("Message to this worker", "Use tabs.")
    site.press("Cancel")
    expect(site.region("Not sent")).to_contain_text("Use tabs.")
    site.check_screen("not-sent")
    site.press("Discard this text")
    expect(site.region("Not sent")).to_be_empty()

    site.press("Apply what merged")
    site.submit("Apply")
    expect(listed).to_contain_text("Part applied")
    expect(site.button("Apply what merged")).to_have_count(0)
    site.press("Review")
    expect(file_names(site)).to_have_text(["a.txt"])

    assert agentflow(repo, "clean", run, "--purge").returncode == 0
    expect(site.result).to_contain_text(re.compile("is gone.*Resume does it again"))
    expect(site.page.locator(".run-top button")).to_have_text(["Embed", "Resume"])


def test_a_failed_correction_shows_and_a_comment_written_meanwhile_stays(serve, repo):
    worker = [write("a.txt", "one\ntwo\n"), "Done.", write("fix.txt", "half\n")]
    script = {None: [plan(task("a")), "Done."], "a": [*worker, "<blocked>No.</blocked>"]}
    site = serve(repo, script)
    page, held = site.page, []
    site.deploy()
    site.expect_end("Succeeded")
    page.route("**/files?*", lambda route: route.abort())
    site.press("Review")
    expect(site.panel).to_contain_text("The server does not answer.")
    page.unroute("**/files?*")

    comment(site, "line 1 of a.txt", "First.")
    page.route("**/correct", lambda route: held.append(route))
    site.press("Send comments")
    site.press("Send")
    page.keyboard.press("Escape")
    comment(site, "line 2 of a.txt", "Second.")
    held[0].continue_()
    site.expect_end("Failed")
    expect(page.locator("tr.comment textarea")).to_have_count(1)
    expect(page.locator("tr.comment textarea")).to_have_value("Second.")
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    expect(site.button("Rebase")).to_have_count(0)
    site.press("Diff of a")
    expect(file_names(site)).to_have_text(["a.txt", "fix.txt"])
    expect(site.panel).to_contain_text("not in the result")
