"""One run for each provider, against a server that enforces its rules."""

import json
import os
from itertools import pairwise, permutations

import pytest

from agentflow import Project
from agentflow.core.commands import Answer
from agentflow.core.events import HistoryCompacted, TaskSentBack
from tests.engine.test_questions import Answering
from tests.mcp_servers.support import FAULTY
from tests.models import services
from tests.models.cloud_logins import sign_in
from tests.support.model_server import ModelServer, call, http_error, plan, raw_stream, say
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import task, write

PASSWORD = "q7Lm2Xv9Rb4Tn8Kc5Wd3"  # The project's secret, which the models quote as they think.
AZURE_PATH = "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview"
SERVICES = {
    "anthropic:claude-sonnet-5-6": services.Anthropic,
    "bedrock:global.anthropic.claude-sonnet-5-6": services.BedrockClaude,
    "vertex:claude-sonnet-5-6": services.VertexClaude,
    "openai:gpt-5.6-terra": services.Responses,
    "openrouter:anthropic/claude-sonnet-5.6": services.OpenRouter,
    "gemini:gemini-3.8-flash": services.Gemini,
    "vertex:gemini-3.8-flash": services.Gemini,
    "deepseek:deepseek-v4-pro": services.DeepSeek,
    "groq:openai/gpt-oss-120b": services.Groq,
    "azure:mine": services.Azure,
    "nvidia:nvidia/nemotron-3-ultra-550b-a55b": services.Chat,
}
QUOTA = {"type": "insufficient_quota", "code": "insufficient_quota", "message": "Check your plan."}
NO_CREDIT = raw_stream({"type": "error", "error": QUOTA})
BAD_CALL = {"code": "tool_use_failed", "message": "Missing properties: 'path'", "status_code": 400}
BEFORE = {
    "first": [call("read", path="README.md"), call("grep", pattern="project")],
    "find_tools": call("find_tools", query="faulty echo"),
    "new tools": call("faulty__echo"),
    **{f"read {n}": call("read", path=f"long{n}.txt") for n in range(7)},
    "cut": say(write("cut.txt", "Half"), finish="max_tokens"),
    "write": write("a.txt", "wrong\n"),
    "finish": "Written.",
    "repair": call("read", path="a.txt"),
    "halt": NO_CREDIT,
}
AFTER = {"resumed": write("a.txt", "right\n"), "finish again": "Mended."}


class Model:
    """Takes the worker through its steps, whatever its history holds. `steps` names each reply."""

    def __init__(self, worker):
        self.left = list(worker.items())
        self.steps = []

    def __call__(self, request):
        if not request.tools:
            name, answer = "summary", "It read some files."
        elif "submit_plan" not in request.tools:
            name, answer = self.left.pop(0)
        elif "plan" in self.steps:
            name, answer = "review", "All of it is done."
        else:
            name, answer = "plan", plan(task("a", check="grep -q right a.txt"))
        if not hasattr(answer, "status"):
            self.steps.append(name)
        return answer


@pytest.fixture
def project(repo, host_at, monkeypatch):
    lines = "".join(f"This is line {number} of a long file.\n" for number in range(400))
    commit_files(repo, {".gitignore": ".env\n"} | {f"long{n}.txt": lines for n in range(7)})
    write_files(repo, {".env": f"DB_PASSWORD={PASSWORD}\n"})

    def open_project(model, server, **more):
        provider = model.partition(":")[0]
        host_at(provider, server)
        if provider in ("bedrock", "vertex"):
            sign_in(monkeypatch, server)
        env = {
            f"{provider.replace('azure', 'azure_openai').upper()}_API_KEY": "made-up-key-0123",
            "AZURE_OPENAI_ENDPOINT": server.url.removesuffix("/v1") + AZURE_PATH,
            "AWS_REGION": "eu-west-1",
            "GOOGLE_CLOUD_PROJECT": "mine",
        }
        settings = {"context_window": 16_000, "iterations": 1, "max_rounds": 30, "check": False}
        mcp = {"servers": {"faulty": FAULTY}}
        return Project(repo, environ=os.environ | env, model=model, mcp=mcp, **settings, **more)

    return open_project


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", SERVICES)
def test_a_run_with_new_tools_a_compaction_a_repair_and_a_resume(repo, project, name):
    model = Model(BEFORE | AFTER)
    service = SERVICES[name](model, f"The password is {PASSWORD}.")
    with ModelServer(service) as server:
        halted = project(name, server).deploy("Write a.txt.").wait()
        assert (service.violations, halted["code"]) == ([], "no_credit"), halted["reason"]
        run = project(name, server).resume()
        report = run.wait()
    assert (service.violations, report["status"], model.left) == ([], "succeeded", [])
    assert git(repo, "diff", "--name-only", "main", report["branch"]) == "a.txt"
    assert git(repo, "show", f"{report['branch']}:a.txt") == "right"
    assert {HistoryCompacted, TaskSentBack} <= set(map(type, run.stored.events()))
    assert all(service.route in request.path for request in server.requests)
    assert "faulty__echo" in server.requests[-2].tools

    # Each reply's reasoning comes back with the next request, unless what it is bound to changed.
    bound = "claude" in name
    for (number, _), (_, step) in pairwise(enumerate(model.steps)):
        if "summary" not in (step, model.steps[number]) and step not in ("first", "review"):
            expected = not (bound and step == "new tools")
            assert (number in service.returned[number + 1]) == expected, step
    assert service.returned[-1] == [model.steps.index("plan")]

    each = services.THINKING_TOKENS + services.ANSWER_TOKENS
    assert report["usage"]["output_tokens"] == each * len(model.steps)
    stored = [path.read_bytes() for path in (repo.parent / "state").rglob("*.jsonl")]
    assert stored and not any(PASSWORD.encode() in data for data in stored)


CHANGES = ["anthropic:claude-sonnet-5-6", "openai:gpt-5.6-terra", "gemini:gemini-3.8-flash"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [*permutations(CHANGES, 2), ("groq:openai/gpt-oss-120b", "deepseek:deepseek-v4-pro")],
)
def test_a_resume_with_another_model(project, first, second):
    model = Model({step: BEFORE[step] for step in ("write", "finish", "repair", "halt")} | AFTER)
    with ModelServer(SERVICES[first](model)) as server:
        assert project(first, server).deploy("Write a.txt.").wait()["code"] == "no_credit"
    service = SERVICES[second](model, "Another model's thought.")
    with ModelServer(service) as server:
        report = project(second, server).resume().wait()
    assert (service.violations, report["status"]) == ([], "succeeded")
    assert "Written." in json.dumps(server.requests[0].body)
    assert service.returned == [[], [0], []]


@pytest.mark.slow
@pytest.mark.parametrize(
    "error", [http_error(400, body={"error": BAD_CALL}), raw_stream({"error": BAD_CALL})]
)
def test_a_call_that_groq_rejects_goes_back_to_the_model(project, error):
    with ModelServer(services.Groq(Model({"bad": error} | AFTER))) as server:
        report = project("groq:openai/gpt-oss-120b", server).deploy("Write a.txt.").wait()
    assert report["status"] == "succeeded"
    assert "Missing properties: 'path'" in server.requests[2].last


def test_a_model_whose_calls_are_always_rejected_fails_its_task(project):
    model = Model(dict.fromkeys("abc", http_error(400, body={"error": BAD_CALL})))
    with ModelServer(services.Groq(model)) as server:
        report = project("groq:openai/gpt-oss-120b", server).deploy("Write a.txt.").wait()
    assert [one["code"] for one in report["tasks"]] == ["unusable_replies"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CHANGES, "deepseek:deepseek-v4-pro"])
def test_an_edited_plan_a_question_a_retry_and_a_correction(project, name):
    ask, same = call("ask", question="Which?", assumption="A."), call("read", path="README.md")
    worker = [ask, *[same] * 6, write("a", "a"), "Done.", write("a", "b"), "Corrected."]
    supervisor = [ask, plan(task("old")), "It has failed."]
    service = SERVICES[name](
        lambda request: (supervisor if "submit_plan" in request.tools else worker).pop(0)
    )
    cues = Answering(Answer(text=json.dumps({"tasks": [task("a")]})), Answer(granted=True))
    with ModelServer(service) as server:
        cues.run = project(name, server, review_plan=True).deploy("Go.")
        assert [one["code"] for one in cues.run.wait(cues)["tasks"]] == ["repeated_calls"]
        project(name, server).retry().wait()
        report = project(name, server).retry(None, ["a"], text="Make it b.").wait()
    assert (service.violations, report["status"], worker) == ([], "succeeded", [])
