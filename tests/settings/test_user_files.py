"""The user's own settings and stored keys."""

import os
import stat
from pathlib import Path

import pytest

from agentflow.core.secrets import REDACTED
from agentflow.settings.files import read_env, read_yaml
from agentflow.settings.load import load_config
from agentflow.settings.stored import storable
from agentflow.settings.user_files import save_user_files
from tests.support.errors import refusal
from tests.support.repos import commit_files, git, make_repo

KEY, OTHER = "sk-Zt81qLm4Xw09bRc7Vn2e", "sk-Qa55hJd2Kp71sYu3Mf8w"
OWN, ELSEWHERE = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


@pytest.fixture
def home():
    (folder := Path(os.environ["AGENTFLOW_HOME"])).mkdir()
    return folder


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "A=new\n"),
        ("# Mine\nB=b", "# Mine\nB=b\nA=new\n"),
        ("\ufeffA=old\r\n\r\nGONE=1\r\nB=b\r\n", "\ufeffA=new\r\n\r\nB=b\r\n"),
        ("A=\n# Why\nexport A='old'\nB='x\nA=y'\n", "A=new\n# Why\nB='x\nA=y'\n"),
        ("export A='new'  # As it was\n", "export A='new'  # As it was\n"),
    ],
)
def test_only_the_changed_variables_are_touched(home, before, after):
    (home / "keys.env").write_bytes(before.encode())
    save_user_files(home, {}, {"A": "new", "GONE": None})
    assert (home / "keys.env").read_bytes() == after.encode()


@pytest.mark.parametrize("value", ["a#b", "a'b\"c", "a\\nb\\", "${HOME}", "QUJD+/=="])
def test_any_key_is_read_as_it_was_given(home, value):
    save_user_files(home, {}, {"A": value, "B": "b"})
    assert read_env(home / "keys.env") == {"A": value, "B": "b"}


@pytest.mark.parametrize("before", ["", "# Only a comment", "---\n", "{}\n", "agent: codex\n"])
def test_settings_with_nothing_to_keep(home, before):
    (home / "agentflow.yaml").write_text(before)
    save_user_files(home, {"model": "ollama:qwen3:8b", "agent": None}, {})
    assert read_yaml(home / "agentflow.yaml") == {"model": "ollama:qwen3:8b"}


def test_a_linked_file_in_a_repository_stays_linked_private_and_out_of_git(home, tmp_path):
    dotfiles = make_repo(tmp_path / "dotfiles", {".gitignore": "*.swp"})
    (dotfiles / "keys").write_text("B=b\n")
    (home / "keys.env").symlink_to(dotfiles / "keys")

    save_user_files(home, {}, {"A": KEY})

    assert read_env(dotfiles / "keys") == {"B": "b", "A": KEY}
    assert stat.S_IMODE((dotfiles / "keys").stat().st_mode) == 0o600
    assert git(dotfiles, "status", "--porcelain").split() == ["M", ".gitignore"]


def test_neither_file_changes_if_one_cannot_be_written(home, tmp_path):
    (home / "keys.env").symlink_to(tmp_path / "no/such/folder")
    with refusal("cannot_write"):
        save_user_files(home, {"base_url": OWN}, {"AGENTFLOW_API_KEY": KEY})
    assert [path.name for path in home.iterdir()] == ["keys.env"]


def test_the_repository_and_the_environment_win_and_every_value_is_hidden(home, repo):
    names = ("GROQ_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")
    save_user_files(home, {"check": f"check {KEY}"}, dict.fromkeys(names, KEY))
    (repo / ".env").write_text(f"OPENAI_API_KEY={OTHER}\nGROQ_API_KEY=\n")

    config = load_config(repo, environ={**os.environ, "GEMINI_API_KEY": "x", "GROQ_API_KEY": ""})

    assert config.secrets.redact_own(KEY) == REDACTED
    assert [config.env[name] for name in names] == [KEY, OTHER, "x"]
    sources = [str(home / "keys.env"), str(repo / ".env"), "the environment"]
    assert [*map(config.variable_source, names)] == sources
    assert KEY not in str(kept := storable(config))
    assert load_config(repo, stored=kept).settings.check == f"check {KEY}"


@pytest.mark.parametrize(
    ("key", "address"),
    [
        ("AGENTFLOW_API_KEY", "AGENTFLOW_BASE_URL"),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
        ("MEM0_API_KEY", "MEM0_HOST"),
    ],
)
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_stored_key_follows_no_address_of_a_repository(home, repo, key, address, is_stored):
    save_user_files(home, {}, {key: KEY, address: OWN if is_stored else None})
    exported = {**os.environ, address: OWN + "/"}
    assert load_config(repo, environ=exported).key(key) == KEY

    (repo / ".env").write_text(f"{address}={ELSEWHERE}\n")  # An archive can bring such a file.
    config = load_config(repo)

    assert (config.key(key), config.secrets.redact(KEY)) == (None, REDACTED)


def test_a_stored_key_is_for_the_stored_base_url_alone(home, repo):
    save_user_files(home, {"base_url": OWN}, {"AGENTFLOW_API_KEY": KEY})
    other = {"base_url": ELSEWHERE}
    sources = [{}, {"flow": other}, {"options": other}, {"stored": other}]
    sources.append({"environ": {**os.environ, "AGENTFLOW_BASE_URL": ELSEWHERE}})

    keys = [load_config(repo, **source).key("AGENTFLOW_API_KEY") for source in sources]

    assert keys == [KEY, None, None, None, None]


def test_the_model_option_takes_the_place_of_the_agent_that_init_chose(home, repo):
    save_user_files(home, {"agent": "codex"}, {})
    options = [{}, {"model": "groq:a"}, {"model": "groq:a", "agent": "codex"}]

    agents = [load_config(repo, options=given).settings.agent for given in options]

    assert agents == ["codex", None, "codex"]


def test_a_stored_key_wins_over_the_applications_own(home, repo):
    names = ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "GROQ_API_KEY")
    save_user_files(home, {}, dict.fromkeys(names, KEY) | {"AZURE_OPENAI_ENDPOINT": OWN})
    commit_files(repo, {"app.py": "AZURE_OPENAI_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY"})
    lines = [f"{name}={OTHER}" for name in (*names, "GEMINI_API_KEY")]
    (repo / ".env").write_text("\n".join([*lines, "AZURE_OPENAI_ENDPOINT=https://app.invalid"]))

    config = load_config(repo)

    assert config.secrets.redact_own(OTHER) == REDACTED
    assert [*map(config.key, (*names, "GEMINI_API_KEY"))] == [KEY, KEY, OTHER, OTHER]
    assert config.env["AZURE_OPENAI_ENDPOINT"] == OWN
    passed = load_config(repo, options={"sandbox": {"env": ["OPENAI_API_KEY"]}})
    assert passed.env["OPENAI_API_KEY"] == OTHER
