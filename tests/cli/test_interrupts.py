import json
import os
import signal
from contextlib import suppress

import pytest

from tests.cli.scenarios import gated_task, python_task, wait_until, write_flow
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow, start


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def working(repo, gate):
    """A run whose one task has begun."""
    with start(repo, "run", write_flow(repo, gated_task(gate)), "--json") as process:
        wait_until((gate / "begun").exists, process)
        yield process
        process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 1), (signal.SIGHUP, 1)]
)
def test_a_signal_saves_the_run_and_says_how_to_resume(working, number, status):
    working.send_signal(number)
    stdout, stderr = working.communicate()

    report = json.loads(stdout)
    assert (working.returncode, report["status"]) == (status, "interrupted")
    assert f"agentflow resume {report['run']}" in stderr
    assert "Traceback" not in stderr


@pytest.mark.slow
def test_a_live_run_is_spared_until_it_is_stopped_and_then_resumes(repo, gate, working):
    assert "is live" in agentflow(repo, "clean").stdout
    assert agentflow(repo, "apply").returncode == 2

    assert "interrupted" in agentflow(repo, "stop").stdout
    (gate / "open").touch()
    resumed = agentflow(repo, "resume", "--apply")

    assert resumed.returncode == 0, resumed.stderr
    assert (repo / "late.txt").read_text() == "late"


@pytest.mark.slow
def test_a_run_outlives_the_reader_of_its_output(repo, gate, working):
    working.stdout.close()
    working.stderr.close()
    (gate / "open").touch()

    assert working.wait() == 0
    assert json.loads(agentflow(repo, "status", "--json").stdout)[0]["status"] == "succeeded"


@pytest.mark.slow
def test_approvals_are_answered_on_the_terminal_or_from_elsewhere(repo):
    first = python_task("first", "pass", approval=True)
    second = python_task("second", "pass", approval=True, needs=["first"])

    with Terminal(repo, "run", write_flow(repo, first, second)) as terminal:
        terminal.expect("Approve first?")
        assert "Approved" in agentflow(repo, "approve").stdout
        terminal.expect("Approve second?")
        terminal.type("\n")

        assert terminal.finish() == 1
    assert "✓ first" in terminal.text and "✗ second" in terminal.text
    assert "Declined" in terminal.text


@pytest.mark.slow
def test_a_run_ends_while_nobody_reads_its_output(repo):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while os.write(writing, bytes(4096)):
            pass
    os.set_blocking(writing, True)

    with start(
        repo, "run", write_flow(repo, python_task("quick", "pass")), stdout=writing
    ) as process:
        os.close(writing)
        wait_until(lambda: "succeeded" in agentflow(repo, "status").stdout, process)
        os.close(reading)

    assert process.returncode == 0
