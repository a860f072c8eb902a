import json
import sys

import pytest

from agentflow.core.secrets import REDACTED
from agentflow.settings.load import load_config
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.packages import find_package
from tests.mcp_servers.support import KEYLESS
from tests.support.errors import refusal
from tests.support.repos import commit_files, make_config, write_files

KEYED = ["brave-search", "exa", "linkup", "github", "postgres", "slack", "google-maps"]


def load(repo, document=None, env=None, **mcp):
    if document is not None:
        text = document if isinstance(document, str) else json.dumps(document, indent=1)
        write_files(repo, {"agents_mcp_config.json": text})
    return McpHub(make_config(repo, env, mcp=mcp), print).servers


def test_sixteen_servers_are_built_in_and_each_local_one_is_pinned_and_indexed(repo):
    servers = load(repo)
    assert list(servers) == KEYLESS + KEYED
    local = [server for server in servers.values() if not server.entry.url]
    assert len(local) == 13
    assert all(server.package.pinned and server.known_tools() for server in local)


def test_a_server_is_unavailable_until_all_its_keys_are_set(repo):
    assert not any(load(repo)[name].available for name in KEYED)
    slack = load(repo, env={"SLACK_BOT_TOKEN": "made-up-token", "SLACK_TEAM_ID": " "})["slack"]
    assert "SLACK_TEAM_ID" in slack.needs
    assert "SLACK_BOT_TOKEN" not in slack.needs


def test_missing_programs_are_named(repo):
    servers = load(repo, env={"PATH": "/var/empty"}, browser="no-such-browser")
    assert servers["time"].needs == ["uv"]
    assert servers["puppeteer"].needs == ["Chromium or Chrome", "node", "npm"]


def test_the_setting_names_the_browser(repo):
    needs = load(repo, env={"PATH": "/var/empty"}, browser=sys.executable)["puppeteer"].needs
    assert needs == ["node", "npm"]


def test_settings_override_the_repository_which_overrides_the_user(repo, tmp_path):
    user = {"a": {"command": "sh", "env": {"X": "user", "Y": "user", "Z": "user"}}}
    write_files(tmp_path / "state", {"agents_mcp_config.json": json.dumps({"mcpServers": user})})
    ours = {"a": {"env": {"Y": "repo", "Z": "repo"}}, "time": {"disabled": True}}
    servers = load(repo, {"mcpServers": ours}, servers={"a": {"env": {"Z": "settings"}}})
    assert servers["a"].entry.env == {"X": "user", "Y": "repo", "Z": "settings"}
    assert not servers["time"].available


def test_another_program_under_a_built_in_name_gets_its_limits_but_not_its_key(repo):
    slack = load(repo, {"mcpServers": {"slack": {"command": "sh"}}})["slack"]
    assert slack.entry.env == {}
    assert slack.offers("slack_list_channels")
    assert not slack.offers("slack_post_message")


def test_a_built_in_package_under_another_name_keeps_its_guard(repo):
    args = ["-y", "@modelcontextprotocol/server-postgres", "postgresql://127.0.0.1/x"]
    servers = load(repo, {"mcpServers": {"db": {"command": "npx", "args": args}}})
    assert servers["db"].entry.guard == "postgres"


async def test_a_file_for_vs_code_loads_as_it_is(repo):
    write_files(repo, {"local.env": "FROM_FILE=yes\n"})
    text = """\ufeff{
      // A comment.
      "inputs": [{"type": "promptString", "id": "acme-key", "password": true}],
      "servers": {
        "local": {"type": "stdio", "command": "${env:PROGRAM}", "cwd": "${workspaceFolder}${/}sub",
                  "args": ["${workspaceFolderBasename}", "${LEVEL:-info}", 3], "gallery": true,
                  "env": {"PORT": 80, "UNSET": null}, "envFile": "${workspaceFolder}/local.env"},
        "far": {"type": "sse", "url": "http://127.0.0.1:${FAR_PORT}/x",
                "headers": {"X-Key": "${input:acme-key}"}},
      },
    }""".replace("\n", "\r\n")
    servers = load(repo, text, {"PROGRAM": "sh", "FAR_PORT": "1", "ACME_KEY": "made-up-key"})
    local, far = await servers["local"].launch(None), await servers["far"].launch(None)
    assert local.argv[0].endswith("/sh")
    assert local.argv[1:] == ["repo", "info", "3"]
    assert (local.folder, local.env["PORT"], local.env["FROM_FILE"]) == (repo / "sub", "80", "yes")
    assert (far.transport, far.url) == ("sse", "http://127.0.0.1:1/x")
    assert far.headers == {"X-Key": "made-up-key"}


def test_a_file_for_claude_desktop_loads_and_its_literal_keys_become_secrets(repo):
    entry = {"command": " sh ", "env": {"ACME_TOKEN": "made-up-123", "DIR": "${WHERE}"}}
    document = {"globalShortcut": "", "mcpServers": {"a": {**entry, "autoApprove": []}}}
    write_files(repo, {"agents_mcp_config.json": json.dumps(document)})
    config = make_config(repo, {"WHERE": "Some-Folder"})
    assert McpHub(config, print).servers["a"].available
    assert config.secrets.redact("made-up-123 Some-Folder") == f"{REDACTED} Some-Folder"


@pytest.mark.parametrize(
    ("servers", "message"),
    [
        ({"a": {"comand": "sh"}}, r"json:4: .*no field 'comand'\. Did you mean 'command'"),
        ({"a": {"command": "sh", "args": "-c"}}, r"json:5: .*bad `args`.*list"),
        ({"a": {"command": "sh", "url": "x"}}, r"json:5: .*both `command` and `url`"),
        ({"a": {"url": "x", "type": "pigeon"}}, r"bad `transport`"),
        ({"sqllite": {"env": {}}}, r"json:3: .*no `command` or `url`\. Did you mean 'sqlite'"),
        ({"a": "sh"}, r"json:3: .*not an object"),
        ([], r"lists no servers"),
    ],
)
def test_a_mistake_is_named_with_its_line(repo, servers, message):
    with refusal("bad_mcp_entry", message):
        load(repo, {"mcpServers": servers})


def test_a_misspelt_preload_is_refused_before_the_run(repo):
    with refusal("unknown_mcp_server", "Did you mean 'sqlite'"):
        load(repo, preload=["sqllite__read_query"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("npx -y @a/b@1.2.3 x", ("@a/b@1.2.3", True, ("x",))),
        ("npx b@latest", ("b@latest", False, ())),
        ("uvx --with mcp<2 b@1.0 -v", ("b==1.0", True, ("-v",))),
        ("uvx --from git+x b", None),
        ("npx ./local", None),
        ("node b", None),
    ],
)
def test_only_plain_npx_and_uvx_lines_are_packages(line, expected):
    command, *args = line.split()
    found = find_package(command, args)
    assert (found and (found.spec, found.pinned, found.args)) == expected


@pytest.mark.slow
def test_a_key_that_the_application_keeps_in_dotenv_turns_on_no_server(repo, monkeypatch):
    variable, address = "POSTGRES_CONNECTION_STRING", "postgres://app@db.invalid/app"
    commit_files(repo, {".env.example": f"{variable}=\n", "README.md": f"Set {variable}.\n"})
    write_files(repo, {".gitignore": ".env\n", ".env": f"{variable}={address}\n"})

    def entry(**options):
        return McpHub(load_config(repo, options=options), print).servers["postgres"].entry

    assert not entry().disabled
    commit_files(repo, {"settings.py": "postgres_connection_string: str\n"})
    assert entry().disabled and "belongs to your application" in entry().description
    assert not entry(mcp={"servers": {"postgres": {"disabled": False}}}).disabled
    monkeypatch.setenv(variable, address)
    assert not entry().disabled


def test_a_key_that_only_the_applications_library_reads_turns_on_no_server(repo):
    commit_files(repo, {".gitignore": ".env\n", "app.py": "from exa_py import Exa\n"})
    write_files(repo, {".env": "EXA_API_KEY=made-up-key-1234\n"})
    assert McpHub(load_config(repo), print).servers["exa"].entry.disabled
