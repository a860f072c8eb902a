import pytest

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.cli.journals import begin
from tests.support.cli import agentflow


@pytest.mark.slow
def test_words_are_queued_for_the_oldest_question_that_has_no_answer(repo):
    journal = begin(repo)
    run = journal.run
    for name in ("1", "2"):
        journal.emit(ev.ApprovalAsked(approval=name, subject=f"Question {name}"))

    empty = agentflow(repo, "answer", " ")
    first = agentflow(repo, "answer", "Split the api.")
    second = agentflow(repo, "answer", run.id, "Use tabs.")
    third = agentflow(repo, "answer", "Too late.")

    assert run.commands.waiting() == [
        Answer(text="Split the api.", approval="1"),
        Answer(text="Use tabs.", approval="2"),
    ]
    assert "Answered: Question 1" in first.stdout and f"resume {run.id}" in second.stdout
    assert (empty.returncode, "[empty_message]" in empty.stderr) == (2, True)
    assert (third.returncode, "[no_question]" in third.stderr) == (2, True)


def test_logs_show_the_words_of_an_answer(repo):
    journal = begin(repo)
    journal.emit(ev.ApprovalAsked(approval="1", subject="Run this plan"))
    journal.emit(ev.ApprovalAnswered(approval="1", granted=False, text="Split the api."))

    shown = agentflow(repo, "logs").stdout

    assert "answered: Split the api." in shown and "declined" not in shown
