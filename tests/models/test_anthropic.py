import pytest

from agentflow.core.errors import ContextOverflow
from agentflow.core.messages import Image, Message, ToolCall
from tests.support.model_server import http_error, raw_stream

MODEL = "anthropic:claude-sonnet-4-5"
USAGE = {
    "input_tokens": 100,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 200,
    "output_tokens": 50,
}
THINKING = (
    {"type": "thinking", "thinking": ""},
    {"type": "thinking_delta", "thinking": "Look "},
    {"type": "thinking_delta", "thinking": "first."},
    {"type": "signature_delta", "signature": "signed"},
)
TEXT = ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Reading."})
CALL = (
    {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}},
    {"type": "input_json_delta", "partial_json": '{"path": '},
    {"type": "input_json_delta", "partial_json": '"a"}'},
)


def stream(*blocks, stop="end_turn"):
    message = {"id": "m", "role": "assistant", "model": "m", "content": [], "usage": USAGE}
    events = [{"type": "message_start", "message": message}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": USAGE})
    return raw_stream(*events, {"type": "message_stop"})


async def test_a_turn_with_thinking_a_call_and_an_image(rig):
    rig = rig(stream(THINKING, TEXT, CALL, stop="tool_use"), model=MODEL)
    reply = await rig.ask()
    assert reply.message.text == "Reading."
    assert reply.message.calls == (ToolCall("toolu_1", "read", '{"path": "a"}'),)
    result = Message("tool", "Shown.", call_id="toolu_1", images=(Image("image/png", "cGlj"),))
    await rig.ask("Hello.", reply.message, result)
    _, assistant, results = rig.sent.messages
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Look first.", "signature": "signed"},
        {"type": "text", "text": "Reading."},
        {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"path": "a"}},
    ]
    assert results["content"][0]["content"][1]["source"]["data"] == "cGlj"


async def test_the_prompt_is_cached_and_priced_so(rig):
    rig = rig(stream(TEXT), model=MODEL)
    usage = (await rig.ask(Message("system", "Rules."), "Hello.")).usage
    body = rig.sent.body
    assert body["system"][0]["cache_control"] == body["cache_control"] == {"type": "ephemeral"}
    assert rig.sent.headers["anthropic-version"]
    assert (usage.input_tokens, usage.cached_tokens) == (1300, 1000)
    assert usage.cost == pytest.approx((100 * 3 + 1000 * 0.3 + 200 * 3.75 + 50 * 15) / 1e6)


async def test_errors(rig):
    overloaded = raw_stream({"type": "error", "error": {"type": "overloaded_error"}})
    too_long = http_error(400, "prompt is too long: 210000 tokens > 200000 maximum")
    rig = rig(
        http_error(529), overloaded, stream(CALL[:2], stop="max_tokens"), too_long, model=MODEL
    )
    assert (await rig.ask()).cut
    with pytest.raises(ContextOverflow):
        await rig.ask()
