import asyncio
import socket
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.errors import ContextOverflow, LimitReached, ModelRefused, RunHalted
from agentflow.core.events import Remark
from agentflow.models.errors import ErrorKind, parse_error
from tests.support import model_server as scripted
from tests.support.errors import has_code
from tests.support.model_server import ModelServer, Raw, call, http_error, say
from tests.support.ports import reserved_port

TRANSIENT = {
    "html 502": http_error(502, body="<html><img>Bad gateway image</html>"),
    "429": http_error(429),
    "error in a 200": scripted.error_in_200(),
    "error mid-stream": scripted.error_mid_stream(),
    "dropped": scripted.dropped(call("write", path="a")),
    "ended early": scripted.dropped(call("write", path="a"), cleanly=True),
    "stalled": scripted.stalled(),
}


@pytest.mark.parametrize("error", TRANSIENT)
async def test_a_transient_error_is_retried(chat, error):
    rig = chat(TRANSIENT[error], "Whole.", request_timeout=0.5 if error == "stalled" else 60)
    reply = await rig.ask()
    assert (reply.message.text, reply.message.calls, reply.usage.requests) == ("Whole.", (), 1)
    assert len(rig.seen(Remark)) == 1


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_honoured(rig, status):
    rig = rig(http_error(status, retry_after=0.5), "Fine.")
    await rig.ask()
    first, second = rig.server.requests
    assert second.time - first.time >= 0.5


@pytest.mark.parametrize(
    ("error", "code", "names"),
    [
        (
            http_error(401, "Bad key made-up-key-0123."),
            "key_refused",
            r"key \[hidden-\S+ .*AGENTFLOW_API_KEY",
        ),
        (http_error(429, body={"error": {"code": "insufficient_quota"}}), "no_credit", None),
        (http_error(400, "You have reached your specified API usage limits."), "no_credit", None),
        (
            http_error(429, body={"error": {"code": "enforced_spend_limit_reached"}}),
            "no_credit",
            None,
        ),
        (http_error(403, "Key limit exceeded"), "no_credit", None),
        (http_error(429, retry_after=7200), "provider_outage", "7,200 s"),
        (
            http_error(429, body=[{"error": {"details": [{"retryDelay": "7200.2s"}]}}]),
            "provider_outage",
            "7,200 s",
        ),
        (http_error(404), "unknown_model", "--model"),
        (http_error(400, "gemma does not support tools"), "no_tool_calls", None),
        (Raw(307, "", {"Location": "/other/chat/completions"}), "provider_redirects", None),
    ],
)
async def test_what_no_retry_can_mend_halts_at_once(chat, error, code, names):
    rig = chat(error, env={"AGENTFLOW_API_KEY": "made-up-key-0123"})
    with pytest.raises(RunHalted, match=names, check=has_code(code)):
        await rig.ask()
    assert len(rig.server.requests) == 1


LIMITED_MID_STREAM = scripted.raw_stream({"choices": []}, {"error": {"code": 429}})


@pytest.mark.parametrize("error", [http_error(429), http_error(500), LIMITED_MID_STREAM])
async def test_an_outage_halts_the_run(rig, error):
    rig = rig(error, outage_timeout=0.4)
    with pytest.raises(RunHalted, check=has_code("provider_outage")):
        await rig.ask()
    assert len(rig.server.requests) > 1


@pytest.mark.slow
async def test_a_conversation_that_alone_keeps_failing_fails_only_its_task(rig):
    rig = rig(lambda r: http_error(500) if r.last == "Bad." else "Fine.", outage_timeout=1.5)
    bad = asyncio.create_task(rig.ask("Bad."))
    while not bad.done():
        await rig.ask()
    assert isinstance(bad.exception(), ModelRefused)


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.parametrize("model", ["openai:scripted", "ollama:scripted"])
async def test_an_address_that_never_answered_is_given_up_early(rig, model):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        rig = rig("", model=model, base_url=url, outage_timeout=3600)
        with pytest.raises(RunHalted, match=url, check=has_code("provider_unreachable")):
            await rig.ask("x" * 20_000)


@pytest.mark.slow
async def test_a_server_that_restarts_is_waited_for(rig):
    with ModelServer(lambda request: "Before.", port=reserved_port()) as server:
        rig = rig("", base_url=server.url)
        await rig.ask()
    waiting = asyncio.create_task(rig.ask())
    await asyncio.sleep(2.2)
    with ModelServer(lambda request: "After.", port=server.port):
        assert (await waiting).message.text == "After."


async def test_a_refusal_is_not_retried(chat):
    with pytest.raises(ModelRefused, match="No thanks"):
        await chat(http_error(400, "No thanks"), "Fine.").ask()


async def test_an_overflow_teaches_the_window(chat):
    rig = chat("Fine.", server={"context_window": 2000})
    with pytest.raises(ContextOverflow) as raised:
        await rig.ask("x" * 9000)
    assert raised.value.window == (await rig.models.get().limits()).context_window == 2000


async def test_an_output_limit_that_is_refused_is_lowered(rig):
    refusal = http_error(422, "max_tokens: Input should be less than or equal to 4096")
    rig = rig(lambda r: refusal if r.body["max_tokens"] > 4096 else "Fine.", model="nvidia:small")
    await rig.ask()
    assert rig.sent.body["max_tokens"] == 4096


async def test_an_output_limit_that_is_always_refused_fails_the_task(rig):
    rig = rig(http_error(422, "max_tokens is too large"), model="nvidia:small")
    with pytest.raises(ModelRefused):
        await rig.ask()
    limits = [request.body["max_tokens"] for request in rig.server.requests]
    assert limits == [16384, 8192, 4096, 2048, 1024]


async def test_a_connection_that_was_closed_while_idle_is_no_fault(chat):
    rig = chat("First.", scripted.HANG_UP, "Second.", outage_timeout=0)
    await rig.ask()
    assert (await rig.ask()).message.text == "Second."
    assert not rig.seen(Remark)


async def test_a_server_that_hangs_up_on_new_connections_too_is_an_outage(chat):
    with pytest.raises(RunHalted, check=has_code("provider_outage")):
        await chat(scripted.HANG_UP, outage_timeout=0).ask()


@pytest.mark.parametrize("raw", ["No image today.", '{"error": {"message": "No image today."}}'])
async def test_openrouters_error_shows_its_cause(rig, raw):
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}
    with pytest.raises(ModelRefused, match=r"Provider returned error: No image today\.\)"):
        await rig(http_error(400, body={"error": error}), model="openrouter:m").ask()


async def test_a_proxy_carries_the_requests_for_another_host(rig, monkeypatch):
    rig = rig("Proxied.", base_url="http://models.invalid/v1")
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{rig.server.port}")
    assert (await rig.ask()).message.text == "Proxied."
    assert rig.sent.headers["Host"] == "models.invalid"


@pytest.mark.slow
async def test_eight_workers_use_most_of_a_rate_limit(rig):
    allowed, seconds, rounds = 16, 1.5, 3
    rig = rig("Fine.", server={"rate_limit": (allowed, seconds)})

    async def work():
        for _ in range(allowed * rounds // 8):
            await rig.ask()

    await asyncio.gather(*(work() for _ in range(8)))
    took = rig.sent.time - rig.server.requests[0].time
    assert allowed * rounds / took >= 0.8 * allowed / seconds
    assert len(rig.server.refused) < allowed * rounds


@pytest.mark.parametrize(
    ("body", "window"),
    [
        ('{"error": {"type": "exceed_context_size_error", "n_ctx": 2048}}', 2048),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200000),
        ("input token count (9) exceeds the maximum number of tokens allowed (1048575)", 1048575),
        ("prompt token count of 70000 exceeds the limit of 64000", 64000),
        ("Please reduce the length of the messages or completion.", None),
    ],
)
def test_overflows_in_each_providers_words(body, window):
    error = parse_error(400, body)
    assert (error.kind, error.window) == (ErrorKind.OVERFLOW, window)


@pytest.mark.parametrize("status", [413, 429])
def test_a_request_past_a_whole_minutes_allowance_is_shortened_and_not_waited_for(status):
    allowance = "for m in organization o on tokens per min (TPM): Limit 30000, Requested 34238."
    error = parse_error(status, f"Request too large {allowance}")
    assert (error.kind, error.window) == (ErrorKind.OVERFLOW, 30000)
    assert parse_error(429, f"Rate limit reached {allowance}").kind is ErrorKind.RATE_LIMIT


def test_retry_after_may_be_a_date():
    date = formatdate(time.time() + 1000, usegmt=True)
    assert 900 < parse_error(429, "", date).retry_after <= 1000


@given(st.integers(200, 599), st.text() | st.sampled_from(["[]", "[1]", '{"error": 1}']), st.text())
def test_any_error_can_be_read(status, body, retry_after):
    error = parse_error(status, body, retry_after)
    assert error.retry_after >= 0
    assert str(error).startswith("HTTP")


@pytest.mark.parametrize("finish", ["insufficient_system_resource", "abort", "model_length"])
async def test_a_reply_that_the_server_broke_off_is_not_used(rig, finish):
    rig = rig(say("I have now mend", finish=finish), "Whole.", model="deepseek:deepseek-v4-pro")
    reply = await rig.ask()
    assert reply.cut or reply.message.text == "Whole."


async def test_a_rejected_call_is_paid_for(rig):
    error = http_error(
        400, body={"error": {"code": "tool_use_failed", "failed_generation": "word " * 2400}}
    )
    rig = rig(error, model="groq:m", max_tokens=10_000)
    with pytest.raises(LimitReached):
        for _ in range(12):  # 36,000 tokens are written.
            await rig.ask()
