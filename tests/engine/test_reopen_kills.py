"""However `retry`, `drop` and `rebase` are cut short, they end as undisturbed ones do."""

import json
import random
import time

import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.engine.test_resume import KILLS, event_count, kill, stored_runs
from tests.support import cli
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files, git, make_repo
from tests.support.runs import bash, task, write
from tests.support.waiting import until

FILES = {"README.md": "# A project\n", "CHANGES.md": "# Changes\n"}
ASK = call("ask", question="Which?", assumption="The first.")


def logs(name):
    return bash(f"echo {name} >> {name}.log; echo '- {name}' >> CHANGES.md")


SCRIPT = {
    None: [plan(*map(task, "abcde"), task("f", needs=["e"])), "Done."],
    "a": [logs("a"), "Done.", bash("echo corrected >> a.log"), "Corrected."],
    "b": [logs("b"), "Done."],
    "c": [[logs("c"), write("README.md", "ours\n")], "Done.", write("README.md", "both\n"), "Ok."],
    "d": [logs("d"), "Done."],
    "e": [logs("e"), "<blocked>No.</blocked>", ASK, bash("echo retried >> e.log"), "Done."],
    "f": [bash("cat e.log >> f.log"), "Done."],
}
OPTIONS = ("--check", "test -s README.md", "--iterations", "1", "-n", "1")


def steps(repo, server):
    """Yields each command of a day's work, once what it needs has happened."""
    assert cli.agentflow(repo, "deploy", "-t", "Go.", *OPTIONS, env=server.env).returncode == 1
    yield ("retry",)
    yield ("drop", stored_runs(repo)[0].id, "b")
    yield ("retry", "a", "-t", "Correct it.")
    commit_files(repo, {"README.md": "theirs\n"})
    yield ("rebase",)


def result(repo):
    report = Project(repo).runs.find().report()
    commits = git(repo, "rev-list", "--reverse", f"main..{report['branch']}").split()
    assert [one["commit"] for one in report["tasks"] if one["commit"]] == commits
    return (
        report["status"],
        report["verified"],
        report["assumptions"],
        [git(repo, "log", "-1", "--format=%T %s", commit) for commit in commits],
    )


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(-(-KILLS // 8)))
def test_kills_at_random_moments(tmp_path, undisturbed, seed):
    chance = random.Random(seed)
    with ModelServer(by_task(SCRIPT)) as server:
        if not undisturbed:
            calm, lengths = make_repo(tmp_path / "calm", FILES), []
            for command in steps(calm, server):
                before = event_count(calm)
                assert cli.agentflow(calm, *command, env=server.env).returncode == 0
                lengths.append(event_count(calm) - before)
            undisturbed.update(result=result(calm), lengths=lengths)
        repo = make_repo(tmp_path / "repo", FILES)
        for number, command in enumerate(steps(repo, server)):
            before, words = event_count(repo), command
            for moment in sorted(chance.sample(range(1, undisturbed["lengths"][number]), 2)):
                moment = max(before + moment, event_count(repo) + 1)
                process = cli.start(repo, *words, env=server.env)
                until(
                    lambda: event_count(repo) >= moment or process.poll() is not None,  # noqa: B023
                    pause=0.002,
                )
                time.sleep(chance.random() * 0.03)
                kill(process)
                words = ("resume",)
            done = cli.agentflow(repo, "resume", "--json", env=server.env)
            assert json.loads(done.stdout)["status"] == "succeeded", done.stderr
    assert result(repo) == undisturbed["result"]
    assert len(undisturbed["result"][3]) == 5
    assert sum(isinstance(one, ev.RunReopened) for one in stored_runs(repo)[0].events()) == 4
