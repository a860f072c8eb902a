"""The system's own programs, which on macOS are stubs that ask xcrun for the real ones."""

import subprocess
import sys

import pytest

from agentflow.sandbox.backends.seatbelt import profile
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.spec import SandboxSpec
from tests.sandbox.user import output_of
from tests.support import needs
from tests.support.repos import write_files

READ_VARIABLES = "import psutil, sys; print(psutil.Process(int(sys.argv[1])).environ())"


@pytest.mark.slow_after_first
async def test_the_systems_git_python_and_compiler_work(user, confined):
    needs.program("cc")
    write_files(user.worktree, {"main.c": "int main(void) { return 0; }\n"})
    shell = user.shell(confined)
    assert (await output_of(shell, "git log --format=%s")).endswith("Start")
    assert (await output_of(shell, "/usr/bin/python3 -c 'print(6 * 7)'")).endswith("42")
    await output_of(shell, "/usr/bin/cc main.c && ./a.out")


@pytest.mark.slow_after_first
async def test_temporary_files_and_sockets_go_to_the_sandboxs_own_folder(user, confined):
    shell = user.shell(confined)
    assert (await output_of(shell, "mktemp -d")).startswith(str(shell.scratch))
    assert await output_of(shell, "cat <<END\ndocument\nEND") == "document"
    await output_of(shell, ["python", "-c", "import socket; socket.socket(1).bind('socket')"])


@pytest.mark.slow_after_first
async def test_the_variables_of_a_process_outside_cannot_be_read(user, confined):
    waiting = [sys.executable, "-c", "print(flush=True); input()"]
    env = {**user.env, "OUTSIDE": "classified"}
    with subprocess.Popen(waiting, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        argv = [sys.executable, "-c", READ_VARIABLES, str(other.pid)]
        assert "classified" in await output_of(user.shell("none"), argv)
        assert "classified" not in (await user.shell(confined).run(argv, timeout=60)).output
        other.communicate(b"\n")


@pytest.mark.parametrize("has_proxy", [False, True])
def test_seatbelt_opens_the_verifier_of_certificates_only_beside_a_proxy(has_proxy):
    assert ("trustd" in profile(Policy(has_proxy=has_proxy), network=False)) is has_proxy


def test_seatbelt_opens_the_verifier_to_an_mcp_server_of_the_task_too(user):
    spec = SandboxSpec(user.config(), replaces_files=False)
    assert "trustd" in profile(spec.widen(Policy(has_proxy=True), []), network=False)
