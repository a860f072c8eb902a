"""`init` on a terminal. Every choice leads to a server on loopback."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import yaml

from agentflow.settings.files import read_env
from agentflow.settings.user_files import save_user_files
from tests.agents.roles import PROGRAM
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, call, http_error, plan
from tests.support.ports import closed_address
from tests.support.repos import commit_files, git, make_repo, write_program
from tests.support.runs import task, write

KEY, WRONG_KEY = "sk-Zt81qLm4Xw09bRc7Vn2e", "sk-Qa55hJd2Kp71sYu3Mf8w"
LISTED = {"/v1/models": {"data": [{"id": name} for name in ("an-embedder", "coder", "talker")]}}
WORK = by_task({None: [plan(task("a")), "Done."], "a": [write("a.txt", "a"), "Wrote it."]})


def service(key=None, work=WORK):
    def script(request):
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            return http_error(401, f"Bad key: {request.headers.get('Authorization')}")
        if request.body["model"] == "talker":
            return "I only talk."
        if request.body["model"] not in ("coder", "own"):
            return http_error(404, "The model does not exist.")
        return call("ready") if "ready" in request.tools else work(request)

    return script


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """A PATH with no coding agent on it, whatever the machine has, and a home with no login."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("git", "bwrap", "sh", "bash", "cat", "mktemp", "rm", "env"):
        if found := shutil.which(name):
            (folder / name).symlink_to(found)
    monkeypatch.setenv("PATH", str(folder))
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return folder


@pytest.fixture
def home():
    return Path(os.environ["AGENTFLOW_HOME"])


def init(folder, *dialog, env=None, options=()):
    """`dialog` has a question, then its answer, and so on. Return the status and the screen."""
    with Terminal(folder, "init", *options, env=env) as terminal:
        seen = b""
        for question, answer in zip(dialog[::2], dialog[1::2], strict=True):
            terminal.expect(question)
            terminal.wait_until_reading()
            seen, terminal.raw = seen + terminal.raw, b""
            terminal.type(answer if answer in ("\x03", "\x04") else answer + "\n")
        status = terminal.finish()
        terminal.raw = seen + terminal.raw
        return status, " ".join(terminal.text.split())


def stored(home):
    keys = read_env(home / "keys.env") if (home / "keys.env").exists() else {}
    return yaml.safe_load((home / "agentflow.yaml").read_text()), keys


def at_server(url):
    return "Choose", "server", "Its address", url


@pytest.mark.slow
def test_a_provider_is_stored_for_every_repository_and_its_key_stays_secret(repo, home, tmp_path):
    file = home / "keys.env"
    looks = [call("bash", command=f"cat {file}"), call("read", path=str(file))]
    work = by_task({None: [plan(task("a")), "Done."], "a": [looks, write("a.txt", "a"), "Done."]})

    with ModelServer(service(KEY, work), pages=LISTED) as server:
        status, screen = init(
            repo,
            *("Choose", "groq", "Paste the key", WRONG_KEY, "Model [coder]", ""),
            *("Paste the key", f'  export GROQ_API_KEY="{KEY}" '),
            env={"AGENTFLOW_BASE_URL": server.url},
        )
        other = make_repo(tmp_path / "other", {"README.md": "Another\n"})
        done = agentflow(other, "deploy", "-t", f"Write a. The key is {KEY}", "--no-check")

    assert (status, done.returncode) == (0, 0), screen + done.stderr
    assert "refused the key" in screen and "✓ Model" in screen and "agentflow deploy" in screen
    assert "an-embedder" not in screen
    settings = {"model": "groq:coder", "base_url": server.url}
    assert stored(home) == (settings, {"AGENTFLOW_API_KEY": KEY})
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert git(repo, "status", "--porcelain", "--ignored") == ""
    sent = json.dumps([request.body for request in server.requests])
    assert "cat: " in sent and "AGENTFLOW_API_KEY" not in sent
    assert not [key for key in (KEY, WRONG_KEY) if key in screen + sent + done.stdout + done.stderr]
    files = [path for path in home.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == [file]


def test_a_wrong_address_or_model_is_asked_for_again(repo, home):
    with ModelServer(service(), pages=LISTED) as server:
        status, screen = init(
            repo,
            *("Choose", "99", "Choose", "ollama", "Its address", "ftp://127.0.0.1"),
            *("Its address", closed_address().removeprefix("http://"), "Its address", server.url),
            *("Model", "nothing", "Model", "talk", "Model [talker]", "", "Use it anyway", "n"),
            *("Model", "coder"),
        )

    assert status == 0, screen
    for reason in ("from 1 to", "not a plain http", "Cannot reach", "does not serve", "not call"):
        assert reason in screen
    assert stored(home) == ({"model": "ollama:coder", "base_url": server.url}, {})


@pytest.mark.slow
def test_a_second_time_keeps_the_answers_and_another_server_gets_no_old_key(repo, home):
    with ModelServer(service(KEY)) as first, ModelServer(service(), pages=LISTED) as second:
        asked = ("Model", "coder", "Paste the key", "two words", "Paste the key", f"“{KEY}”")
        assert init(repo, *at_server(first.url), *asked)[0] == 0
        before = stored(home)
        status, screen = init(repo, "Choose [", "", "Its address", "", "Model [coder]", "")
        assert (status, stored(home)) == (0, before) and "stay as they are" in screen
        assert init(repo, *at_server(second.url), "Model", "1")[0] == 0

    assert before[1] == {"AGENTFLOW_API_KEY": KEY}
    assert stored(home) == ({"model": "openai:coder", "base_url": second.url}, {})
    assert KEY not in str([list(request.headers.values()) for request in second.requests])


@pytest.mark.slow
def test_an_exported_key_is_offered_and_stored_only_with_a_yes(repo, home):
    with ModelServer(service(KEY)) as server:
        env = {"AZURE_OPENAI_API_KEY": KEY}
        dialog = ("Choose [", "", "AZURE_OPENAI_ENDPOINT", server.url, "Paste the key", "")
        status, screen = init(repo, *dialog, "Model", "coder", "Store AZURE", "n", env=env)

    assert status == 0 and "AZURE_OPENAI_API_KEY is set" in screen
    assert stored(home) == ({"model": "azure:coder"}, {"AZURE_OPENAI_ENDPOINT": server.url})


@pytest.mark.slow
def test_variables_that_would_override_the_choice_are_named(repo):
    with ModelServer(service(), pages=LISTED) as server:
        env = {"AGENTFLOW_MODEL": "openai:retired"}
        status, screen = init(repo, *at_server(server.url), "Model", "coder", env=env)

    assert status == 0 and "unset AGENTFLOW_MODEL" in screen


@pytest.mark.slow
@pytest.mark.parametrize("key", ["\x03", "\x04"])
@pytest.mark.parametrize("answered", [0, 1, 2])
def test_leaving_halfway_stores_nothing(repo, home, key, answered):
    with ModelServer(service(KEY)) as server:
        dialog = ["Choose", "groq", "Paste the key", KEY, "Model", ""][: 2 * answered + 1]
        status, screen = init(repo, *dialog, key, env={"AGENTFLOW_BASE_URL": server.url})

    assert status == 130 and screen.endswith("Nothing was stored.")
    assert not home.exists()


@pytest.mark.slow
@pytest.mark.parametrize("is_repository", [False, True])
def test_it_needs_no_repository_and_no_commit(tmp_path, is_repository):
    (folder := tmp_path / "new").mkdir()
    if is_repository:
        git(folder, "init")

    with ModelServer(service(), pages=LISTED) as server:
        status, screen = init(folder, *at_server(server.url), "Model", "")

    assert (status, "cd YOUR_PROJECT" in screen) == (0, not is_repository), screen
    assert [path.name for path in folder.iterdir()] == [".git"] * is_repository


@pytest.mark.slow
def test_an_untrusted_repository_has_no_say_and_gets_no_request(repo, home):
    with ModelServer(service(KEY)) as own, ModelServer(service()) as named:
        commit_files(repo, {"agentflow.yaml": f"base_url: {named.url}\n"})
        dialog = ("Model", "coder", "Paste the key", KEY)
        status, screen = init(repo, *at_server(own.url), *dialog)

    assert (status, named.requests) == (1, [])
    assert "agentflow trust" in screen and "Your choice is stored" in screen
    assert stored(home)[0]["base_url"] == own.url


@pytest.mark.slow
def test_an_installed_agent_needs_no_key(repo, home, programs, tmp_path):
    script = shutil.copy(PROGRAM[-1], programs)
    login = tmp_path / "home/.codex/auth.json"

    with ModelServer(service()) as server:
        write_program(programs / "codex", "exit 1")
        status, screen = init(repo, "Choose", "codex", "Try it again", "\x04")
        assert "needs codex-acp" in screen and "npm install" in screen

        start = f"exec {PROGRAM[0]} -IS {script} --login=.codex/auth.json"
        write_program(programs / "codex-acp", f'AGENTFLOW_BASE_URL="$OPENAI_BASE_URL" {start}')
        env = {"OPENAI_BASE_URL": server.url}
        status, screen = init(repo, "Choose [1]", "", "Try it again", "\x03", env=env)
        assert "is not logged in" in screen and "codex login" in screen

        login.parent.mkdir()
        login.write_text("{}")
        status, screen = init(repo, "Choose [1]", "", env=env)
        done = agentflow(repo, "deploy", "-t", "Write a.", "--no-check", "--apply", env=env)

    assert (status, done.returncode) == (0, 0), screen + done.stderr
    assert "✓ Agent Codex answered" in screen
    assert stored(home) == ({"agent": "codex"}, {})
    assert (repo / "a.txt").read_text() == "a"


@pytest.mark.slow
def test_choosing_a_model_replaces_the_agent_and_keeps_the_rest(repo, home):
    home.mkdir()
    (home / "agentflow.yaml").write_bytes(b"\xef\xbb\xbf# Mine\r\nagent: codex\r\ncount: 2\r\n")

    with ModelServer(service(), pages=LISTED) as server:
        assert init(repo, *at_server(server.url), "Model", "")[0] == 0

    added = f"model: 'openai:coder'\r\nbase_url: '{server.url}'\r\n"
    assert (home / "agentflow.yaml").read_bytes() == f"\ufeff# Mine\r\ncount: 2\r\n{added}".encode()


@pytest.mark.slow
def test_with_no_model_a_run_points_at_init(repo):
    done = agentflow(repo, "deploy", "-t", "Write a.")

    assert (done.returncode, "`agentflow init`" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_model_option_replaces_the_stored_agent_too(repo, home):
    save_user_files(home, {"agent": "codex"}, {})

    with ModelServer(service(), pages=LISTED) as server:
        init(repo, *at_server(server.url), "Model", "coder", options=["--model=openai:coder"])

    assert stored(home) == ({"model": "openai:coder", "base_url": server.url}, {})


@pytest.mark.slow
def test_a_dotenv_that_overrides_the_choice_is_named(repo):
    commit_files(repo, {".gitignore": ".env\n"})

    with ModelServer(service(), pages=LISTED) as server:
        (repo / ".env").write_text(f"AGENTFLOW_MODEL=openai:own\nAGENTFLOW_BASE_URL={server.url}\n")
        _, screen = init(repo, *at_server(server.url), "Model", "coder")

    assert ".env sets AGENTFLOW_MODEL" in screen and "remove AGENTFLOW_MODEL to" in screen


@pytest.mark.slow
def test_gemini_cli_is_asked_a_key_until_one_works(repo, home, programs):
    script = shutil.copy(PROGRAM[-1], programs)

    with ModelServer(service()) as server:
        start = f'AGENTFLOW_BASE_URL="$GOOGLE_GEMINI_BASE_URL" exec {PROGRAM[0]} -IS {script}'
        write_program(programs / "gemini", f'[ "$GEMINI_API_KEY" = {KEY} ] || exit 1\n{start}')
        status, screen = init(
            repo,
            *("Choose", "gemini-agent", "Paste GEMINI_API_KEY", WRONG_KEY, "Try it again", "y"),
            *("Paste GEMINI_API_KEY", KEY),
            env={"GOOGLE_GEMINI_BASE_URL": server.url},
        )

    assert status == 0 and KEY not in screen, screen
    assert stored(home) == ({"agent": "gemini"}, {"GEMINI_API_KEY": KEY})
