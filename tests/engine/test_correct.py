"""Comments on lines go to the workers that wrote them."""

from agentflow.core.commands import Correct, LineComment
from tests.support.errors import refusal
from tests.support.model_server import plan
from tests.support.runs import bash, deploy, run_scripted, task, write

SCRIPT = {
    None: [plan(task("a"), task("b", needs=["a"]), task("c", needs=["b"]), task("bad")), "Done."],
    "a": [write("f", "one\n\n\n\ntwo\n"), "Done.", bash("sed -i s/one/uno/ f"), "Corrected."],
    "b": [bash("sed -i s/two/three/ f"), "Done.", "It is right."],
    "c": [write("c", "c\n"), "Done.", "It is not mine, and is right."],
    "bad": ["<blocked>No.</blocked>"],
}


def correct(repo, *comments):
    return run_scripted(repo, SCRIPT, lambda project: project.start(Correct(None, comments)))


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


def test_a_comment_on_a_failed_tasks_diff_is_its_hint(repo):
    deploy(repo, SCRIPT)
    ran = correct(repo, LineComment("x", 1, "x", "Try harder.", task="bad"))
    assert {request.task for request in ran.requests} == {"bad"}
    assert "Try harder." in ran.asked("bad")[0].last


def test_an_empty_comment_and_an_unknown_task_are_refused(repo):
    deploy(repo, {None: [plan(task("bad")), "It has failed."], "bad": SCRIPT["bad"]})
    for code, comment in {
        "empty_message": LineComment("f", 1, "one", " "),
        "unknown_task": LineComment("f", 1, "one", "No.", task="none"),
        "nothing_to_retry": LineComment("f", 1, "one", "No."),
    }.items():
        with refusal(code):
            correct(repo, comment)
