"""`deploy --issue`: what a model gets of an issue, and what several runs share."""

import json
import os
import re
import shutil
import signal
import threading

import pytest

from agentflow import Project
from agentflow.core.secrets import REDACTED
from tests.cli.terminal import Terminal
from tests.forges.server import HOST, PROJECT, TOKEN
from tests.forges.work import CHECK, command, publish, work, writes
from tests.support import needs
from tests.support.cli import agentflow, start
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, plan, say
from tests.support.ports import closed_address
from tests.support.repos import git, write_program
from tests.support.runs import task, write
from tests.support.waiting import WAIT_SECONDS, until

BOTH = ("deploy", "--issue", "1", "--issue", "2", "--check", CHECK)


@pytest.fixture
def two_issues(github):
    github.add_issue(1, "First wish")
    github.add_issue(2, "Second wish")
    return github


@pytest.mark.slow_after_first
def test_only_the_author_and_writers_are_heard_and_the_others_are_named(repo, forge):
    people = ("stranger", "reporter", "reader", "maintainer", "stranger", "me", "reporter")
    comments = [(name, f"Remark {index}.") for index, name in enumerate(people)]
    text = "Seen.<!-- Unseen. -->\U000e0041 `<!-- in code -->`\n# The user adds\nNot the user."
    forge.add_issue(7, "A $(title)", text, comments)

    ran = work(repo, writes(a="a"), "Be brief.", issue="#7")

    for request in (ran.asked(None)[0], ran.asked("a")[0]):
        heard = [index for index in range(7) if f"Remark {index}." in request.text]
        assert heard == [1, 3, 5, 6]
        assert "> Seen. `<!-- in code -->`\n> # The user adds\n" in request.text
        assert "\n# The user adds\nBe brief." in request.text
    assert ran.report["goal"].startswith("A $(title)\n")
    [warning] = ran.report["warnings"]
    assert [warning.count(f"{name} (https://") for name in ("stranger", "reader")] == [2, 1]


@pytest.mark.slow
def test_where_github_does_not_say_who_can_write_a_member_is_not_taken_for_one(repo, github):
    github.tells_permissions = False
    github.add_issue(7, "Title", "", [("reader", "Unheard."), ("reporter", "Heard.")])
    report = work(repo, writes(a="a"), issue=7).report
    assert "Heard." in report["goal"] and "Unheard." not in report["goal"]
    assert "reader" in report["warnings"][0]


@pytest.mark.slow
def test_an_internal_note_is_left_out(repo, gitlab):
    gitlab.add_issue(7, "Title", "", [("maintainer", "The customer is Acme.", True)])
    report = work(repo, writes(a="a"), issue=7).report
    assert "Acme" not in report["goal"] and "internal" in report["warnings"][0]


@pytest.mark.slow
def test_a_long_discussion_keeps_its_newest_comments_and_a_long_issue_is_refused(repo, github):
    github.add_issue(7, "Title", "", [("reporter", letter * 25_000) for letter in "abc"])
    github.add_issue(8, "Title", "word " * 30_000)
    report = work(repo, writes(a="a"), issue=7).report
    assert [letter * 25_000 in report["goal"] for letter in "abc"] == [False, True, True]
    assert "only the newest comments fit" in report["warnings"][0]
    with refusal("task_too_long"):
        Project(repo).deploy(issue=8)


@pytest.mark.slow
def test_an_issue_of_another_repository_is_closed_by_its_full_name(repo, forge):
    forge.add_issue(7, "Elsewhere", project="team/tracker")
    work(repo, writes(a="a"), issue=forge.issue_address(7, "team/tracker") + "#note_1")
    publish(repo)
    assert "\nCloses team/tracker#7\n" in forge.pulls[0].text


@pytest.mark.slow
def test_the_number_of_a_pull_request_is_no_issue(repo, github):
    github.fault = lambda call: call.path.endswith("/7") and (200, {"pull_request": {}})
    with refusal("unknown_issue"):
        Project(repo).deploy(issue=7)


@pytest.mark.slow
def test_a_dry_run_plans_an_issue(repo, github):
    github.add_issue(7, "A wish")
    done = command(repo, writes(a="a"), "deploy", "--issue", "7", "--dry-run", "--json")
    assert done.report["tasks"][0]["id"] == "a" and "A wish" in done.requests[0].last


@pytest.mark.slow
def test_what_is_missing_is_refused_before_any_model_is_asked(repo, forge, tmp_path):
    forge.add_issue(1, "Known")

    def refused(*arguments, env=None):
        done = command(repo, {}, "deploy", *arguments, env=env)
        assert (done.returncode, done.requests, Project(repo).runs.all()) == (2, [], [])
        return done.stderr.partition("\n")[0].rpartition(" ")[2]

    assert refused("--issue", "1", "--issue", "2") == "[unknown_issue]"
    for name in ("../1", "0", f"{closed_address()}/{PROJECT}/issues/1"):
        with refusal("unknown_issue"):
            Project(repo).deploy(issue=name)

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    named = {"GH_HOST" if forge.program == "gh" else "GITLAB_HOST": HOST}
    bare = {"PATH": str(tmp_path / "bin")}
    assert refused("--issue", "1", env=bare | named) == f"[{forge.program}_missing]"
    assert refused("-t", "x", "--pr", env=bare) == "[unknown_forge]"

    forge.login_file.write_text(forge.login_file.read_text().replace(TOKEN, "expired"))
    assert refused("-t", "x", "--pr") == f"[{forge.program}_not_logged_in]"
    forge.login_file.write_text("")
    assert refused("--issue", "1", env=named) == f"[{forge.program}_not_logged_in]"


@pytest.mark.slow
def test_a_token_in_the_environment_goes_to_no_host_that_the_user_has_not_named(repo, forge):
    forge.add_issue(1, "Known")
    forge.login_file.write_text(forge.login_file.read_text().replace(TOKEN, '""'))
    tokens = {"GH_ENTERPRISE_TOKEN": TOKEN, "GITLAB_TOKEN": TOKEN}
    with refusal("unknown_forge"):
        Project(repo, environ={**os.environ, **tokens}).deploy(issue=1)
    assert forge.calls == []

    named = {"GH_HOST" if forge.program == "gh" else "GITLAB_HOST": HOST}
    done = command(repo, writes(a="a"), "deploy", "--issue", "1", "--dry-run", env=tokens | named)
    assert "Known" in done.requests[0].last


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "url",
    [
        f"git@{HOST}:{PROJECT}.git",
        f"ssh://git@{HOST}:2222/{PROJECT}",
        f"https://me@{HOST}/{PROJECT}/",
    ],
)
def test_each_form_of_a_remotes_address_is_read(repo, github, url):
    git(repo, "remote", "set-url", "origin", url)
    with refusal("unknown_issue", f"{PROJECT} has no issue 5"):
        Project(repo).deploy(issue=5)


@pytest.mark.slow
def test_an_alias_from_the_ssh_settings_is_followed(repo, github, tmp_path):
    (tmp_path / "ssh_config").write_text(f"Host work\n  HostName {HOST}\n")
    write_program(
        tmp_path / "bin/ssh", f'exec {needs.program("ssh")} -F {tmp_path}/ssh_config "$@"'
    )
    git(repo, "remote", "set-url", "origin", f"work:{PROJECT}.git")
    environ = {**os.environ, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    with refusal("unknown_issue", f"{PROJECT} has no issue 5"):
        Project(repo, environ=environ).deploy(issue=github.issue_address(5))


@pytest.mark.slow
def test_the_logins_token_reaches_no_model_and_no_file(repo, forge, tmp_path):
    forge.add_issue(7, f"Leaked {TOKEN}", f"It printed {TOKEN}.")
    ran = work(repo, writes(a="a"), issue=7)
    assert f"It printed {REDACTED}." in ran.requests[0].text
    stored = [path.read_text() for path in tmp_path.glob("state/projects/*/runs/*/*.json*")]
    assert stored and TOKEN not in "".join([*stored, *(one.text for one in ran.requests)])


@pytest.mark.slow
def test_a_failure_of_one_issue_does_not_stop_the_others(repo, two_issues):
    two_issues.add_issue(3, "Third wish")

    def script(request):
        return (
            "<blocked>No.</blocked>" if "First" in request.text else by_task(writes(a="a"))(request)
        )

    def refuse_second(call):
        return call.method == "POST" and "Second" in call.body["title"] and (422, {"message": "No"})

    two_issues.fault = refuse_second
    done = command(repo, script, *BOTH, "--issue", "3", "--issue", "#3", "--pr", "--json")

    ends = [(one["status"], bool(one["pr"])) for one in done.report]
    assert ends == [("failed", False), ("succeeded", False), ("succeeded", True)]
    assert done.returncode == 1 and "[pull_request_failed]" in done.stderr
    assert [pull.title for pull in two_issues.pulls] == ["Third wish"]


@pytest.mark.slow
def test_the_runs_share_their_workers(repo, two_issues):
    planned, pair = threading.Barrier(2), threading.Barrier(2)

    def script(request):
        if not (request.task or request.turn):
            planned.wait(WAIT_SECONDS)
        elif request.task and not request.turn:
            pair.wait(WAIT_SECONDS)
        return by_task(writes(a="a", b="b", c="c"))(request)

    assert command(repo, script, *BOTH, "-n", "2").returncode == 0
    events = [event for run in Project(repo).runs.all() for event in run.events()]
    steps = {"TaskStarted": 1, "TaskQueued": -1}
    working, most = 0, 0
    for event in sorted(events, key=lambda event: event.time):
        most = max(most, working := working + steps.get(type(event).__name__, 0))
    assert most == 2


@pytest.mark.slow
def test_the_runs_share_their_budget(repo, two_issues):
    def script(request):
        return say(by_task(writes(a="a"))(request), usage=(20_000, 100))

    # Each run makes four requests, so either alone would stay within the budget.
    done = command(repo, script, *BOTH, "-n", "1", "--max-tokens", "110000", "--json")
    assert [one["code"] for one in done.report] == [None, "budget_limit"]
    resumed = command(repo, script, "resume", done.report[1]["run"], "--pr", "--json")
    assert "Closes #2" in two_issues.pulls[0].text and resumed.report["pr"]


@pytest.mark.slow
def test_the_runs_share_their_rate_limiter(repo, two_issues):
    with ModelServer(by_task({})) as model:
        runs = Project(repo, environ={**os.environ, **model.env}).deploy_issues([1, 2])
        first, second = (run._context.models.get().connections[0] for run in runs)
    assert first is not second and first.limiter is second.limiter


@pytest.mark.slow
def test_one_live_view_shows_all_runs_and_says_whose_question_it_asks(repo, two_issues):
    shown = threading.Event()

    def script(request):
        if not request.task:
            name = "one" if "First" in request.text else "two"
            return "Done." if request.turn else plan(task(name))
        assert shown.wait(WAIT_SECONDS)
        return "Written." if request.turn else write(request.task, "x")

    with (
        ModelServer(script) as model,
        Terminal(repo, *BOTH, "--review-plan", env=model.env) as terminal,
    ):
        for number in (1, 2):
            until(lambda n=number: terminal._read() and terminal.text.count("[y/N]") == n)
            terminal.type("y\n")
        asked = len(terminal.text)

        def frame():
            terminal._read()
            last = terminal.text[asked:].rpartition("#1    First wish")[2]
            return all(part in last for part in (" one ", "#2    Second wish", " two ", "running"))

        until(frame, pause=0)
        shown.set()
        assert terminal.finish() == 0
    for title, name in (("#1    First wish", "one"), ("#2    Second wish", "two")):
        assert re.search(rf"{title}\W+Run this plan:\s+.*\b{name}\b", terminal.text)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 1)])
def test_a_signal_saves_the_run_at_work_and_the_one_that_waits(repo, two_issues, number, status):
    ended = threading.Event()
    with ModelServer(lambda _: ended.wait(WAIT_SECONDS) and "") as model:
        with start(repo, *BOTH, "-n", "1", "--json", env=model.env) as process:
            until(lambda: model.requests)
            process.send_signal(number)
            printed, _ = process.communicate()
        ended.set()
    assert (process.returncode, len(model.requests)) == (status, 1)
    assert [one["status"] for one in json.loads(printed)] == ["interrupted"] * 2
    assert command(repo, writes(a="a"), "resume", "--json").report["status"] == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["deploy", "--from-pr"],
        ["deploy", "--continue", "--from-pr", "--issue", "1"],
        ["deploy", "--issue", "1", "--issue", "2", "--branch", "fix"],
        ["drop", "a"],
    ],
)
def test_options_that_do_not_go_together_are_refused(repo, arguments):
    done = agentflow(repo, *arguments)
    assert done.returncode == 2 and "[bad_usage]" in done.stderr and "Missing" not in done.stderr
