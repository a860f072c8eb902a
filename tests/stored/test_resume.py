"""Runs that earlier versions left interrupted go on with their conversations.

These tests use only what the manual documents, git, and the requests that reach the model.
"""

import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from agentflow import Project
from tests.stored.archives import archive_names, fields_of, restore, stripped
from tests.support import cli
from tests.support.model_server import Call, ModelServer, text_of
from tests.support.repos import git
from tests.support.waiting import until
from tests.temporal.cluster import Temporal

REMOTE = "format1/remote-interrupted"
REPAIR = "format1/repair"
WAITING = [
    "format1/plan-approval",
    "format1/second-plan-approval",
    "format1/task-approval",
    "format1/tool-approval",
    "format2/plan-approval",
]
OTHERS = [name for name in archive_names("undisturbed") if name not in (REMOTE, REPAIR, *WAITING)]

# These calls were answered after their conversation's last checkpoint, so they may be made again.
AFTER_THE_CHECKPOINT = {
    "planning": [("supervisor", 0)],
    "worker-killed": [("b", 2)],
    "worker-stopped": [("b", 2)],
}

# What a conversation must be told, once, after the resume.
NOTES = "Logs hold one number on each line."
TOLD = {
    "conflict": {"b": ["Your work is not accepted yet"]},
    "for-each": {"log-3": ["Task log-3: Write the log z."]},
    "group-chat": {"a/coder": ["I added three lines."]},
    "plan-approval": {"a": [NOTES, "test -s a.log"], "b": [NOTES, "Wrote a.log."]},
    "repair": {"b": ["Your work is not accepted yet"]},
    "review": {"supervisor": ["Wrote a.log.", "Wrote b.log."]},
    "reviewer-loop": {"critic": ["Wrote four lines."]},
    "second-plan": {"c": [NOTES, "The numbers start at 0.", "Wrote b.log."]},
    "second-plan-approval": {"b": [NOTES]},
    "task-approval": {"b": ["Wrote a.log."]},
    "unread-messages": {"b": ["Use tabs.", "End with a newline."]},
}


def conversation(request):
    """`supervisor`, `TASK`, `TASK/ROLE`, or a reviewer's `ROLE`. A role's prompt names it."""
    role = re.search(r"Your name is (\w+)\.", text_of(request.messages[0]))
    return "/".join(filter(None, [request.task, role and role[1]])) or "supervisor"


def calls(requests):
    return [(conversation(request), request.turn) for request in requests]


def model_for(stored):
    def script(request):
        reply = stored.record["replies"][conversation(request)][request.turn]
        if isinstance(reply, str):
            return reply
        return Call(reply["tool"], json.dumps(reply["arguments"]), f"call_{request.turn}")

    return ModelServer(script)


def resume(stored, model, **settings):
    # A question that is asked anew is then declined, and fails its test soon.
    environ = {**os.environ, **model.env}
    return Project(stored.repo, environ=environ, approval_timeout=20, **settings).resume().wait()


def messages(request):
    """In the form of a record's `last_requests`."""
    found = []
    for message in request.messages:
        made = [
            [one["id"], one["function"]["name"], json.loads(one["function"]["arguments"])]
            for one in message.get("tool_calls") or []
        ]
        found.append([message["role"], text_of(message), made or message.get("tool_call_id")])
    return [message for message in found if message[0] != "system"]


def up_to_turn(sent, turn):
    """The opening, the first `turn` replies, and their tool results."""
    replies = [index for index, (role, _, _) in enumerate(sent) if role == "assistant"][:turn]
    end = replies[-1] + 1 if replies else 1
    while end < len(sent) and sent[end][0] == "tool":
        end += 1
    return sent[:end]


def assert_holds_earlier_messages(stored, request):
    name, sent = conversation(request), messages(request)
    assert request.messages[0]["role"] == "system"
    earlier = up_to_turn(stored.record["last_requests"][name], request.turn)
    assert sent[: len(earlier)] == earlier
    # The last reply before the interruption may be in no request that the old version sent.
    replies = [
        {"tool": made[0][1], "arguments": made[0][2]} if made else text
        for role, text, made in sent
        if role == "assistant"
    ]
    assert replies == stored.record["replies"][name][: request.turn]
    results = [call_id for role, _, call_id in sent if role == "tool"]
    assert results == [made[0][0] for role, _, made in sent if role == "assistant" and made]


def assert_ends_undisturbed(name, stored, report, requests):
    case, undisturbed = name.split("/")[1], stored.record["undisturbed"]

    expected = {**undisturbed["report"], "run": stored.run, "warnings": [], "approvals": []}
    if name == "format1/plan-approval":
        # A check that a model chose, and that reports no tests, no longer counts as verifying.
        expected["verified"] = None
    by_id = {task["id"]: task for task in report["tasks"]}
    tasks = [by_id.get(task["id"]) for task in expected["tasks"]]
    assert fields_of(expected, {**report, "tasks": tasks}) == expected
    assert stored.files(report["branch"]) == stripped(undisturbed["files"])
    if report["branch"]:
        commits = git(stored.repo, "rev-list", f"{report['base']}..{report['branch']}").split()
        assert len(commits) == undisturbed["commits"]

    answered = Counter(map(tuple, stored.record["answered"]))
    remaining = Counter(map(tuple, undisturbed["calls"])) - answered
    assert Counter(calls(requests)) - Counter(AFTER_THE_CHECKPOINT.get(case, ())) == remaining
    assert report["usage"]["requests"] == answered.total() + len(requests)

    first = {conversation(request): request for request in reversed(requests)}
    for request in first.values():
        if request.turn:
            assert_holds_earlier_messages(stored, request)
    for who, phrases in TOLD.get(case, {}).items():
        assert [first[who].text.count(phrase) for phrase in phrases] == [1] * len(phrases)

    events, lines = events_of(stored), stored.journals[stored.run]
    assert [event.time for event in events[: len(lines)]] == [line["time"] for line in lines]


def events_of(stored):
    return Project(stored.repo).runs.find(stored.run).events()


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", OTHERS)
def test_a_resumed_run_ends_as_an_undisturbed_one(name, tmp_path):
    stored = restore(name, tmp_path)
    with model_for(stored) as model:
        report = resume(stored, model)
    assert_ends_undisturbed(name, stored, report, model.requests)


def test_the_command_resumes_the_newest_run_in_the_middle_of_its_repair(tmp_path):
    stored = restore(REPAIR, tmp_path)
    with model_for(stored) as model:
        report = json.loads(stored.output("resume", "--json", env=model.env))
    assert_ends_undisturbed(REPAIR, stored, report, model.requests)
    assert calls(model.requests) == [("b", 4), ("b", 5), ("supervisor", 2)]
    assert json.loads(stored.output("status", stored.run, "--json")) == report


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["format1/worker-killed", "format1/worker-stopped", "format2/worker-killed"]
)
def test_files_written_after_the_checkpoint_stay_in_git(name, tmp_path):
    """The resumed worker never writes new.txt, so git can only have it from the old worktree."""
    stored = restore(name, tmp_path)
    stored.record["replies"]["b"][2:] = ["Done."] * 2
    with model_for(stored) as model:
        assert resume(stored, model)["status"] == "succeeded"
    commit = git(stored.repo, "rev-list", "-1", "--glob=refs/*", "--", "new.txt")
    assert {"b.log": "0\n1\n2", "new.txt": "draft"}.items() <= stored.files(commit).items()


def assert_asked_once(stored):
    """A resume may show the waiting question again, but adds no other."""
    before = {one["approval"] for one in stored.journals[stored.run] if "approval" in one}
    events = [(type(event).__name__, event) for event in events_of(stored)]
    assert {event.approval for kind, event in events if kind == "ApprovalAsked"} == before
    answered = [event.approval for kind, event in events if kind == "ApprovalAnswered"]
    assert sorted(answered) == sorted(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format1/plan-approval", "format1/tool-approval"])
def test_a_waiting_approval_is_granted_before_the_resume(name, tmp_path):
    stored = restore(name, tmp_path)
    stored.output("approve")
    with model_for(stored) as model:
        report = resume(stored, model)
    assert_ends_undisturbed(name, stored, report, model.requests)
    assert_asked_once(stored)


@pytest.mark.slow
@pytest.mark.parametrize("name", WAITING)
def test_a_waiting_approval_holds_the_resumed_run_until_it_is_granted(name, tmp_path):
    stored = restore(name, tmp_path)
    run = Project(stored.repo).runs.find(stored.run)
    with model_for(stored) as model, ThreadPoolExecutor() as pool:
        resumed = pool.submit(resume, stored, model)
        until(lambda: resumed.done() or run.report()["status"] == "running", "the resume")
        waiting = json.loads(stored.output("status", stored.run, "--json"))["approvals"]
        assert fields_of(stored.report["approvals"], waiting) == stored.report["approvals"]
        assert model.requests == []
        stored.output("approve")
        report = resumed.result()
    assert_ends_undisturbed(name, stored, report, model.requests)
    assert_asked_once(stored)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("name", "status", "written"),
    [
        ("format1/plan-approval", "failed", []),
        ("format1/task-approval", "failed", ["a.log"]),
        ("format1/tool-approval", "succeeded", ["a.log", "b.log"]),
    ],
)
def test_a_waiting_approval_is_declined(name, status, written, tmp_path):
    stored = restore(name, tmp_path)
    stored.output("approve", "--decline")
    with model_for(stored) as model:
        report = resume(stored, model)
    assert (report["status"], len(report["declined"])) == (status, 1)
    assert list(stored.files(report["tip"] or report["base"])) == ["README.md", *written]
    assert_asked_once(stored)


@contextmanager
def remote_worker(home, model):
    """Gives the address of a new Temporal server, on which a new worker listens."""
    (folder := home / "worker").mkdir()
    temporal = Temporal(folder)
    temporal.start()
    with ExitStack() as stack:
        stack.callback(temporal.kill)
        options = ["--temporal", temporal.address, "--remote", home / "remote.git"]
        env = {**model.env, "AGENTFLOW_HOME": str(folder)}
        worker = stack.enter_context(cli.start(folder, "worker", *options, env=env))
        stack.callback(worker.kill)
        yield temporal.address


@pytest.mark.slow
def test_a_remote_run_goes_on_with_another_server_and_worker(tmp_path):
    stored = restore(REMOTE, tmp_path)
    with model_for(stored) as model, remote_worker(tmp_path, model) as address:
        report = resume(stored, model, temporal=address)
    # The worker may still be starting when the run looks for one.
    report["warnings"] = [text for text in report["warnings"] if "No worker is" not in text]
    assert_ends_undisturbed(REMOTE, stored, report, model.requests)
