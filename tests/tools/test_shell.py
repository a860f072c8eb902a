import json
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

from agentflow.core.outcomes import CommandResult
from agentflow.sandbox.factory import create_sandbox
from agentflow.tools.shell import shell_tools
from tests.support.repos import git, make_config
from tests.support.tools import Caller


@pytest.fixture
async def shell(repo, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "worktree")
    shell = create_sandbox(make_config(repo)).shell(tmp_path / "worktree")
    yield shell
    await shell.close()


def worker(shell, setup=None, offline=True):
    forced = []

    async def install(force):
        forced.append(force)
        return setup

    caller = Caller(shell_tools(shell, install, offline=offline))
    caller.forced = forced
    return caller


async def test_output_and_exit_status(shell):
    caller = worker(shell)
    assert await caller.ok("bash", command="cat README.md -") == "# A project\n[Exit status 0.]"
    assert (
        await caller.fails("bash", "command_failed", command="echo no >&2; exit 3")
        == "no\n[Exit status 3.]"
    )
    await caller.fails("bash", "bad_arguments", command=" ")
    assert caller.forced == [False, False]


async def test_a_timeout_says_what_to_do(shell):
    text = await worker(shell).fails(
        "bash", "command_timed_out", command="sleep 100", timeout="0.2"
    )
    assert text == "[Timed out after 0.2 s. Raise timeout; for a server set background.]"


@pytest.mark.slow
async def test_a_flood_keeps_its_ends(shell):
    text = await worker(shell).ok("bash", command="echo first; yes | head -c 50000000; echo last")
    assert text.startswith("first\n")
    assert text.endswith("last\n[Exit status 0.]")
    assert len(text) < 51_000


@pytest.mark.slow
async def test_a_background_command_outlives_its_call(shell):
    caller = worker(shell)
    server = "until [ -e ping ]; do sleep 0.01; done; touch pong"
    assert "Running in the background" in await caller.ok("bash", command=server, background=True)
    await caller.ok("bash", command="touch ping; until [ -e pong ]; do sleep 0.01; done")


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "message",
    [
        "npm error code EAI_AGAIN",
        "getaddrinfo ENOTFOUND example.com",
        "ERROR: No matching distribution found for flask",
        "hint: Packages were unavailable because the network was disabled.",
        "curl: (6) Could not resolve host: example.com",
        "dial tcp: connect: network is unreachable",
    ],
)
async def test_lack_of_network_points_to_install(shell, message):
    says = f"echo {shlex.quote(message)}"
    assert "call install" in await worker(shell).fails("bash", command=f"{says} && false")
    assert "call install" in await worker(shell).ok("bash", command=f"({says} && false) | tail")
    assert "call install" not in await worker(shell).ok("bash", command=says)
    online = worker(shell, offline=False)
    assert "call install" not in await online.fails("bash", command=f"{says} && false")


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "command", ["python3 -c 'import absent'", "python3 -m absent", "absent -v"]
)
async def test_a_missing_module_or_program_points_to_install_and_not_the_network(shell, command):
    text = await worker(shell).fails("bash", command=command)
    assert "call install" in text and "network" not in text


async def test_a_worker_that_has_called_install_is_not_told_to_call_it_again(shell):
    caller = worker(shell, CommandResult(0, "Installed."))
    assert "call install" in await caller.fails("bash", command="absent -v")
    await caller.ok("install")
    assert "install has run" in await caller.fails("bash", command="absent -v")


async def test_an_install_that_succeeds_is_shortened_and_says_so(shell):
    caller = worker(shell, CommandResult(0, "Downloading\n" * 1_000 + "Installed six."))
    text = await caller.ok("install")
    assert "Installed six." in text and len(text) < 1_100
    assert "characters left out" in text


@pytest.mark.slow_after_first
@pytest.mark.parametrize("output", ["usage: x [--offline]", "Failed to fetch user", "ProxyError"])
async def test_words_about_the_network_are_not_a_try_at_it(shell, output):
    assert "network" not in await worker(shell).fails("bash", command=f"echo '{output}' && false")


async def test_colour_codes_are_removed(shell):
    text = await worker(shell).ok("bash", command=r"printf '\e[1;31mred\e[0m'")
    assert text == "red\n[Exit status 0.]"


async def test_a_missing_file_is_not_blamed_on_the_network(shell):
    assert "network" not in await worker(shell).fails("bash", command="python3 -c 'open(\"gone\")'")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("command", ["add new", "commit -am x", "switch -c x", "stash"])
async def test_a_git_write_is_told_that_commits_are_made(shell, command):
    line = f"touch new && echo x >README.md && git -c user.name=a -c user.email=a@b {command}"
    assert "committed for you" in await worker(shell).fails("bash", command=line)


async def test_other_git_failures_get_no_such_advice(shell):
    assert "committed for you" not in await worker(shell).fails("bash", command="git show nothing")


async def test_install_is_forced_and_a_failed_set_up_is_told_once(shell):
    assert "Nothing was installed" in await worker(shell).ok("install")
    caller = worker(shell, CommandResult(1, "No such package."))
    assert "No such package." in await caller.ok("bash", command="true")
    assert await caller.ok("bash", command="true") == "[Exit status 0.]"
    assert await caller.fails("install", "command_failed") == "No such package.\n[Exit status 1.]"
    assert caller.forced == [False, False, True]


def test_the_built_in_specs_are_as_recorded_and_small(files):
    specs = [asdict(spec) for spec in (*files.toolbox.specs, *worker(None).toolbox.specs)]
    assert specs == json.loads(Path(__file__).with_name("specs.json").read_text())
    assert len(json.dumps([{"type": "function", "function": spec} for spec in specs])) < 2800
