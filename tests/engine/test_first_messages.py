"""What a worker's first message holds, and what the supervisor's review."""

import pytest

from agentflow.core import events as ev
from tests.support.model_server import plan
from tests.support.repos import commit_files
from tests.support.runs import Cues, deploy, run_flow, task, write

LONG = "import os\n" + "".join(f"\n\ndef step_{n}():\n    return {n}\n" for n in range(900))


def first_message(repo, files, goal=None, **settings):
    script = {"a": [write("new.txt", "New.\n"), "Done."]}
    ran = run_flow(repo, [task("a", goal, files=[*files, "new.txt"])], script, **settings)
    assert not [one for one in ran.of_type(ev.ToolFinished) if one.failed]
    return ran.asked("a")[0].last


def test_a_worker_gets_its_short_files_whole_and_the_top_of_a_changelog(repo):
    changes = "".join(f"- Change {number}.\n" for number in range(100))
    commit_files(repo, {"a.py": "A = 1\n", "CHANGES.md": changes, "logo.png": b"\0", "d/e": ""})
    told = first_message(repo, ["a.py", "CHANGES.md", "logo.png", "d", "*.py"])
    assert told.startswith("Task a: ")
    assert '<file path="a.py">\nA = 1\n</file>' in told
    assert ("Change 59." in told, "Change 60." in told) == (True, False)
    assert told.count("<file ") == 2


def test_of_a_long_file_it_gets_the_definitions_that_its_goal_names(repo):
    commit_files(repo, {"long.py": LONG, "other.py": LONG.replace("step", "other")})
    told = first_message(repo, ["long.py", "other.py"], "Mend step_400.")
    assert ("import os" in told, "def step_400():\n    return 400" in told) == (True, True)
    assert ("step_401" in told, "step_899" in told) == (False, False)
    assert ("other_400" in told, "other_899" in told) == (False, True)


def test_a_method_that_is_named_with_its_class_is_shown_alone(repo):
    classes = "".join(f"class {n}:\n    def add(self):\n        return '{n}'\n" for n in "AB")
    commit_files(repo, {"long.py": LONG + classes})
    told = first_message(repo, ["long.py"], "Mend `B.add` and `long.step_400`.")
    assert ("return 'A'" in told, "return 'B'" in told, "return 400" in told) == (False, True, True)


def test_a_definition_comes_with_its_own_decorators(repo):
    mine = "@cases(\n    [1, 2],\n)\n@mine\ndef one():\n    pass\n"
    commit_files(repo, {"long.py": f"{LONG}{mine}@other\ndef two(): ...\n"})
    told = first_message(repo, ["long.py"], "Mend `one`.")
    assert (mine in told, "@other" in told, "step_899" in told) == (True, False, False)


def test_a_worker_is_not_told_of_another_tasks_line_in_the_changelog(repo):
    commit_files(repo, {"CHANGES.md": "# Changes\n", "a.py": "A = 1\n"})
    cues, files = Cues(), ["CHANGES.md", "a.py"]
    both = [write("CHANGES.md", "# Changes\n- A is 2.\n"), write("a.py", "A = 2\n")]
    script = {
        "a": [both, "Done."],
        "b": [cues.after(ev.TaskFinished, "a", write("b.py", "B = 1\n")), "Done."],
    }
    ran = run_flow(repo, [task("a"), task("b", files=files)], script, cues=cues)
    told = ran.asked("b")[-1].text
    assert ("+A = 2" in told, "+- A is 2." in told) == (True, False)


def test_the_files_stay_within_a_budget(repo):
    files = {f"{number}.txt": "word\n" * 1_800 for number in range(9)}
    commit_files(repo, files)
    assert 18_000 < len(first_message(repo, files)) < 25_000


def test_no_secret_is_shown_and_no_link_leads_out(repo, tmp_path):
    (tmp_path / "outside.txt").write_text("Private words.\n")
    (repo / "link.txt").symlink_to(tmp_path / "outside.txt")
    commit_files(repo, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (repo / ".env").write_text("DB_PASSWORD=made-up-Pass-4711\n")
    told = first_message(repo, [".env", "link.txt"])
    assert "DB_PASSWORD=" in told
    assert ("4711" in told, "Private" in told) == (False, False)


def test_a_role_that_may_not_read_gets_no_file(repo):
    commit_files(repo, {"a.py": "A = 1\n"})
    assert "A = 1" not in first_message(
        repo, ["a.py"], agents={"w": {"tools": ["write"]}}, agent="w"
    )


def test_the_outline_of_a_long_plan_is_cut_between_words(repo):
    tasks = [task(f"t{number}", "Describe " + "everything " * 40) for number in range(3)]
    ran = run_flow(repo, tasks, {one["id"]: ["Done."] for one in tasks})
    assert ran.requests[0].messages[0]["content"].count(" everything…\n") >= 2


def test_the_review_has_the_diff_and_what_the_user_sent(repo):
    cues = Cues()

    def work(request):
        cues.run.stored.send("a", "Call it LIMIT.")
        cues.wait(ev.NotePosted)
        files = {"a.py": "LIMIT = 3\n", "big.txt": "word\n" * 20_000, "z.py": "LAST = 1\n"}
        return [write(path, text) for path, text in files.items()]

    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": [work, "Done."]}, cues=cues)
    review = ran.asked(None)[-1].last
    for told in ("+LIMIT = 3\n", "+LAST = 1\n", "- To a: Call it LIMIT.", "characters left out"):
        assert told in review
    assert len(review) < 50_000


def test_a_long_diff_loses_its_tests_and_docs_before_its_code(repo):
    sizes = {"a.py": 4_000, "tests/data.txt": 9_000, "guide.md": 9_000}
    files = [write(path, "# no\n" * lines) for path, lines in sizes.items()]
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": [files, "Done."]})
    review = ran.asked(None)[-1].last
    assert ("+# no\n" * 4_000 in review, review.count("characters left out")) == (True, 2)


@pytest.mark.slow
def test_a_short_request_gets_a_short_map(repo):
    commit_files(repo, {f"shop/module_{number}.py": "" for number in range(900)})
    script = {None: ["<blocked>No.</blocked>"]}
    short, long = (deploy(repo, script, "Mend it. " * n).asked(None)[0].last for n in (1, 50))
    assert short.count("module_") < 120 < 500 < long.count("module_")
