import json

import pytest

from agentflow.core import events as ev
from agentflow.core.report import build_report
from tests.cli.journals import begin, finished, work
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow, start

HOSTILE = "[bold]a[/nothing] :smile: \x1b]0;title\x07 \x1b[2J \x9b2J \u202e \ud800"


def test_status_with_no_runs_says_how_to_start_one(repo):
    assert "agentflow deploy" in agentflow(repo, "status").stdout
    assert json.loads(agentflow(repo, "status", "--json").stdout) == []


def test_the_wait_before_a_resume_is_not_part_of_a_runs_time(repo):
    state = begin(repo).state
    began = state.start.time
    state.apply(ev.RunFinished(status="interrupted", time=began + 10))
    state.apply(ev.RunResumed(time=began + 86_400))
    state.apply(ev.RunFinished(status="succeeded", time=began + 86_405))

    assert build_report(state)["seconds"] == 15


def test_status_lists_the_newest_runs_first_with_the_tasks_of_the_newest(repo):
    runs = [finished(repo, f"Goal {number}.") for number in range(12)]

    shown = agentflow(repo, "status").stdout

    assert shown.index("Goal 11.") < shown.index("Goal 2.")
    assert "Goal 1." not in shown and "2 older" in shown
    assert f"agentflow/{runs[-1].id}-api" in shown
    assert "Goal 0." in agentflow(repo, "status", "--all").stdout
    reports = json.loads(agentflow(repo, "status", "--json").stdout)
    assert [report["run"] for report in reports] == [run.id for run in reversed(runs)]


def test_status_of_a_run_has_its_outcome_its_cost_and_the_next_command(repo):
    run = finished(repo)

    shown = agentflow(repo, "status", run.id[:-1]).stdout

    for words in (
        "✓ api",
        "verified: `pytest` passes",
        "3.0k tokens",
        "$0.50",
        f"agentflow apply {run.id}",
    ):
        assert words in shown
    assert json.loads(agentflow(repo, "status", run.id, "--json").stdout) == run.report()


def test_failures_that_the_base_had_lead_the_results(repo):
    journal = begin(repo)
    journal.emit(ev.TestsFlagged(kind="removed", tests=[f"test_gone_{n}" for n in range(30)]))
    journal.emit(ev.TestsFlagged(kind="already_failing", tests=["test_old"]))
    work(journal, "api")
    journal.emit(ev.RunFinished(status="succeeded", verified=False))

    shown = agentflow(repo, "status", journal.run.id).stdout

    assert shown.index("test_old") < shown.index("test_gone_29") < shown.index("✓ api")
    assert "still fails" in shown


@pytest.mark.slow
def test_a_run_whose_process_died_is_offered_for_resuming(repo):
    run = begin(repo).run
    assert f"agentflow resume {run.id}" in agentflow(repo, "status").stdout


@pytest.mark.slow
def test_logs_can_keep_to_one_task_and_add_what_tools_printed(repo):
    run = finished(repo)

    brief = agentflow(repo, "logs", run.id, "api").stdout

    assert "bash Done (api)" in brief
    assert agentflow(repo, "logs", "api").stdout == brief
    assert agentflow(repo, "logs", run.id.split("-")[-1], "api").stdout == brief
    assert "(model)" not in brief and "out:" not in brief
    assert "out: Done (model)" in agentflow(repo, "logs", "-v").stdout
    unknown = agentflow(repo, "logs", run.id, "apu")
    assert (unknown.returncode, "model, api" in unknown.stderr) == (2, True)
    assert "[unknown_task]" in unknown.stderr


@pytest.mark.slow
def test_logs_follow_a_live_run_to_its_end(repo):
    journal = begin(repo)
    with journal.run.lock():
        follower = start(repo, "logs", "-f")
        assert journal.run.id in follower.stdout.readline()
        work(journal, "api", "Written late")

    assert "Written late" in follower.communicate()[0]
    assert follower.returncode == 0


@pytest.mark.slow
def test_following_ends_quietly_when_its_reader_leaves(repo):
    journal = begin(repo)
    with journal.run.lock(), start(repo, "logs", "-f") as follower:
        follower.stdout.readline()
        follower.stdout.close()
        work(journal, "api")

        assert (follower.wait(), follower.stderr.read()) == (0, "")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("command", [["status"], ["status", "2"], ["logs", "-v"]])
def test_a_models_words_are_neither_markup_nor_escapes(repo, command):
    finished(repo, HOSTILE, HOSTILE)

    with Terminal(repo, *command) as terminal:
        assert terminal.finish() == 0

    assert "[bold]a[/nothing] :smile:" in terminal.text
    for sequence in ("\x1b]0", "\x07", "\x1b[2J", "\x9b", "\u202e"):
        assert sequence.encode() not in terminal.raw
