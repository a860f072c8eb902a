import json

import pytest

from agentflow.core.errors import ModelRefused
from agentflow.core.events import Remark
from agentflow.settings.load import load_config
from agentflow.settings.stored import storable
from tests.models import services
from tests.support import cli
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, http_error, plan
from tests.support.repos import write_files
from tests.support.runs import task, write


def any_api(request):
    by_route = {"/v1/messages": services.Anthropic, "/v1/responses": services.Responses}
    return by_route.get(request.path, services.Chat)(lambda request: "Fine.")


@pytest.mark.parametrize(
    ("model", "api", "route"),
    [
        ("openai:gpt-4o", None, "chat/completions"),
        ("openai:gpt-5.5", None, "chat/completions"),
        ("openai:gpt-5.6-luna", None, "responses"),
        ("openai:gpt-6.2-sol", None, "responses"),
        ("openai:gpt-5.6-luna", "chat", "chat/completions"),
        ("openrouter:openai/gpt-5.6", None, "chat/completions"),
        ("bedrock:anthropic.claude-sonnet-5-6", None, "chat/completions"),
        ("vertex:claude-sonnet-5-6", None, "chat/completions"),
        ("groq:m", "responses", "responses"),
        ("nvidia:m", "responses", "responses"),
        ("deepseek:m", "messages", "messages"),
        ("anthropic:m", None, "messages"),
    ],
)
async def test_the_api_at_an_address_of_the_users(rig, model, api, route):
    rig = rig(any_api, model=model, models={model: {"api": api}})
    assert (await rig.ask()).message.text.endswith("Fine.")
    assert [request.path for request in rig.server.requests] == [f"/v1/{route}"]


async def test_a_model_that_asks_for_responses_is_moved_there_once(rig):
    rig = rig(services.Responses(lambda request: "Fine."), model="azure:any-deployment")
    await rig.ask()
    await rig.ask()
    assert [r.path.split("/")[-1] for r in rig.server.requests] == [
        "completions",
        *["responses"] * 2,
    ]
    assert not rig.seen(Remark)


async def test_an_api_that_the_user_chose_is_kept(rig):
    rig = rig(services.Responses(lambda request: "Fine."), models={"scripted": {"api": "chat"}})
    with pytest.raises(ModelRefused, match="/v1/responses"):
        await rig.ask()


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("nvidia:m", {"reasoning_effort": "low"}),
        ("openai:m", {"reasoning_effort": "low"}),
        ("openrouter:m", {"reasoning": {"effort": "low"}}),
        ("openai:gpt-6-sol", {"reasoning": {"effort": "low"}}),
        ("anthropic:claude-opus-4-6", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-5-6", {"thinking": {"type": "adaptive"}}),
        (
            "anthropic:claude-haiku-4-5-20251001",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
    ],
)
async def test_a_models_options_reach_its_server(rig, model, fields):
    headers = {"X-Team": "a", "X-Pass": "is ${GATE}"}
    given = {"effort": "low", "temperature": 0, "extra_body": {"top_k": 7}, "headers": headers}
    rig = rig(
        any_api, model=model, effort="high", models={model: given}, env={"GATE": "0pen-sesame"}
    )
    await rig.ask("It is 0pen-sesame.")
    assert rig.sent.body.items() >= {**fields, "temperature": 0, "top_k": 7}.items()
    assert (rig.sent.headers["X-Team"], rig.sent.headers["X-Pass"]) == ("a", "is 0pen-sesame")
    assert "0pen-sesame" not in json.dumps(rig.sent.body)


async def test_nothing_is_sent_that_was_not_set(chat):
    rig = chat("Fine.")
    await rig.ask()
    assert not {"temperature", "reasoning_effort", "reasoning"} & rig.sent.body.keys()


async def test_extra_body_adds_to_a_field_or_removes_it(rig):
    body = {"reasoning": {"summary": "auto"}, "include": None}
    rig = rig(any_api, effort="high", models={"scripted": {"api": "responses", "extra_body": body}})
    await rig.ask()
    assert rig.sent.body["reasoning"] == {"effort": "high", "summary": "auto"}
    assert "include" not in rig.sent.body


async def test_a_header_can_take_the_keys_place(chat):
    given = {"scripted": {"headers": {"authorization": "Basic abc"}}}
    rig = chat("Fine.", models=given, env={"AGENTFLOW_API_KEY": "made-up-0123"})
    await rig.ask()
    assert rig.sent.headers.getall("Authorization") == ["Basic abc"]


async def test_a_model_without_effort_works_and_the_user_is_told_once(chat):
    refused = http_error(400, "Unrecognized request argument supplied: reasoning_effort")
    rig = chat(lambda r: refused if "reasoning_effort" in r.body else "Fine.", effort="high")
    await rig.ask()
    await rig.ask()
    assert (len(rig.server.requests), len(rig.seen(Remark))) == (3, 1)


@pytest.mark.parametrize("value", ["", "two\nlines"])
async def test_a_header_whose_variable_is_unusable_is_refused_at_the_start(rig, value):
    rig = rig("", models={"scripted": {"headers": {"X-Pass": "${GATE}"}}}, env={"GATE": value})
    with refusal("bad_header", "GATE"):
        rig.models.get()


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("effort: most", "'low', 'medium' or 'high'"),
        ("temperature: -1", "temperature"),
        ("extra_body: {max_tokens: 9}", "max_output"),
        ("extra_body: {model: other}", "`model`"),
        ("headers: {Host: other}", "Host"),
        ("headers: {'X {a}': b}", "X {a}"),
        ('headers: {X-A: "a\\nb"}', "one line"),
    ],
)
def test_options_that_cannot_be_sent(repo, text, naming):
    write_files(repo, {"agentflow.yaml": f"models:\n  m:\n    {text}\n"})
    with refusal("bad_value", f"agentflow.yaml:3.*{naming}"):
        load_config(repo)


def test_plain_options_need_no_trust(repo):
    headers = "{X-Version: 1.10, X-Team: a}"
    text = f"models: {{m: {{extra_body: {{top_k: 7}}, headers: {headers}}}}}"
    write_files(repo, {"agentflow.yaml": text})
    resumed = load_config(repo, stored=storable(load_config(repo))).settings.models["m"]
    assert resumed.headers == {"X-Version": "1.10", "X-Team": "a"}


@pytest.mark.slow
def test_the_effort_option_wins_and_a_resume_can_change_it(repo):
    write_files(repo.parent, {"state/agentflow.yaml": "models: {scripted: {effort: medium}}"})
    script = by_task({None: [plan(task("a")), "Done."], "a": [write("a.txt", "a\n"), "Done."]})

    def model(request):
        halt = request.task and request.body["reasoning_effort"] == "high"
        return http_error(402) if halt else script(request)

    with ModelServer(model) as server:
        cli.agentflow(repo, "deploy", "-t", "Write.", "--effort", "high", env=server.env)
        done = cli.agentflow(repo, "resume", "--effort", "low", env=server.env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [r.body["reasoning_effort"] for r in server.requests] == ["high"] * 2 + ["low"] * 3


@pytest.mark.parametrize(
    "header", ["Helicone-Auth: Bearer {}", "Cookie: session={}", "X-Auth: {}", "Api-Key: {}"]
)
def test_a_headers_literal_secret_is_not_stored(repo, header):
    secret = "sk-q7Lm2Xv9Rb4Tn8Kc5Wd3"
    text = f"models:\n  m:\n    headers:\n      {header.format(secret)}\n"
    write_files(repo.parent, {"state/agentflow.yaml": text})
    stored = storable(config := load_config(repo))
    assert secret not in json.dumps(stored)
    assert load_config(repo, stored=stored).settings.models == config.settings.models
