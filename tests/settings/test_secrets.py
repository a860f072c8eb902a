"""Which values of an environment file are secret, however the file is written."""

import json
import os
import string

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from agentflow.core.secrets import REDACTED, Secret, Secrets
from agentflow.core.text import clip, headline
from agentflow.models.providers import PROVIDERS
from agentflow.settings.env_files import OWN_KEY_AT_TOP
from agentflow.settings.load import load_config
from agentflow.settings.secret_values import variable_secrets
from agentflow.settings.stored import storable
from tests.support.errors import refusal
from tests.support.repos import commit_files, write_files

TOKEN = "q7Lm2Xv9Rb4Tn8Kc5Wd3"


def load(repo, files=None, **how):
    write_files(repo, {".worktreeinclude": "local/\n", **(files or {})})
    environ = {name: os.environ[name] for name in ("AGENTFLOW_HOME", "PATH")}
    return load_config(repo, environ=environ, **how)


def secrets_of(line):
    secrets = Secrets()
    secrets.extend(variable_secrets(*line.split("=", 1), "a test"))
    return secrets


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("DB_PASSWORD_PROD=Summer2024", "Summer2024"),
        ("DB_PW=xkqjzhvw", "xkqjzhvw"),
        ("WIFI=correct-horse-battery", "correct-horse-battery"),
        (f"ANYTHING={TOKEN}", TOKEN),
        (f"API_KEYS=first-key-1,{TOKEN}", "first-key-1"),
        (f"ALERTS=https://chat.example/in/{TOKEN}", TOKEN),
        ("ALERT_URL=https://hooks.example/services/a/b", "https://hooks.example/services/a/b"),
        ("SENTRY_DSN=https://abc123@errors.example/1", "https://abc123@errors.example/1"),
        ("DATABASE_URL=postgres://me:p%40ss-w0rd@localhost/app", "p@ss-w0rd"),
        ("DATABASE_URL=postgres://me:postgres@db/app", "postgres://me:postgres@db/app"),
        ("DB_CONNECTION=Server=db;User Id=sa;Password=hunter2;", "hunter2"),
        ("DSN=root:t00rt00r@tcp(db:3306)/app", "t00rt00r"),
        ('ACCOUNT={"type": "service", "client_secret": "made-up-1"}', "made-up-1"),
        ("DB=app/tiger123@orcl", "tiger123"),
        ("ROOTPW=1234abc", "1234abc"),
        ("MAPS=https://maps.example/?id=abcdefg12", "https://maps.example/?id=abcdefg12"),
        ("DB_PASSWORD=${GIVEN:-hunter2}", "hunter2"),
    ],
)
def test_a_secret_is_hidden_wherever_it_is_shown(line, part):
    assert secrets_of(line).redact(f"Refused: {part}, sorry.") == f"Refused: {REDACTED}, sorry."


@pytest.mark.parametrize(
    "line",
    [
        *("PORT=5432", "DEBUG=true", "LOG_LEVEL=debug", "NODE_ENV=production", "RETRY_DELAY=0.5"),
        *("API=http://localhost:3000/api", "WEBHOOK_URL=http://127.0.0.1:9/hook", "TOKEN_TTL=3600"),
        *("API_BASE=https://api.example.com/v1", "S3_OBJECT_KEY=reports/2024/v1", "DB_USER=app"),
        *("SSH_KEY=~/.ssh/id_ed25519", "AWS_REGION=eu-west-1", "ALLOWED=a.com,b.com", "A=${B}"),
        *("AGENTFLOW_MODEL=nvidia:Qwen/Qwen3-Coder-480B-A35B", "MAIL_PASSWORD=null"),
        *("OUTPUT=report.csv", "GOOGLE_APPLICATION_CREDENTIALS=secrets/gcp.json", "PYTHONPATH=src"),
        *("SINCE=2024-01-01", "TEST_DB=sqlite:///:memory:", "DB=mysql://db/app?charset=utf8mb4"),
        *("MODEL=google/claude@20240620", "APP=acme/tool@latest"),
    ],
)
def test_what_is_plainly_no_secret_is_shown(line):
    assert not secrets_of(line).hidden


def test_a_weak_password_garbles_no_code(repo):
    lines = "DB_PASSWORD = 'password'\nPIN=1234\nADMIN_PASS=type\nOLD_PASS=hunter2\n"
    secrets = load(repo, {"local/.env": lines}).secrets
    code = 'def login(password, type=1234):\n    return {"type": "password"}, hunter22\n'
    assert secrets.redact(code) == code
    assert not any(word in secrets.redact(lines) for word in ("password", "1234", "type", "hunter"))
    assert secrets.redact("DB_PASSWORD=password") == f"DB_PASSWORD={REDACTED}"
    event = json.dumps({"type": "Remark", "seq": 1234, "text": "a\nhunter2"})
    redacted = {"type": "Remark", "seq": 1234, "text": f"a\n{REDACTED}"}
    assert json.loads(secrets.redact_json(event)) == redacted


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env.production", f"\ufeffA={TOKEN}\r\nB=2\r\n"),
        ("api/prod.env", f'export A="{TOKEN}" # Live.\n'),
        (".envrc", f"use flake\nif true; then export B=1 A='{TOKEN}'; fi\n"),
        (".env", f"A=old\nA={TOKEN}\n"),
        (".env", f"# A={TOKEN}\n"),
        (".env", f'B="never closed\nA={TOKEN}\n'),
        (".env", f"A: {TOKEN}\n"),
        (".env", f"A=`one\n{TOKEN}`\n"),
        (".env", f'A="-----BEGIN KEY-----\r\n{TOKEN}\r\n-----END KEY-----"\r\n'),
        (".env", f'A="-----BEGIN KEY-----\\n{TOKEN}\\n-----END KEY-----"\n'),
        (".env", b"# caf\xe9\nA=" + TOKEN.encode()),
        ("keys.sh", f"#!/bin/sh\nexport A={TOKEN}\n"),
    ],
)
def test_every_copied_environment_file_is_a_source(repo, name, text):
    assert load(repo, {f"local/{name}": text}).secrets.redact(TOKEN) == REDACTED


PEM = f"-----BEGIN PRIVATE KEY-----\n{TOKEN}\n{TOKEN[::-1]}==\n-----END PRIVATE KEY-----\n"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("key.pem", PEM),
        ("id_ed25519", PEM.replace("\n", "\r\n")),
        ("account.json", json.dumps({"project_id": "shop-1234", "private_key": PEM})),
        ("settings.json", json.dumps({"Db": f"Server=shop-1234;User Id=a;Password={TOKEN};"})),
        ("db.json", f'{{"host":"shop-1234","port":5432,"password":"{TOKEN}"}}'),
        ("database.yml", f"production:\n  host: shop-1234\n  password: {TOKEN} # Live.\n"),
        ("secrets.toml", f"name = 'shop-1234'\napi_key = '{TOKEN}'\n"),
        (".npmrc", f"//shop-1234/:_authToken={TOKEN}\n"),
        ("master.key", TOKEN),
        ("db_password.txt", f"{TOKEN}\n"),
    ],
)
def test_a_copied_key_or_configuration_file_is_a_source(repo, name, text):
    secrets = load(repo, {f"local/{name}": text}).secrets
    assert TOKEN not in secrets.redact(text)
    assert secrets.redact(f"shop-1234 {TOKEN}") == f"shop-1234 {REDACTED}"


def test_copied_files_without_secrets_hide_nothing_and_stop_nothing(repo):
    files = {
        "local/.env.swp": b"b0VIM 9.0\0\0A=\xff",
        "local/.env.gpg": b"\x8c\r\x04\0",
        "local/client.py": "token = session.token_of_user\n",
        "local/en.json": json.dumps({"password": "Enter your password"}),
        "local/database.yml": "password: <%= ENV['DB_PASSWORD'] %>\nsecret:\n  name: shop-1234\n",
    }
    assert not load(repo, files).secrets.hidden


def test_a_file_whose_secrets_cannot_be_read_is_refused(repo):
    with refusal("not_utf8", r"local/\.env: "):
        load(repo, {"local/.env": f"A={TOKEN}".encode("utf-16")})


def test_what_is_committed_is_no_secret_unless_it_is_our_key(repo):
    commit_files(repo, {"a.py": f"dev-secret-key hunter22 {TOKEN}\nDB_PASS=postgres\n"})
    env = f"SECRET=dev-secret-key\nDB_PASS=postgres\nOLD_PASS=hunter2\nGROQ_API_KEY={TOKEN}\n"
    shown = (
        f"SECRET=dev-secret-key\nDB_PASS=postgres\nOLD_PASS={REDACTED}\nGROQ_API_KEY={REDACTED}\n"
    )
    assert load(repo, {".env": env}).secrets.redact(env) == shown


def test_a_key_that_was_never_filled_in_is_not_ours(repo):
    line = "OPENAI_API_KEY=your-key-here\n"
    commit_files(repo, {".env.example": line})
    assert load(repo, {".env": line}).secrets.redact(line) == line


def test_every_providers_key_is_our_own():
    variables = filter(None, (provider.key_variable for provider in PROVIDERS.values()))
    assert all(map(OWN_KEY_AT_TOP.fullmatch, variables))


def test_a_setting_that_holds_a_files_secret_is_not_stored_and_comes_back(repo):
    stored = storable(load(repo, {"local/.env": f"A={TOKEN}"}, options={"check": f"t {TOKEN}"}))
    assert TOKEN not in json.dumps(stored)
    assert load(repo, stored=stored).settings.check == f"t {TOKEN}"
    with refusal("secret_not_stored", "`check`"):
        load(repo, {"local/.env": ""}, stored=stored)


def test_a_cut_leaves_no_part_of_a_token_but_spares_its_public_start():
    secrets = secrets_of(f"KEY=sk_live_{TOKEN}")
    text = f"sk_live_{TOKEN} and then sk_live_{TOKEN}"
    for shortened in (clip(text, 51), clip(text, 15), headline(text, 20), f"'...{TOKEN[9:]}'"):
        assert not any(TOKEN[at : at + 6] in secrets.redact(shortened) for at in range(15))
    assert secrets.redact("Set it to sk_live_...") == "Set it to sk_live_..."


TAILS = st.text(string.ascii_letters + "\"'\\$#%@/+= é\n", max_size=8)
FILLER = st.text(string.printable + "é…", max_size=12)


@seed(7)
@given(st.lists(TAILS, min_size=1, max_size=3), st.lists(FILLER, min_size=1), st.data())
def test_no_secret_is_stored_and_a_models_words_come_back_exactly(tails, fillers, data):
    values = [f"{TOKEN}{tail}{index}" for index, tail in enumerate(tails)]
    secrets = Secrets()
    secrets.extend(map(Secret, values))
    printed = st.sampled_from([how(value) for value in values for how in (str, repr, json.dumps)])
    text = "".join(filler + data.draw(printed) for filler in fillers)
    call = {"arguments": json.dumps({"content": " ".join(values)})}
    messages = [{"role": role, "text": text, "calls": []} for role in ("tool", "assistant")]
    messages[1]["calls"] = [call]

    stored = secrets.redact_json(json.dumps(messages))

    result, reply = json.loads(stored)
    assert TOKEN not in stored and secrets.redact_json(stored) == stored
    assert result["text"].count("\n") == text.count("\n")
    assert secrets.unseal(reply["text"]) == text
    assert secrets.unseal(reply["calls"][0]["arguments"]) == call["arguments"]
    assert secrets.redact("".join(fillers)) == "".join(fillers)


def test_a_literal_in_a_copied_source_file_is_hidden_and_an_expression_is_not(repo):
    code = f'DATABASE = {{"PASSWORD": "{TOKEN}"}}\ntoken = read_token_2(path)\n'
    shown = load(repo, {"local/settings.py": code}).secrets.redact(code)
    assert TOKEN not in shown and "read_token_2(path)" in shown
