import json
from dataclasses import replace

import pytest

from agentflow.core.errors import ModelRefused, RunHalted
from agentflow.core.messages import Message, ToolCall
from tests.models import services
from tests.support.errors import has_code
from tests.support.model_server import call, http_error, raw_stream, say

KEY = "made-up-key-0123456789"
SIGNED = {
    "anthropic:claude-sonnet-5-6": services.Anthropic,
    "openai:gpt-5.6-terra": services.Responses,
    "openrouter:anthropic/claude-sonnet-5.6": services.OpenRouter,
}


def reading(request):
    return call("read", path="a")


async def converse(rig, turns):
    messages = [Message("user", "Hello.")]
    for _ in range(turns):
        reply = (await rig.ask(*messages)).message
        messages += [reply, *(Message("tool", "Done.", call_id=c.id) for c in reply.calls)]
    return messages


@pytest.mark.parametrize("model", SIGNED)
async def test_signed_reasoning_that_holds_a_key_is_left_out_and_not_altered(rig, model):
    service = SIGNED[model](reading, f"The key is {KEY}.")
    rig = rig(service, model=model, secrets=[KEY])
    await converse(rig, 3)
    assert (service.violations, service.returned) == ([], [[], [], []])
    assert KEY not in json.dumps(rig.sent.body)


@pytest.mark.parametrize("model", SIGNED)
async def test_reasoning_that_the_server_refuses_after_all_is_left_out_from_then_on(rig, model):
    service = SIGNED[model](reading)
    rig = rig(service, model=model)
    messages = await converse(rig, 2)
    service.given[:] = [[{}, None]] * 2  # As when the key is now another account's.
    reply = (await rig.ask(*messages)).message
    await rig.ask(*messages, reply, Message("tool", "Done.", call_id=reply.calls[0].id))
    assert (len(service.violations), service.returned[2:]) == (1, [[], [2]])


async def test_a_refusal_that_only_sounds_like_one_of_reasoning_is_final(rig):
    rig = rig(say("Fine.", reasoning="Hm."), http_error(400, "Bad signature."))
    with pytest.raises(ModelRefused, match="Bad signature"):
        await converse(rig, 2)
    assert len(rig.server.requests) == 3


@pytest.mark.parametrize("model", [*SIGNED, "azure:m"])
async def test_calls_with_another_providers_ids(rig, model):
    service = SIGNED.get(model, services.Azure)(reading)
    rig = rig(service, model=model, env={"AGENTFLOW_API_KEY": KEY})
    rig.config.settings.base_url += "?api-version=2025-04-01-preview" * (model == "azure:m")
    ids = ["functions.read:0", "chatcmpl-tool-" + "0" * 32]
    turn = Message("assistant", "", tuple(ToolCall(id, "read", "{}") for id in ids))
    await rig.ask("Hello.", turn, *(Message("tool", "", call_id=id) for id in ids))
    assert not service.violations


@pytest.mark.parametrize(
    ("model", "reasoning", "returned"),
    [
        ("deepseek:deepseek-v4-pro", {"reasoning_content": "Stored thought."}, True),
        ("anthropic:claude-sonnet-4-5", {"thinking": [{"thinking": "Stored thought."}]}, False),
    ],
)
async def test_reasoning_as_earlier_versions_stored_it(rig, model, reasoning, returned):
    service = (services.DeepSeek if returned else services.Anthropic)(reading)
    service.given.append("Stored thought.")
    data = {"model": model, "reasoning": reasoning, "call_extras": {}}
    turn = Message("assistant", "", (ToolCall("a", "read", "{}"),), provider_data=data)
    rig = rig(service, model=model)
    await rig.ask("Hello.", turn, Message("tool", "Done.", call_id="a"))
    assert not service.violations
    assert ("Stored thought." in json.dumps(rig.sent.body)) == returned


async def test_deepseek_keeps_its_thinking_on_messages_when_the_history_changes(rig):
    service = services.Anthropic(reading)
    service.before = lambda request, turn: None
    rig = rig(service, model="anthropic:deepseek-v4-pro")
    _, *rest = await converse(rig, 1)
    await rig.ask("A summary.", *rest)
    assert service.returned[-1] == [0]


async def test_text_that_a_middleware_changed_goes_back_as_changed(rig):
    first, second = (services.Responses(lambda request: "Long answer.") for _ in range(2))
    second.check = lambda request: []
    rig = rig(first, second, model="openai:gpt-6-sol")
    reply = await rig.ask()
    await rig.ask("Hello.", replace(reply.message, text="Short."), "Go on.")
    assert rig.sent.body["input"][2]["content"][0]["text"] == "Short."


async def test_thinking_counts_towards_the_cost_limit(rig):
    prices = {"m": {"input_price": 0, "output_price": 1000}}
    rig = rig(services.Gemini(reading), model="gemini:m", models=prices, max_cost=1)
    with pytest.raises(RunHalted, check=has_code("budget_limit")):
        await converse(rig, 100)
    tokens = len(rig.server.requests) * (services.THINKING_TOKENS + services.ANSWER_TOKENS)
    assert 800 < tokens <= 1000


async def test_a_reply_that_is_cut_while_it_thinks_leaves_no_lone_reasoning(rig):
    item = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}
    usage = {"input_tokens": 9, "output_tokens": 500}
    cut = raw_stream(
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.incomplete", "response": {"output": [item], "usage": usage}},
    )
    rig = rig(cut, model="openai:gpt-6-sol")
    reply = await rig.ask()
    assert (reply.cut, reply.usage.output_tokens) == (True, 500)
    await rig.ask("Hello.", reply.message, "Again.")
    assert [item.get("role") for item in rig.sent.body["input"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("model", SIGNED)
async def test_a_lone_surrogate_in_a_call_does_not_stop_the_conversation(rig, model):
    rig = rig(SIGNED[model](lambda request: "Fine."), model=model)
    turn = Message("assistant", "", (ToolCall("a", "read", '{"a": "\ud83d", "b": "\\ud83d"}'),))
    reply = await rig.ask("Hello.", turn, Message("tool", "Done.", call_id="a"))
    assert reply.message.text.endswith("Fine.")


async def test_a_server_that_never_takes_reasoning_back_is_refused_only_twice(rig):
    count = iter(range(99))

    def script(request):
        if any("reasoning_content" in message for message in request.messages):
            return http_error(400, "property 'reasoning_content' is unsupported")
        return say(call("read", path="a"), reasoning=f"Thought {next(count)}.")

    rig = rig(script)
    messages = [Message("user", "Hello.")]
    for _ in range(6):
        reply = (await rig.ask(*messages)).message
        messages += [reply, Message("tool", "Done.", call_id=reply.calls[0].id)]
    assert len(rig.server.requests) == 8
