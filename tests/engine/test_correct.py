"""Comments on lines go to the workers that wrote them."""

import pytest

from agentflow.core.commands import Correct, LineComment
from tests.support.errors import refusal
from tests.support.model_server import plan
from tests.support.repos import commit_files
from tests.support.runs import bash, deploy, edit, run_flow, run_scripted, task, write

SCRIPT = {
    None: [plan(task("a"), task("b", needs=["a"]), task("c", needs=["b"]), task("bad")), "Done."],
    "a": [write("f", "one\n\n\n\ntwo\n"), "Done.", bash("sed -i s/one/uno/ f"), "Corrected."],
    "b": [bash("sed -i s/two/three/ f"), "Done.", "It is right."],
    "c": [write("c", "c\n"), "Done.", "It is not mine, and is right."],
    "bad": ["<blocked>No.</blocked>"],
}


def correct(repo, *comments, script=SCRIPT):
    return run_scripted(repo, script, lambda project: project.start(Correct(None, comments)))


@pytest.mark.slow
def test_each_comment_goes_to_one_worker_and_a_failed_task_is_left_alone(repo):
    deploy(repo, SCRIPT)

    ran = correct(
        repo,
        LineComment("f", 1, "one", "In Spanish."),
        LineComment("f", 5, "three", "Why three?"),
        LineComment("f", 5, "two", "Keep two.", side="old"),
        LineComment("README.md", 1, "Nobody's.", "Check this."),
    )

    said = ("In Spanish.", "Why three?", "Keep two.", "Check this.")
    told = {name: [text in ran.asked(name)[0].last for text in said] for name in "abc"}
    assert told == {
        "a": [True, False, False, False],
        "b": [False, True, True, False],
        "c": [False, False, False, True],
    }
    assert (ran.show("f"), ran.asked("bad"), ran.asked(None)) == ("uno\n\n\n\nthree", [], [])


@pytest.mark.slow
def test_a_comment_on_a_failed_tasks_diff_is_its_hint(repo):
    deploy(repo, SCRIPT)
    ran = correct(repo, LineComment("x", 1, "x", "Try harder.", task="bad"))
    assert {request.task for request in ran.requests} == {"bad"}
    assert "Try harder." in ran.asked("bad")[0].last


@pytest.mark.slow
def test_an_empty_comment_and_an_unknown_task_are_refused(repo):
    deploy(repo, {None: [plan(task("bad")), "It has failed."], "bad": SCRIPT["bad"]})
    for code, comment in {
        "empty_message": LineComment("f", 1, "one", " "),
        "unknown_task": LineComment("f", 1, "one", "No.", task="none"),
        "nothing_to_retry": LineComment("f", 1, "one", "No."),
    }.items():
        with refusal(code):
            correct(repo, comment)


@pytest.mark.slow
def test_a_common_line_is_told_apart_by_its_place(repo):
    commit_files(repo, {"m": "one\npass\n" + "#\n" * 9 + "two\npass\n"})
    script = {
        None: [plan(task("a"), task("b", needs=["a"])), "Done."],
        "a": [edit("m", "one\npass", "one\nreturn"), "Done."],
        "b": [edit("m", "two\npass", "two\nreturn"), "Done."],
    }
    deploy(repo, script)
    places = {
        "a": [(2, "return", "new"), (2, "pass", "old"), (3, "#", "new"), (5, "return", "new")],
        "b": [(13, "return", "new"), (13, "pass", "old"), (11, "#", "new")],
    }
    comments = [
        LineComment("m", line, code, f"For {name}.", side)
        for name, lines in places.items()
        for line, code, side in lines
    ]
    ran = correct(repo, *comments, script=script)
    for name, lines in places.items():
        told = ran.asked(name)[0].last
        assert told.count(f"For {name}.") == told.count("Comment:") == len(lines)


@pytest.mark.slow
def test_a_command_is_not_run_again_for_a_comment(repo):
    script = {"docs": [write("d", "d\n"), "Done."]}
    generate = {"id": "gen", "needs": ["docs"], "command": ["sh", "-c", "echo x >> gen"]}
    run_flow(repo, [task("docs"), generate], script)
    ran = correct(repo, LineComment("gen", 1, "x", "Write y.", task="gen"), script=script)
    assert "Write y." in ran.asked("docs")[0].last
    assert ran.show("gen") == "x"
