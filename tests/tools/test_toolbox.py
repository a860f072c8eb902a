import asyncio
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.errors import RunHalted, ToolError
from agentflow.core.events import ToolFinished, ToolStarted
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.secrets import REDACTED
from agentflow.tools.arguments import parse_arguments
from tests.support.tools import Caller

KEY = "made-up-key-0123456789"
SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer"},
        "loud": {"type": "boolean"},
        "mode": {"enum": ["a", "b"]},
        "sizes": {"type": "array", "items": {"type": "number"}},
        "owner": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "linked": {"$ref": "#/$defs/Anything"},
        "free": True,
    },
    "required": ["text"],
    "additionalProperties": False,
}


def echo(name="echo", schema=SCHEMA):
    async def run(arguments):
        return ToolResult(json.dumps(arguments))

    return Tool(ToolSpec(name, "", schema), run)


def raising(error):
    async def run(_):
        raise error

    return Tool(ToolSpec("bad", "", {}), run)


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({"count": "5"}, {"count": 5}),
        ({"count": 5.0}, {"count": 5}),
        ({"count": None}, {}),
        ({"owner": None}, {"owner": None}),
        ({"loud": "False"}, {"loud": False}),
        ({"sizes": '[1, "2.5"]'}, {"sizes": [1, 2.5]}),
        ({"text": 404}, {"text": "404"}),
        ({"text": '{"a": 1}'}, {"text": '{"a": 1}'}),
        ({"linked": [1], "free": "2"}, {"linked": [1], "free": "2"}),
    ],
)
async def test_what_models_commonly_send_is_accepted(sent, received):
    text = await Caller([echo()]).ok("echo", **{"text": "x", **sent})
    assert text == json.dumps({"text": "x", **received})


@pytest.mark.parametrize("arguments", ["", " ", "{}", "null", '"{}"'])
async def test_a_tool_without_parameters_takes_empty_arguments(arguments):
    assert await Caller([echo(schema={})]).raw("echo", arguments) == ToolResult("{}")


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ('{"text": "cut of', "invalid_json", "JSON"),
        ('{"text": "x",}', "invalid_json", "JSON"),
        ("{'text': 'x'}", "invalid_json", "JSON"),
        ('{"text": "x", "count": NaN}', "invalid_json", "JSON"),
        pytest.param("[" * 100_000, "invalid_json", "JSON", id="deep"),
        ('["x"]', "bad_arguments", "must be of type object"),
        (
            '{"txt": "x"}',
            "bad_arguments",
            "`text` is missing. `txt` is unknown. Parameters: text, count?",
        ),
        ('{"text": null}', "bad_arguments", "`text` must be of type string, not null"),
        ('{"text": "x", "count": true}', "bad_arguments", "`count` must be of type integer"),
        ('{"text": "x", "count": 1.5}', "bad_arguments", "`count` must be of type integer"),
        (
            '{"text": "x", "sizes": [1, "big"]}',
            "bad_arguments",
            "`sizes[1]` must be of type number",
        ),
        ('{"text": "x", "mode": "c"}', "bad_arguments", 'one of "a", "b"'),
    ],
)
async def test_bad_arguments_come_back_with_their_cause(arguments, code, cause):
    caller = Caller([echo()], needs_approval=["echo"])
    result = await caller.raw("echo", arguments)
    assert (result.failed, result.code) == (True, code)
    assert cause in result.text
    assert [type(event) for event in caller.events] == [ToolStarted, ToolFinished]
    assert not caller.asked


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["count", "loud", "sizes", "owner"]), JSON, max_size=2))
def test_accepted_arguments_satisfy_a_full_validator(arguments):
    import jsonschema

    try:
        accepted = parse_arguments(json.dumps({"text": "x", **arguments}), SCHEMA)
    except ToolError:
        return
    jsonschema.validate(accepted, SCHEMA)


async def test_an_unknown_tool_gets_the_known_ones_in_a_fixed_order():
    caller = Caller([echo("z"), echo("m")])
    caller.toolbox.add(echo("a"))
    caller.toolbox.add(echo("z"))
    assert [spec.name for spec in caller.toolbox.specs] == ["z", "m", "a"]
    assert "Tools: z, m, a." in await caller.fails("other", "unknown_tool")


async def test_a_crash_is_a_failed_result():
    result = await Caller([raising(KeyError(KEY))], secrets=[KEY]).raw("bad", "")
    assert result == ToolResult(
        f"bad failed with KeyError: '{REDACTED}'", failed=True, code="tool_crashed"
    )


async def test_a_tools_own_code_reaches_its_result():
    await Caller([raising(ToolError("No."))]).fails("bad", "tool_error")
    await Caller([raising(ToolError("No.", code="no_ticket"))]).fails("bad", "no_ticket")


@pytest.mark.parametrize("error", [RunHalted("No budget."), asyncio.CancelledError()])
async def test_a_halt_and_a_cancellation_pass(error):
    with pytest.raises(type(error)):
        await Caller([raising(error)]).raw("bad", "")


async def test_no_part_of_a_key_survives_in_results_events_or_questions():
    caller = Caller([echo()], secrets=[KEY], max_chars=100, needs_approval=["echo"])
    text = await caller.ok("echo", text=KEY * 50)
    assert "characters left out" in text
    assert "made-up" not in f"{text} {caller.events} {caller.asked}"
    assert "6789" not in f"{text} {caller.events} {caller.asked}"


async def test_events_name_the_call_in_text_that_can_be_encoded():
    caller = Caller([echo()])
    await caller.ok("echo", text="first \ud800\nsecond")
    started, finished = caller.events
    assert (started.task, started.call, started.brief) == ("api", "call-1", "first ?")
    assert (finished.name, finished.failed) == ("echo", False)


async def test_a_declined_call_does_not_run():
    caller = Caller([raising(RunHalted("It ran."))], granted=False, needs_approval=["bad"])
    assert "of bad" in await caller.fails("bad", "declined", path="x")
    assert caller.asked == ['bad {"path": "x"}']


async def test_the_first_middleware_is_outermost():
    class Tag(Middleware):
        def __init__(self, tag):
            self.tag = tag

        async def tool(self, request, call):
            arguments = {"text": request.arguments["text"] + self.tag}
            result = await call(replace(request, arguments=arguments))
            return replace(result, text=result.text + self.tag)

    caller = Caller([echo()], middleware=[Tag("1"), Tag("2")])
    assert await caller.ok("echo", text="") == '{"text": "12"}21'
