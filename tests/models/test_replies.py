import asyncio
import json
import threading
from dataclasses import replace

import pytest

from agentflow.core.events import ModelReplied, ModelStarted, TextStreamed
from agentflow.core.messages import Image, Message, Reply, ToolCall, Usage
from agentflow.core.protocols import Middleware
from agentflow.core.secrets import REDACTED
from agentflow.models.probe import probe
from tests.support import model_server as scripted
from tests.support.model_server import call, http_error, raw_stream, say

KEY = "made-up-key-0123456789"
PICTURE = Image("image/png", "cGljdHVyZQ==")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def result_of(reply):
    return Message("tool", "Done.", call_id=reply.message.calls[0].id)


async def test_text_calls_and_usage_arrive_from_pieces(chat):
    answer = ["Reading.", call("read", path="é.py"), call("read", path="b.py")]
    rig = chat(say(answer, piece=3, usage=(70, 9)))
    reply = await rig.ask()
    assert reply.message.text == "Reading."
    assert [json.loads(c.arguments)["path"] for c in reply.message.calls] == ["é.py", "b.py"]
    assert (reply.usage, reply.cut) == (Usage(1, 70, 9), False)
    assert (rig.sent.tools, rig.sent.body["stream"]) == (["read"], True)
    assert [(type(e), e.task) for e in (rig.events[0], rig.events[-1])] == [
        (ModelStarted, "api"),
        (ModelReplied, "api"),
    ]


async def test_calls_and_their_reasoning_are_sent_back_on_the_same_connection(chat):
    rig = chat(say(call("read", path="a"), reasoning="Look first.", piece=4))
    await rig.models.get().limits()
    reply = await rig.ask()
    for _ in range(9):
        await rig.ask("Hello.", reply.message, result_of(reply))
    _, assistant, tool = rig.sent.messages
    assert assistant["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"path": "a"}'}
    assert assistant["reasoning_content"] == "Look first."
    assert tool["tool_call_id"] == assistant["tool_calls"][0]["id"]
    assert len(rig.server.connections) < 6


async def test_a_signature_goes_back_with_its_call_to_the_same_model_only(rig):
    signature = {"google": {"thought_signature": "abc"}}
    part = {"id": "", "function": {"name": "read", "arguments": "{}"}, "extra_content": signature}
    rig = rig(raw_stream(delta("stop", tool_calls=[part])), model="gemini:scripted")
    reply = await rig.ask()
    await rig.ask("Hello.", reply.message, result_of(reply))
    assert rig.sent.messages[1]["tool_calls"][0]["extra_content"] == signature
    foreign = replace(reply.message, provider_data={**reply.message.provider_data, "model": "x"})
    await rig.ask("Hello.", foreign, result_of(reply))
    assert "extra_content" not in rig.sent.messages[1]["tool_calls"][0]


@pytest.mark.parametrize("indexes", [(1, 2), (0, 0), (None, None)])
async def test_calls_stay_apart_however_they_are_numbered(chat, indexes):
    events = []
    for index, name in zip(indexes, "ab", strict=True):
        opening = {"index": index, "id": name, "function": {"name": "read", "arguments": '{"p": '}}
        ending = {"index": index, "function": {"arguments": f'"{name}"}}'}}
        events += [delta(tool_calls=[opening]), delta(tool_calls=[ending])]
    reply = await chat(raw_stream(*events, delta("tool_calls"))).ask()
    assert [c.arguments for c in reply.message.calls] == ['{"p": "a"}', '{"p": "b"}']


async def test_ids_are_unique_and_not_empty(chat):
    calls = [replace(call("read"), id=id) for id in ["", "same", "same", "old"]]
    earlier = Message("assistant", "", (ToolCall("old", "read", "{}"),))
    reply = await chat(calls).ask("Hello.", earlier, Message("tool", "", call_id="old"))
    assert len({c.id for c in reply.message.calls} - {"", "old"}) == 4


@pytest.mark.parametrize("finish", ["length", "stop"])
async def test_a_cut_call_is_not_repaired_nor_sent_back_broken(chat, finish):
    rig = chat(scripted.cut(call("write", path="a", content="x" * 40), finish))
    reply = await rig.ask()
    assert reply.message.calls[0].arguments.endswith("xx")
    assert reply.cut == (finish == "length")
    await rig.ask("Hello.", reply.message, result_of(reply))
    assert rig.sent.messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_a_reply_that_fills_its_limit_is_cut_whatever_it_says(chat):
    rig = chat(say("Half", usage=(10, 50)), models={"scripted": {"max_output": 50}})
    assert (await rig.ask()).cut


async def test_an_empty_reply_is_returned(chat):
    assert (await chat(scripted.empty()).ask()).message == Message("assistant", "")


async def test_endless_text_is_broken_off(chat):
    reply = await chat(scripted.endless()).ask()
    assert reply.cut
    assert len(reply.message.text) < 5000 < reply.usage.output_tokens


async def test_endless_arguments_are_broken_off(chat):
    reply = await chat(say(scripted.broken_call("write", "x" * 4000), ending="endless")).ask()
    assert reply.cut
    assert len(reply.message.calls[0].arguments) < 5000


async def test_a_server_that_does_not_stream(chat):
    whole = {"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}
    assert (await chat(http_error(200, body=whole)).ask()).message.text == "Whole."


async def test_usage_is_estimated_where_the_server_gives_none(chat):
    usage = (await chat(say("x" * 400, usage=False)).ask("y" * 4000)).usage
    assert 1000 <= usage.input_tokens < 1100
    assert 100 <= usage.output_tokens < 110


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<think>Hm.\nSo.</think>\n\nDone.", "Done."),
        ("Hm.\n</think>\nDone.", "Done."),
        ("<think>Never closed", ""),
        ("It strips `<think>x</think>` tags.", "It strips `<think>x</think>` tags."),
    ],
)
@pytest.mark.filterwarnings("error")
async def test_thinking_is_stripped(chat, written, text):
    assert (await chat(written).ask()).message.text == text


async def test_text_streams_in_few_events_and_secrets_go_nowhere(chat):
    text = f"The key is {KEY}. " * 5
    answer = say([text, call("read", path=KEY)], piece=4, pause=0.015)
    rig = chat(answer, secrets=[KEY])
    reply = await rig.ask(f"Use {KEY}.")
    assert rig.sent.last == f"Use {REDACTED}."
    assert (reply.message.text, reply.message.calls[0].parsed()) == (text, {"path": KEY})
    assert rig.events[-1].text == text.replace(KEY, REDACTED)
    assert rig.events[-1].text.startswith("".join(event.text for event in rig.seen(TextStreamed)))
    assert 1 <= len(rig.seen(TextStreamed)) <= 4 * rig.events[-1].seconds
    await rig.ask("Hello.", reply.message, result_of(reply))
    assert KEY not in repr([rig.sent.messages, rig.events])


async def test_images_follow_the_results_of_their_calls(chat):
    rig = chat("Seen.")
    calls = (ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}"))
    await rig.ask(
        Message("user", "Look.", images=(PICTURE,)),
        Message("assistant", "", calls),
        Message("tool", "A picture.", call_id="a", images=(PICTURE,)),
        Message("tool", "Text.", call_id="b"),
    )
    sent = rig.sent.messages
    assert [m["role"] for m in sent] == ["user", "assistant", "tool", "tool", "user"]
    for message in sent[0], sent[-1]:
        assert message["content"][1]["image_url"]["url"] == "data:image/png;base64,cGljdHVyZQ=="


async def test_a_model_that_cannot_see_gets_a_line_of_text(chat):
    rig = chat("Fine.", models={"scripted": {"vision": False}})
    await rig.ask(Message("user", "Look.", images=(PICTURE,)))
    assert "cannot see" in rig.sent.messages[0]["content"]


async def test_a_refused_image_is_left_out(chat):
    rig = chat(http_error(500, "image input is not supported"), "Fine.")
    await rig.ask(Message("user", "Look.", images=(PICTURE,)))
    assert not (await rig.models.get().limits()).vision
    assert "cannot see" in rig.sent.messages[0]["content"]


async def test_middleware_wraps_in_order_and_may_answer_itself(rig):
    class Sign(Middleware):
        def __init__(self, mark):
            self.mark = mark

        async def model(self, request, call):
            text = request.messages[0].text
            if text == "Known.":
                return Reply(Message("assistant", "Cached."), Usage(), "cache")
            return await call(replace(request, messages=(Message("user", text + self.mark),)))

    rig = rig("Fine.", registry={"middleware": [Sign("1"), Sign("2")]})
    await rig.ask("Hi")
    await rig.ask("Known.")
    assert [request.last for request in rig.server.requests] == ["Hi12"]
    assert [event.text for event in rig.seen(ModelReplied)] == ["Fine.", "Cached."]


@pytest.mark.slow
async def test_256_requests_are_in_flight_at_once(chat):
    everyone = threading.Barrier(256, timeout=60)
    rig = chat(lambda request: str(everyone.wait()))
    replies = await asyncio.gather(*(rig.ask() for _ in range(256)))
    assert len({reply.message.text for reply in replies}) == 256


async def test_models_that_need_the_responses_api_use_it(rig):
    item = {"type": "function_call", "id": "f", "call_id": "c", "name": "read", "arguments": ""}
    usage = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
    response = {"id": "r", "model": "m", "status": "completed", "output": [item], "usage": usage}
    place = {"output_index": 0, "item_id": "f"}
    stream = raw_stream(
        {"type": "response.output_item.added", "item": item, **place},
        {"type": "response.function_call_arguments.delta", "delta": '{"path": "a"}', **place},
        {"type": "response.completed", "response": response},
    )
    rig = rig(stream, model="openai:gpt-5-codex")
    reply = await rig.ask()
    assert reply.message.calls == (ToolCall("c", "read", '{"path": "a"}'),)
    assert reply.usage.tokens == 11
    await rig.ask("Hello.", reply.message, result_of(reply))
    kinds = [item.get("type") for item in rig.sent.body["input"]]
    assert kinds[1:] == ["function_call", "function_call_output"]
    assert rig.sent.body["store"] is False


async def test_responses_that_number_no_item_as_llama_server_streams_them(rig):
    item = {"type": "function_call", "call_id": "fc_1", "name": "read", "arguments": "{}"}
    stream = raw_stream(
        {"type": "response.output_item.added", "item": {**item, "arguments": ""}},
        {"type": "response.function_call_arguments.delta", "delta": "{}", "item_id": "fc_1"},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"output": [item]}},
    )
    reply = await rig(stream, models={"scripted": {"api": "responses"}}).ask()
    assert reply.message.calls == (ToolCall("fc_1", "read", "{}"),)


async def test_a_whole_reply_needs_no_finish_reason(chat):
    whole = {"choices": [{"message": {"content": "Whole."}, "finish_reason": ""}]}
    assert (await chat(http_error(200, body=whole)).ask()).message.text == "Whole."


async def test_the_probe_says_how_the_model_answered(rig):
    line = str(await probe(rig(call("ready"), context_window=9000).config))
    assert all(part in line for part in ["openai:scripted", "called a tool", "9,000"])
