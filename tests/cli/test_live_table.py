import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.cli.live_table import LiveTable
from agentflow.cli.streams import plain
from agentflow.core import events as ev
from tests.cli.journals import begin, work


@pytest.mark.slow
@given(st.text())
def test_plain_text_has_no_control_character_but_newline_and_tab(words):
    assert {char for char in plain(words) if unicodedata.category(char) == "Cc"} <= {"\n", "\t"}


def test_a_row_shows_the_round_in_progress_and_the_latest_step(repo):
    table = LiveTable(begin(repo).state)
    began = table.state.start.time
    for event in (
        ev.TaskStarted(task="api"),
        ev.ToolStarted(task="api", call="1", name="edit", brief="a\x1b.py", arguments=""),
        ev.RoundFinished(task="api", round=1, commit=None),
        ev.ModelStarted(task="api", model="m"),
    ):
        event.time = began + 100
        table.apply(event)

    frame = table.frame(now=began + 165, height=24).plain

    [row] = [line for line in frame.splitlines() if " api " in line]
    assert " ".join(row.split()[1:]) == "api running 2 1:05 edit a␛.py · thinking"


def test_the_wait_before_a_resume_is_not_part_of_a_tasks_time(repo):
    table = LiveTable(begin(repo).state)
    began = table.state.start.time
    for event in (
        ev.TaskStarted(task="api", time=began + 10),
        ev.RunFinished(status="interrupted", time=began + 30),
        ev.RunResumed(time=began + 86_400),
        ev.TaskStarted(task="api", time=began + 86_400),
    ):
        table.apply(event)

    *rows, _, totals = table.frame(now=began + 86_405.5, height=24).plain.splitlines()

    assert (rows[-1].split()[1:], totals.split()[-1]) == (["api", "running", "0:25"], "0:35")


def test_many_tasks_fit_the_screen_and_the_running_ones_come_first(repo):
    journal = begin(repo, tasks=[f"t{number}" for number in range(256)])
    for number in range(100):
        work(journal, f"t{number}")
    journal.emit(ev.TaskStarted(task="t255"))

    frame = LiveTable(journal.state).frame(journal.state.updated, height=24).plain

    assert len(frame.splitlines()) < 24
    assert "t255" in frame and "100 merged" in frame and "100/256" in frame
