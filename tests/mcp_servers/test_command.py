import json
import signal

import psutil
import pytest

from tests.mcp_servers.support import FAULTY, gone
from tests.support import cli, needs
from tests.support.repos import write_files
from tests.support.waiting import until


@pytest.fixture
def faulty(tmp_path):
    servers = {"faulty": {**FAULTY, "excludeTools": ["environment"]}}
    write_files(tmp_path / "state", {"agents_mcp_config.json": json.dumps({"mcpServers": servers})})


def mcp(repo, *args, code=0, **options):
    done = cli.agentflow(repo, "mcp", *args, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_list_and_tools_install_nothing(repo, tmp_path):
    servers = {it["name"]: it for it in json.loads(mcp(repo, "list", "--json").stdout)}
    assert len(servers) == 16
    assert servers["exa"]["needs"] == ["EXA_API_KEY"]
    rows = mcp(repo, "list").stdout.splitlines()
    assert next(row for row in rows if row.startswith("exa")).endswith("needs EXA_API_KEY")
    needs.program("npm")
    tools = {it["name"]: it["hidden"] for it in json.loads(mcp(repo, "tools", "--json").stdout)}
    assert (tools["everything__echo"], tools["everything__get-env"]) == (False, True)
    assert not (tmp_path / "state" / "cache" / "mcp").exists()


@pytest.mark.slow
def test_call_prints_the_result(repo, faulty):
    assert mcp(repo, "call", "faulty", "echo", '{"a": "[bold]"}').stdout == '{"a": "[bold]"}\n'
    failed = mcp(repo, "call", "faulty__refuse", "-", "--json", input="{}", code=1)
    assert json.loads(failed.stdout) == {
        "text": "Not today.",
        "failed": True,
        "images": [],
        "code": "mcp_error",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["faulty", "environment"], "mcp.allow"),
        (["faulty", "ecoh"], "Did you mean 'faulty__echo'"),
        (["exa", "search"], "needs EXA_API_KEY"),
        (["faulty", "echo", "{a}"], "not JSON"),
    ],
)
def test_call_refuses(repo, faulty, args, message):
    assert message in mcp(repo, "call", *args, code=2).stderr


@pytest.mark.slow
def test_call_obeys_approvals(repo, faulty):
    write_files(repo, {"agentflow.yaml": "tools: {faulty__echo: {approval: true}}"})
    assert "--yes" in mcp(repo, "call", "faulty__echo", code=1).stderr
    assert mcp(repo, "call", "faulty__echo", "--yes").stdout == "{}\n"


def test_a_repositorys_server_needs_trust(repo):
    write_files(repo, {"agents_mcp_config.json": json.dumps({"mcpServers": {"faulty": FAULTY}})})
    assert "agentflow trust" in mcp(repo, "call", "faulty__pid", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_server_does_not_outlive_us(repo, faulty, how):
    with cli.start(repo, "mcp", "call", "faulty__hang") as process:

        def servers():
            return [
                it
                for it in psutil.Process(process.pid).children(recursive=True)
                if it.cmdline()[1:] == FAULTY["args"]
            ]

        until(servers)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
    until(lambda: all(gone(it.pid) for it in family))


@pytest.mark.slow
def test_a_direct_call_is_sandboxed(repo, packages):
    write_files(repo, {".env": "NOTE=private words\n"})
    read = ["call", "filesystem", "read_text_file"]
    assert "# A project" in mcp(repo, *read, '{"path": "README.md"}').stdout
    assert "private words" not in cli.agentflow(repo, "mcp", *read, '{"path": ".env"}').stdout
    hook = {"path": ".git/hooks/pre-commit", "content": "exit 1"}
    mcp(repo, "call", "filesystem", "write_file", json.dumps(hook), code=1)
    assert not (repo / hook["path"]).exists()


@pytest.mark.slow
def test_two_processes_install_at_once_and_mend_a_broken_installation(repo, tmp_path):
    for program in ("npm", "uv"):
        needs.program(program)
    both = [cli.start(repo, "mcp", "install", "time", "postgres") for _ in range(2)]
    for process in both:
        output, errors = process.communicate()
        assert (process.returncode, output.count("ready")) == (0, 2), errors
    [program] = (tmp_path / "state").glob("cache/mcp/*/bin/mcp-server-time")
    program.unlink()
    assert "UTC" in mcp(repo, "call", "time", "get_current_time", '{"timezone": "UTC"}').stdout


@pytest.mark.slow
def test_a_failed_installation_says_why(repo, tmp_path):
    needs.program("uv")
    env = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty")}
    assert (
        "uv could not install mcp-server-time"
        in mcp(repo, "install", "time", env=env, code=1).stderr
    )
