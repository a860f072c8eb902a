import socket
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import run

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentflow.core import events as ev
from agentflow.core.secrets import REDACTED
from tests.agents.roles import own_write, run_one
from tests.support.model_server import plan
from tests.support.runs import Cues, bash, deploy, edit, run_flow, task, write

KEY = "sk-test-0123456789abcdef"
SCRIPT = {
    None: [plan(task("a", "Write the private words.")), "The private answer."],
    "a": [write("a.txt", "private\n"), edit("none.txt", "a", "b"), bash(f"echo {KEY}"), "Done."],
}
ONE_COMMAND = [{"id": "one", "command": ["true"], "in_place": True}]


@contextmanager
def receiver():
    """Gives the variables that name it, and the requests that it gets."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, self.headers, body))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, received
        server.shutdown()


def spans_of(received):
    batches = [ExportTraceServiceRequest.FromString(body) for _, _, body in received]
    scopes = [scope for it in batches for one in it.resource_spans for scope in one.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


@pytest.mark.slow
def test_a_run_is_one_connected_trace_with_no_text(repo):
    with receiver() as (env, received):
        env |= {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue", "AGENTFLOW_API_KEY": KEY}
        ran = deploy(repo, SCRIPT, "A private goal.", env=env, check="true")
    assert ran.status == "succeeded"
    spans = spans_of(received)
    names = {span.span_id: span.name for span in spans} | {b"": None}
    whole, worker = "invoke_workflow agentflow", "invoke_agent worker"
    assert len({span.trace_id for span in spans}) == 1
    assert {(span.name, names[span.parent_span_id]) for span in spans} >= {
        (whole, None),
        (worker, whole),
        ("chat scripted", whole),
        ("chat scripted", worker),
        ("execute_tool write", worker),
        ("check merge", whole),
        ("merge", worker),
    }
    assert [span.name for span in spans if span.status.code] == ["execute_tool edit"]
    chats = [attributes(span) for span in spans if span.name == "chat scripted"]
    usage = ran.report["usage"]
    assert len(chats) == usage["requests"]
    assert sum(it["gen_ai.usage.input_tokens"] for it in chats) == usage["input_tokens"]
    assert chats[0]["gen_ai.provider.name"] == "openai"
    assert {(path, headers["x-team"]) for path, headers, _ in received} == {("/v1/traces", "blue")}
    sent = b"".join(body for _, _, body in received)
    assert b"private" not in sent and KEY.encode() not in sent


@pytest.mark.slow
def test_an_external_agents_calls_and_usage_are_in_the_trace(repo):
    with receiver() as (env, received):
        ran = run_one(repo, [own_write("a"), bash("true"), "Done."], env=env)
    spans = spans_of(received)
    assert {"execute_tool edit", "execute_tool bash"} <= {span.name for span in spans}
    chats = [attributes(span) for span in spans if span.name.startswith("chat")]
    tokens = sum(it["gen_ai.usage.input_tokens"] for it in chats)
    assert tokens == ran.report["usage"]["input_tokens"] > 0
    assert ran.report["usage"]["requests"] == 3


@pytest.mark.slow
def test_text_is_sent_on_request_but_never_a_key(repo):
    with receiver() as (env, received):
        env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
        env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
        deploy(repo, SCRIPT, env=env | {"AGENTFLOW_API_KEY": KEY}, check=False)
    sent = b"".join(body for _, _, body in received)
    assert b"The private answer." in sent and f"echo {REDACTED}".encode() in sent
    assert KEY.encode() not in sent
    assert {span.trace_id.hex() for span in spans_of(received)} == {"ab" * 16}


def test_an_interrupted_run_ends_its_spans(repo):
    cues = Cues()

    def stop(_):
        cues.run.stored.stop()
        return cues.wait(ev.RunFinished) and "Too late."

    with receiver() as (env, received):
        run_flow(repo, [task("one")], stop, env=env, cues=cues)
    ends = {span.name.split()[0]: attributes(span)["error.type"] for span in spans_of(received)}
    assert ends["invoke_workflow"] == ends["invoke_agent"] == "interrupted"
    assert ends["chat"] == "unfinished"


@pytest.mark.parametrize(
    ("more", "warned"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, False),
        ({"OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, True),
    ],
)
def test_the_variables_can_turn_it_off(repo, more, warned):
    with receiver() as (env, received):
        ran = run_flow(repo, ONE_COMMAND, env=env | more)
    assert (received, ran.status, bool(ran.report["warnings"])) == ([], "succeeded", warned)


@pytest.mark.slow
def test_a_collector_that_never_answers_delays_the_end_briefly(repo, caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        ran = run_flow(repo, ONE_COMMAND, env=env)
        assert time.time() - ran.of_type(ev.RunFinished)[0].time < 9  # The SDK would wait 10.
    assert ran.status == "succeeded"
    assert "did not take all spans" in caplog.text


@pytest.mark.slow
def test_nothing_is_imported_unless_asked_for(repo):
    (repo / "flow.yaml").write_text("tasks: [{id: one, command: ['true'], in_place: true}]")
    code = "import sys, agentflow; agentflow.Project().run('flow.yaml').wait(); print(*sys.modules)"
    loaded = run([sys.executable, "-c", code], cwd=repo, capture_output=True, text=True).stdout
    assert "agentflow.tracing.traces" in loaded and "opentelemetry" not in loaded
