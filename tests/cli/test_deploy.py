import json
import threading

import pytest

from tests.cli.scenarios import two_files, wait_until
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow, start
from tests.support.model_server import ModelServer, by_task, call
from tests.support.repos import commit_files, git

PNG = b"\x89PNG\r\n\x1a\n" + bytes(32)


def test_a_piped_run_is_plain_lines_and_ends_with_the_next_command(repo):
    with ModelServer(two_files()) as server:
        done = agentflow(repo, "deploy", "-t", "Two files", "--check", "true", env=server.env)

    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout
    for words in ("true", "sandbox", "✓ one", "✓ two", "Both files are", "6 requests"):
        assert words in done.stdout
    assert "agentflow apply" in done.stdout.splitlines()[-1]
    assert not (repo / "one.txt").exists()


@pytest.mark.slow
def test_json_is_alone_on_stdout_and_a_follow_up_starts_from_the_branch(repo):
    with ModelServer(two_files()) as server:
        task = "\ufeffTwo files\r\nplease\r\n"
        first = agentflow(repo, "deploy", "-t", "-", "--json", env=server.env, input=task)
        earlier = json.loads(first.stdout)
        server.script = two_files(
            one=[call("write", path="one.txt", content="I\n"), "Done."],
            two=[call("write", path="two.txt", content="II\n"), "Done."],
        )
        arguments = ["--continue", "-t", "In Roman", "--json", "--apply", "--verbose"]
        second = agentflow(repo, "deploy", *arguments, env=server.env)

    assert earlier["goal"] == "Two files\nplease"
    assert json.loads(second.stdout)["base"] == earlier["tip"]
    assert "write one.txt" in second.stderr
    assert (repo / "two.txt").read_text() == "II\n"


@pytest.mark.slow
def test_a_dry_run_shows_the_graph_and_saves_a_flow_that_is_valid(repo, tmp_path):
    (tmp_path / "task.md").write_text("Two files, as drawn")
    (tmp_path / "sketch.png").write_bytes(PNG)
    flow = tmp_path / "plan.yaml"
    arguments = ["deploy", "-t", "@../task.md", "--dry-run", "--image", "../sketch.png"]

    with ModelServer(two_files()) as server:
        shown = agentflow(repo, *arguments, env=server.env)
        as_json = agentflow(repo, *arguments, "--json", "--save", flow, env=server.env)

    for words in ("needs  one", "files  two.txt", "one → two"):
        assert words in shown.stdout
    assert "as drawn" in server.requests[0].text
    assert "data:image/png" in json.dumps(server.requests[0].body)
    assert list(json.loads(as_json.stdout)) == ["tasks"]
    assert "valid: 2 tasks" in agentflow(repo, "validate", "-c", flow).stdout
    assert git(repo, "branch") == "* main"
    assert agentflow(repo, "status", "--json").stdout == "[]\n"


@pytest.mark.slow
def test_a_failed_task_is_marked_and_fails_the_command(repo):
    with ModelServer(two_files(one=["<blocked>No ink.</blocked>"])) as server:
        done = agentflow(repo, "deploy", "-t", "Two files", env=server.env)

    assert done.returncode == 1
    assert "✗ one" in done.stdout and "✗ two" in done.stdout and "No ink." in done.stdout
    assert "agentflow apply" not in done.stdout


@pytest.mark.slow
def test_an_option_that_is_not_given_leaves_the_setting_alone(repo):
    commit_files(repo, {"agentflow.yaml": "count: 7\ncheck: 'false'\nreview_plan: true\n"})
    drawn, script = threading.Event(), two_files()

    def once_drawn(request):
        assert not request.task or drawn.wait(120)
        return script(request)

    with (
        ModelServer(once_drawn) as server,
        Terminal(repo, "deploy", "-t", "Two files", "--no-check", env=server.env) as terminal,
    ):
        terminal.expect("Approve the plan?")
        assert "7 workers" in terminal.text and "Write two.txt" in terminal.text
        assert len(server.requests) == 1
        terminal.type("y\n")
        terminal.expect("Doing")
        drawn.set()

        assert terminal.finish() == 0
    assert "Both files are written." in terminal.text
    assert b"\x1b[?25h" in terminal.raw.rpartition(b"\x1b[?25l")[2], "The cursor stays hidden."


@pytest.mark.slow
def test_send_reaches_a_running_worker(repo):
    sent = threading.Event()

    def once_sent(request):
        sent.wait()
        return call("write", path="one.txt", content="1\n")

    def heard(request):
        return "Heard." if "Mind the gap" in request.text else call("bash", command="sleep 0.2")

    with ModelServer(two_files(one=[once_sent, heard])) as server:
        process = start(repo, "deploy", "-t", "Two files", env=server.env)
        wait_until(lambda: len(server.requests) > 1, process)
        assert agentflow(repo, "send", "2", "one", "Mind the gap").returncode == 0
        sent.set()

        assert "merged: Heard." in process.communicate()[0]


@pytest.mark.slow
def test_a_claim_of_a_change_that_was_not_made_is_contradicted(repo):
    with ModelServer(by_task({None: ['["Add it."]', "Added."], "task-1": ["Added."]})) as server:
        done = agentflow(repo, "deploy", "-t", "Add it.", env=server.env)

    assert "Run succeeded · no change to apply" in done.stdout


@pytest.mark.slow
def test_what_a_python_tool_prints_stays_out_of_the_json(repo):
    tool = "import os\nprint('loaded')\ndef shout(): print('called'); os.system('echo ran')\n"
    flow = "tool_folders: [tools]\ntasks: [{id: a, goal: Shout.}]\n"
    commit_files(repo, {"tools/loud.py": tool, "flow.yaml": flow})
    with ModelServer(by_task({"a": [call("shout"), "Done."]})) as server:
        done = agentflow(repo, "run", "flow.yaml", "--json", env=server.env)

    assert json.loads(done.stdout)["status"] == "succeeded"
    assert {"loaded", "called", "ran"} <= set(done.stderr.split())
