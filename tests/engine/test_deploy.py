"""From a task to a branch: planning, scheduling, new tasks and the review."""

import json

import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import git, make_repo, write_files
from tests.support.runs import Cues, bash, deploy, run_scripted, task, write

ONE_FILE = [write("a.txt", "a\n"), "Wrote a."]


def test_tasks_become_one_commit_each_and_the_checkout_is_untouched(shop):
    write_files(shop, {"draft.txt": "mine\n"})
    before = git(shop, "rev-parse", "HEAD"), (shop / ".git/index").read_bytes()
    ran = deploy(
        shop,
        {
            None: [plan(task("a", "Add a.", files=["a.txt"]), task("b", needs=["a"])), "All done."],
            "a": ONE_FILE,
            "b": [bash("cp a.txt b.txt"), "Copied it."],
        },
    )
    assert (ran.status, ran.report["verified"], ran.report["answer"]) == (
        "succeeded",
        True,
        "All done.",
    )
    assert ran.statuses == {"a": "merged", "b": "merged"}
    assert ran.files() == ["a.txt", "b.txt", "pytest.ini", "shop.py", "test_shop.py"]
    first, _ = ran.commits()
    assert git(shop, "log", "-1", "--format=%B", first).startswith("Add a.\n\nAgentflow-Run: ")
    assert ran.report["usage"]["requests"] == 6
    assert "draft.txt" in ran.report["warnings"][0]
    assert (git(shop, "rev-parse", "HEAD"), (shop / ".git/index").read_bytes()) == before
    assert git(shop, "status", "--porcelain", "--ignored") == "?? draft.txt"
    assert len(git(shop, "worktree", "list").splitlines()) == 1


def test_a_task_starts_while_an_unrelated_one_still_runs(repo):
    cues = Cues()
    script = {
        None: [plan(task("slow"), task("a"), task("next", needs=["a"])), "Done."],
        "slow": [cues.after(ev.TaskFinished, "next", "At last.")],
        "a": ONE_FILE,
        "next": ["Nothing to do."],
    }
    ran = deploy(repo, script, cues=cues)
    assert [event.task for event in ran.of_type(ev.TaskFinished)] == ["a", "next", "slow"]


@pytest.mark.slow
def test_no_more_than_count_work_at_once(repo):
    names = [f"t{number}" for number in range(5)]
    script = {name: [write(name, name), "Done."] for name in names}
    ran = deploy(repo, {None: [plan(*map(task, names)), "Done."], **script}, count=2)
    running = most = 0
    for event in ran.of_type(ev.TaskStarted | ev.TaskFinished):
        running += 1 if isinstance(event, ev.TaskStarted) else -1
        most = max(most, running)
    assert (ran.status, most) == ("succeeded", 2)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("tasks", "reason"),
    [
        ([task("a", needs=["b"]), task("b", needs=["a"])], "cycle"),
        ([task("a", needs=["ghost"])], "'ghost'"),
        ([task("../a")], "not safe"),
        ([task("a"), task("A")], "Two tasks"),
        ([], "no tasks"),
        ([task(f"t{number}") for number in range(51)], "at most 50"),
    ],
)
def test_a_faulty_plan_goes_back_with_the_reason(repo, tasks, reason):
    ran = deploy(repo, {None: [plan(*tasks), plan(task("a")), "Done."], "a": ONE_FILE})
    assert reason in ran.asked(None)[1].last
    assert ran.statuses == {"a": "merged"}


def test_tasks_may_list_the_same_files(repo):
    both = plan(task("a", files=["a.txt"]), task("b", files=["a.txt"]))
    ran = deploy(repo, {None: [both, "Done."], "a": ONE_FILE, "b": ONE_FILE})
    assert ran.statuses == {"a": "merged", "b": "merged"}


def test_a_json_array_of_goals_is_a_plan(repo):
    ran = deploy(repo, {None: ['```json\n["Add a."]\n```', "Done."], "task-1": ONE_FILE})
    assert ran.statuses == {"task-1": "merged"}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "reply",
    ["I have fixed everything.", plan(), call("submit_plan", goal="Do it."), write("a.txt", "a")],
    ids=["talk", "no tasks", "bad arguments", "a worker's tool"],
)
def test_after_two_refused_plans_the_request_is_one_task(repo, reply):
    ran = deploy(repo, {None: [reply], "request": ONE_FILE}, "Add a file.")
    assert (ran.status, ran.statuses) == ("succeeded", {"request": "merged"})
    assert ran.asked("request")[0].last.startswith("Task request: Add a file.")
    assert len(ran.asked(None)) == 2
    assert ran.report["answer"] == ONE_FILE[-1]


@pytest.mark.parametrize(
    ("goal", "code"), [("Mend README.md.", "nothing_changed"), ("What is in README.md?", None)]
)
def test_a_request_with_no_plan_gets_its_files_and_must_change_one_or_ask(repo, goal, code):
    ran = deploy(repo, {None: ["Hello."], "request": ["It has a title."]}, goal)
    assert '<file path="README.md">' in ran.asked("request")[0].last
    assert (ran.status, ran.report["code"]) == ("failed" if code else "succeeded", code)


def test_the_supervisor_may_refuse_the_task(repo):
    ran = deploy(repo, {None: ["<blocked>There is no payment code here.</blocked>"]})
    assert (ran.status, ran.report["answer"]) == ("failed", "There is no payment code here.")


@pytest.mark.slow
def test_an_audit_ends_in_the_answer_and_no_change(shop):
    finding = "total() accepts negative prices. " * 200
    ran = deploy(shop, {None: [plan(task("audit")), "One finding."], "audit": [finding]})
    assert (ran.status, ran.report["verified"]) == ("succeeded", None)
    assert (ran.statuses, ran.commits()) == ({"audit": "answered"}, [])
    assert finding.strip() in ran.asked(None)[-1].last


def test_a_task_that_listed_files_and_changed_nothing_has_failed(repo):
    tasks = plan(task("a", files=["a.txt"]), task("b", needs=["a"]))
    ran = deploy(repo, {None: [tasks, "All is well!"], "a": ["I wrote it."]})
    assert (ran.status, ran.statuses) == ("failed", {"a": "failed", "b": "skipped"})
    assert ran.tasks["a"]["code"] == "nothing_changed"


@pytest.mark.slow
def test_the_review_retries_a_failed_task_and_what_was_skipped_follows(repo):
    def worker(request):
        if "Try harder" not in request.text:
            return [write("half.txt", "half"), "<blocked>No idea.</blocked>"][request.turn]
        return ONE_FILE[request.turn]

    first = plan(task("a"), task("b", needs=["a"]))
    script = {None: [first, plan(task("a", "Try harder.")), "Done."], "a": [worker], "b": ["Fine."]}
    ran = deploy(repo, script)
    assert (ran.status, ran.statuses) == ("succeeded", {"a": "merged", "b": "answered"})
    assert "Blocked: No idea." in ran.asked(None)[1].last
    assert ran.show("half.txt", f"{ran.report['branch']}-a") == "half"
    assert "half.txt" not in ran.files()


def test_reviews_are_bounded(repo):
    def supervisor(request):
        refused = "No more tasks can be added" in request.last
        return "Enough." if refused else plan(task(f"t{request.turn}"))

    ran = deploy(repo, lambda request: "Done." if request.task else supervisor(request))
    assert (len(ran.tasks), ran.report["answer"]) == (4, "Enough.")


@pytest.mark.slow
def test_new_tasks_run_after_their_parent(repo):
    spawned = json.dumps(["Add b.", {"id": "a", "goal": "Add c.", "files": ["c.txt"]}])
    script = {
        None: [plan(task("a")), "Done."],
        "a": [write("a.txt", "a"), f"Wrote a. <new_tasks>{spawned}</new_tasks>"],
        "a-1": [bash("cp a.txt b.txt"), "Done."],
        "a-2": [bash("cp a.txt c.txt"), "Done."],
    }
    ran = deploy(repo, script)
    assert ran.statuses == {"a": "merged", "a-1": "merged", "a-2": "merged"}
    assert (ran.tasks["a"]["summary"], ran.tasks["a-2"]["needs"]) == ("Wrote a.", ["a"])


@pytest.mark.slow_after_first
@pytest.mark.parametrize("marker", ["[oops", '{"a": 1}', '[{"goal": "x", "needs": ["ghost"]}]'])
def test_new_tasks_that_cannot_be_run_go_back(repo, marker):
    replies = [f"<new_tasks>{marker}</new_tasks>", '<new_tasks>["Go on."]</new_tasks>']
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": replies, "a-1": ["Done."]})
    assert ran.statuses == {"a": "answered", "a-1": "answered"}


@pytest.mark.parametrize(
    ("fan", "most", "made", "limit"), [(1, 50, 4, "3 deep"), (3, 6, 6, "is 6")]
)
def test_endless_spawning_ends_and_is_reported(repo, fan, most, made, limit):
    more = f"<new_tasks>{json.dumps([f'More, part {n}.' for n in range(fan)])}</new_tasks>"
    supervisor = by_task({None: [plan(task("a")), "Done."]})
    ran = deploy(repo, lambda ask: more if ask.task else supervisor(ask), max_tasks=most)
    assert len(ran.tasks) == made
    assert limit in ran.report["warnings"][0]


@pytest.mark.slow
def test_the_supervisor_reads_the_commit_and_later_the_result(shop):
    write_files(shop, {"shop.py": "uncommitted"})
    replies = [call("read", path="shop.py"), plan(task("a")), call("read", path="a.txt"), "Done."]
    ran = deploy(shop, {None: replies, "a": [write("a.txt", "merged text"), "Done."]})
    first, second, _, last = ran.asked(None)
    assert first.tools == ["read", "grep", "ask", "submit_plan"]
    assert "total" in first.last  # The map.
    assert "return sum(prices)" in second.last
    assert "merged text" in last.last


@pytest.mark.slow
def test_in_an_empty_repository_the_check_is_found_on_the_candidate(tmp_path):
    repo = make_repo(tmp_path / "empty")
    red, green = "def test_it():\n    assert 0\n", "def test_it():\n    assert 1\n"
    worker = [write("test_it.py", red), "Done.", write("test_it.py", green), "Mended."]
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": worker})
    assert (ran.status, ran.report["verified"]) == ("succeeded", True)
    assert "pytest" in ran.report["check"]["command"]
    assert ran.show("test_it.py") == green.strip()


@pytest.mark.slow
def test_the_supervisors_check_must_end_green(repo):
    ran = deploy(repo, {None: [plan(task("a"), check="test -f b.txt"), "Done."], "a": ONE_FILE})
    assert ran.report["check"] == {"command": "test -f b.txt", "source": "the supervisor"}
    assert (ran.status, ran.report["verified"]) == ("failed", False)


def test_a_dry_run_leaves_nothing(repo):
    with ModelServer(by_task({None: [plan(task("a"), notes="Be brief.")]})) as server:
        project = Project(repo, model="openai:scripted", base_url=server.url)
        made = project.plan("Add a.")
    assert ([one.id for one in made.tasks], made.notes) == (["a"], "Be brief.")
    assert (project.runs.all(), git(repo, "branch", "--list", "agentflow*")) == ([], "")


@pytest.mark.slow
def test_a_follow_up_starts_from_the_branch_and_knows_the_conversation(repo):
    first = deploy(repo, {None: [plan(task("a")), "Added a list."], "a": ONE_FILE}, "Add a list.")
    script = {None: [plan(task("b")), "Paged."], "b": [bash("cp a.txt b.txt"), "Done."]}
    second = run_scripted(repo, script, lambda project: project.deploy("Now page it.", follows=""))
    assert second.report["base"] == first.report["tip"]
    assert second.show("b.txt") == "a"
    for told in ("Add a list.", "Added a list.", "Wrote a."):
        assert told in second.asked(None)[0].last


@pytest.mark.parametrize(
    ("goal", "settings", "code", "naming"),
    [
        (" \n", {}, "empty_task", None),
        ("x" * 100_001, {}, "task_too_long", "100,000"),
        ("Go.", {"agents": {"a": {"tools": ["raed"]}}}, "unknown_tool", "'raed'.*'read'"),
        ("Go.", {"tools": {"bsh": {"approval": True}}}, "unknown_tool", "'bsh'.*'bash'"),
    ],
    ids=["empty", "long", "role's tool", "approval's tool"],
)
def test_bad_input_leaves_nothing_behind(repo, tmp_path, goal, settings, code, naming):
    with refusal(code, naming):
        deploy(repo, {}, goal, **settings)
    assert not (tmp_path / "state" / "projects").exists()
