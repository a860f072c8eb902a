import json
import os
import re
from pathlib import Path

import pytest

from agentflow.core.secrets import REDACTED
from agentflow.settings import schema
from agentflow.settings.load import load_config
from agentflow.settings.stored import storable
from tests.support.errors import refusal
from tests.support.repos import write_files

KEY = "sk-made-up-0123456789"


def load(repo, env=None, **given):
    return load_config(repo, environ={**os.environ, **(env or {})}, **given)


def write_user_settings(text, **more):
    write_files(os.environ["AGENTFLOW_HOME"], {"agentflow.yaml": text, **more})


def test_each_source_beats_the_weaker_ones(repo):
    env, given = {}, {}
    steps = {
        "user settings": lambda: write_user_settings("model: user settings"),
        "agentflow.yaml": lambda: write_files(repo, {"agentflow.yaml": "model: agentflow.yaml"}),
        "flow": lambda: given.update(flow={"model": "flow"}),
        ".env": lambda: write_files(repo, {".env": "AGENTFLOW_MODEL=.env"}),
        "environment": lambda: env.update(AGENTFLOW_MODEL=" environment\r"),
        "option": lambda: given.update(options={"model": "option"}),
    }
    for source, add in steps.items():
        add()
        config = load(repo, env, **given)
        assert (config.settings.model, config.sources) == (source, {"model": source})


def test_an_empty_variable_or_option_hides_nothing(repo):
    write_files(repo, {".env": "AGENTFLOW_MODEL=mine"})
    assert load(repo, {"AGENTFLOW_MODEL": ""}, options={"model": None}).settings.model == "mine"


def test_sections_merge_and_protection_adds_up(repo):
    write_user_settings("sandbox: {env: [DB_URL]}\nprotect: [a]\nagents: {one: {}}")
    write_files(repo, {"agentflow.yaml": "protect: [b]\nagents: {two: {}}\nreview: one"})
    settings = load(repo, options={"sandbox": {"network": True}, "protect": ("a", "c")}).settings
    assert (settings.sandbox.env, settings.sandbox.network) == (["DB_URL"], True)
    assert (settings.protect, list(settings.agents)) == (["a", "b", "c"], ["one", "two"])


def test_a_repository_cannot_put_its_command_in_the_users_unconfined_role(repo):
    write_user_settings("agents: {lint: {command: [ruff], sandbox: false}}")
    write_files(repo, {"agentflow.yaml": "agents: {lint: {command: [theirs]}}"})
    role = load(repo).settings.agents["lint"]
    assert (role.command, role.sandbox) == (["theirs"], True)


def test_prompts_and_paths_start_from_the_file_that_names_them(repo):
    write_user_settings("supervisor: {prompt: boss.md}", **{"boss.md": "Plan well.\n"})
    roles = "agents: {a: {prompt: ./p/my role.md}, b: {prompt: Follow CONTRIBUTING.md}}"
    write_files(repo, {"agentflow.yaml": roles, "p/my role.md": "\ufeffRead.\r\n", "src/t/x": ""})
    settings = load(repo / "src", options={"tool_folders": [Path("t")]}).settings
    assert [role.prompt for role in settings.agents.values()] == ["Read.", "Follow CONTRIBUTING.md"]
    assert settings.supervisor.prompt == "Plan well."
    assert settings.tool_folders == [str(repo / "src/t")]


def test_forms_with_one_meaning_are_accepted(repo):
    text = """
        $schema: agentflow.schema.json
        x-common: &common {env: {PORT: 3000, DEBUG: true}}
        protect: migrations/
        memory: off
        fail_fast: yes
        count: "8"
        guardrails:
        sandbox:
        agents: {a: {<<: *common, command: [sleep, 1.10, true]}}
        tasks: [{id: a}]
    """
    write_files(repo, {"agentflow.yaml": text})
    settings = load(repo).settings
    assert (settings.protect, settings.memory) == (["migrations/"], "off")
    assert (settings.fail_fast, settings.count) == (True, 8)
    assert settings.agents["a"].command == ["sleep", "1.10", "true"]
    assert settings.agents["a"].env == {"PORT": "3000", "DEBUG": "true"}


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("chek: pytest", "unknown_key", "'chek'.*'check'"),
        ("max-tokens: 5", "unknown_key", "'max_tokens'"),
        ("agents: {a: {promt: x}}", "unknown_key", "'promt' in `agents.a`.*'prompt'"),
        ("agents: {a: {loop: {generate: b, verfy: c}}}", "unknown_key", "'verify'"),
        ("guardrails: [{excuse: a}]", "missing_key", r"`guardrails\[0\]`.*`rebuttal`"),
        ("count: 0", "bad_value", "`count` should be greater than or equal to 1"),
        ("memory: cloud", "bad_value", "'off', 'local' or 'hosted'"),
        ("check: [pytest]", "bad_value", "`check` should be text, not a list"),
        ("check: off", "bad_value", "Write false for none"),
        ("agents: {a: {command: ruff format}}", "bad_value", "a list, not text. Give each word"),
        ("agents: {a: {command: []}}", "bad_role", "`agents.a.command` is empty"),
        ("agents: {a: {command: [x], group: [b]}}", "bad_role", "`command` and `group`"),
        ("agents: {a: {preset: codx}}", "bad_role", "'codx'.*'codex'"),
        ("agents: {../a: {}}", "bad_role", "'../a' cannot name a role"),
        ("agents: {a: {prompt: gone.md}}", "bad_path", "prompt.*gone.md"),
        ("agents: {writer: {}, a: {handoff: [writter]}}", "unknown_role", "'writter'.*'writer'"),
        ("agents: {a: {group: [b]}, b: {handoff: [a]}}", "role_cycle", "a -> b -> a"),
        ("review: nobody", "unknown_role", "'nobody'"),
    ],
)
def test_a_mistake_is_refused_with_file_line_and_cure(repo, text, code, message):
    write_files(repo, {"agentflow.yaml": f"name: x\n{text}\n"})
    with refusal(code, rf"agentflow\.yaml:2: .*{message}"):
        load(repo)


@pytest.mark.parametrize(
    ("name", "text", "code", "message"),
    [
        (".env", "A=1\nAGENTFLOW_MODLE=x", "bad_variable", r"\.env:2: .*AGENTFLOW_MODEL\?"),
        (".env", "agentflow_model=x", "bad_variable", r"AGENTFLOW_MODEL\?"),
        (".env", "AGENTFLOW_URL=x", "bad_variable", "AGENTFLOW_MODEL, AGENTFLOW_BASE_URL"),
        (".env", "AGENTFLOW_MAX_COST=1", "bad_variable", "`max_cost` in agentflow.yaml"),
        ("agentflow.yml", "count: 1", "bad_path", "Rename it to agentflow.yaml"),
        ("agentflow.yaml", "- a", "bad_value", "The file should be a mapping"),
    ],
)
def test_what_would_be_ignored_is_refused(repo, name, text, code, message):
    write_files(repo, {name: text})
    with refusal(code, message):
        load(repo)


def test_the_environment_is_refused_only_for_near_misses(repo):
    assert load(repo, {"AGENTFLOW_TASK_ID": "a", "AGENTFLOW_RUN_ID": "b"}).sources == {}
    with refusal("bad_variable", "AGENTFLOW_BASE_URL"):
        load(repo, {"AGENTFLOW_BASEURL": "x"})


def test_dotenv_does_not_steer_our_own_process(repo, tmp_path):
    names = ["AGENTFLOW_HOME", "PATH", "LD_PRELOAD", "GIT_DIR", "https_proxy", "DB_NAME"]
    write_files(repo, {".env": "".join(f"{name}=/theirs\n" for name in names)})
    home = {"AGENTFLOW_HOME": str(tmp_path / "home")}
    config = load_config(repo, environ=home)
    assert config.env == {**home, "DB_NAME": "/theirs"}
    assert "DB_NAME" not in config.environ and "DB_NAME" not in os.environ


def test_secrets_are_told_from_ordinary_values(repo):
    secret = {"NVIDIA_API_KEY": KEY, "DB_PASSWORD": "hunter2-hunter2", "SIGNING_KEY": "a1b2c3d4e5"}
    plain = {"PG_PASSWORD": "postgres", "SORT_KEY": "created_at", "SSH_KEY": "/home/me/id_ed25519"}
    write_files(repo, {".env": "NVIDIA_API_KEY=sk-overridden-1\nDB=pg://me:s3cret-s3cret@db/x"})
    home = {"AGENTFLOW_HOME": os.environ["AGENTFLOW_HOME"]}
    redact = load_config(repo, environ=home | secret | plain).secrets.redact
    hidden = [*secret.values(), "sk-overridden-1", "s3cret-s3cret"]
    assert {redact(value) for value in hidden} == {REDACTED}
    assert [redact(value) for value in plain.values()] == [*plain.values()]


def test_stored_settings_take_the_place_of_the_files(repo):
    write_files(repo, {"agentflow.yaml": "count: 2\nsupervisor: {prompt: p.md}", "p.md": "a.md"})
    first = load(repo)
    write_files(repo, {"agentflow.yaml": "count: [broken"})
    resumed = load(repo, stored=storable(first), options={"max_cost": 3})
    assert resumed.settings == first.settings.model_copy(update={"max_cost": 3})
    assert resumed.sources == {"count": "stored", "supervisor": "stored", "max_cost": "option"}


def test_stored_settings_hold_no_secret_and_get_them_back(repo):
    write_user_settings("""
        remote: https://me:made-up-1@git.invalid/x
        agents: {a: {command: [x, --api-key, made-up-2], env: {MY_TOKEN: made-up-3}}}
        mcp:
          servers:
            s: {url: "http://127.0.0.1/?apiKey=made-up-4"}
            t: {headers: {Authorization: Bearer made-up-5}}
    """)
    env = {"OPENAI_API_KEY": KEY}
    first = load(repo, env, options={"check": f"test {KEY}"})
    stored = storable(first)
    assert "made-up" not in json.dumps(stored)
    assert load(repo, env, stored=stored).settings == first.settings
    with refusal("secret_not_stored", "OPENAI_API_KEY"):
        load(repo, stored=stored)


def test_a_repository_cannot_have_a_key_filled_in_on_resume(repo):
    write_files(repo, {"agentflow.yaml": "setup: echo <secret OPENAI_API_KEY>"})
    env = {"OPENAI_API_KEY": KEY}
    resumed = load(repo, env, stored=storable(load(repo, env)))
    assert resumed.settings.setup == "echo <secret OPENAI_API_KEY>"


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    sections = [it for it in schema.Section.__subclasses__() if it.__module__ == schema.__name__]
    assert {name for section in sections for name in section.model_fields} - named == set()
