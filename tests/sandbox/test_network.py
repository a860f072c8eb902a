import asyncio
import re
import socket
from asyncio.subprocess import PIPE

import pytest

from agentflow.core.network import HostFilter
from agentflow.sandbox.backends.seatbelt import Seatbelt
from agentflow.sandbox.factory import create_sandbox
from agentflow.sandbox.policy import Policy
from tests.sandbox.user import output_of
from tests.support.repos import write_files, write_program

SERVE = "python -um http.server --bind 127.0.0.1"
FETCH = """
import sys, time, urllib.request
for _ in range(600):
    try:
        sys.exit(print(urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/page").read().decode()))
    except OSError:
        time.sleep(0.1)
"""


@pytest.fixture
def connect():
    """An argv that connects to a server outside the sandbox."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield ["bash", "-c", f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}"]


@pytest.mark.slow
async def test_only_a_setting_opens_the_machines_loopback(user, confined, connect):
    shell = user.shell(confined)
    for network in (None, HostFilter()):
        assert not (await shell.run(connect, timeout=60, network=network)).ok
    await output_of(user.shell(confined, network=True), connect)


async def test_landlock_leaves_no_other_protocol_open(user):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        udp.bind(("127.0.0.1", 0))
        attempts = [
            f"socket(type=SOCK_DGRAM).sendto(b'a', {udp.getsockname()})",
            f"socket(proto=IPPROTO_MPTCP).connect({tcp.getsockname()})",
            f"socket().sendto(b'a', MSG_FASTOPEN, {tcp.getsockname()})",
            f"socket().sendmsg([b'a'], [], MSG_FASTOPEN, {tcp.getsockname()})",
        ]
        shell = user.shell("landlock")
        for attempt in attempts:
            argv = ["python", "-c", f"from socket import *; {attempt}"]
            assert "Protocol not supported" in (await shell.run(argv, timeout=60)).output
    summary = create_sandbox(user.config(backend="landlock")).summary
    assert "$PORT" in summary and "install bubblewrap" in summary


@pytest.mark.parametrize("network", [False, True])
async def test_an_older_landlock_refuses_unix_sockets_but_not_pairs(user, monkeypatch, network):
    shell = user.shell("landlock", network=network)
    monkeypatch.setattr("landlockpy.abi_version", lambda: 8)

    def python(code):
        return ["python", "-c", f"from socket import *; {code}"]

    refused = await shell.run(python("socket(AF_UNIX)"), timeout=60)
    assert "Protocol not supported" in refused.output
    await output_of(shell, python("socketpair(); socket()"))
    assert (await shell.run(python("socket(type=SOCK_DGRAM)"), timeout=60)).ok is network


@pytest.mark.parametrize("version", [8, 9])
def test_the_user_and_the_worker_are_told_if_unix_sockets_are_refused(user, monkeypatch, version):
    user.shell("landlock")  # This skips the test where there is no Landlock.
    monkeypatch.setattr("landlockpy.abi_version", lambda: version)
    sandbox = create_sandbox(user.config(backend="landlock"))
    for text in (sandbox.summary, sandbox.network_note):
        assert bool(re.search("Unix sockets.*Chromium.*install bubblewrap", text)) is (version == 8)


async def test_under_landlock_a_command_cannot_take_the_port_of_a_users_service(user):
    shell, bind = user.shell("landlock"), "from socket import *; socket().bind(('127.0.0.1', {}))"
    with socket.create_server(("127.0.0.1", 0)) as service:
        argv = ["python", "-c", bind.format(service.getsockname()[1])]
        assert "Permission denied" in (await shell.run(argv, timeout=60)).output
    await output_of(shell, ["python", "-c", bind.format(0)])


@pytest.mark.slow
async def test_proxy_settings_reach_only_commands_with_network(user, confined):
    user.env["https_proxy"] = "http://me:private@proxy.invalid:3128"
    assert await output_of(user.shell(confined), "echo $https_proxy") == ""
    online = user.shell(confined, network=True)
    assert await output_of(online, "echo $https_proxy") == "http://proxy.invalid:3128"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "port"), [("bubblewrap", "3000"), ("kernel", "3000"), ("landlock", "$PORT")]
)
async def test_two_tasks_each_reach_their_own_background_server(user, backend, port):
    async def serve_and_fetch(name):
        folder = user.add_worktree(name)
        write_files(folder, {"page": name, "fetch.py": FETCH})
        shell = user.shell(backend, folder)
        assert (await shell.start(f"{SERVE} {port}")).code is None
        return await output_of(shell, f"python fetch.py {port}")

    assert await asyncio.gather(serve_and_fetch("a"), serve_and_fetch("b")) == ["a", "b"]


@pytest.mark.slow_after_first
async def test_a_later_command_can_stop_a_background_one(user, worker):
    shell = user.shell(worker)
    await output_of(shell, "sleep 600 & echo $! >pid")
    await output_of(shell, "kill $(cat pid); while kill -0 $(cat pid); do sleep 0.05; done")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("network", [False, True])
async def test_a_wrapped_program_talks_over_stdio_and_reaches_the_server(user, confined, network):
    write_files(user.worktree, {"page": "served", "fetch.py": FETCH})
    browser = user.config().paths.cache / "servers/browser"
    write_program(browser, 'read -r word; echo "$word $A"; python fetch.py $PORT; cat "$1"; exit 4')
    shell = user.shell(confined, network=network)
    await output_of(shell, f"{SERVE} $PORT &>/dev/null &")
    argv, env = await shell.wrap(
        [str(browser), str(user.home / ".ssh/id")], env={"A": "there"}, readable=[browser.parent]
    )
    program = await asyncio.create_subprocess_exec(*argv, env=env, stdin=PIPE, stdout=PIPE)
    printed, _ = await program.communicate(b"hello\n")
    assert (program.returncode, printed) == (4, b"hello there\nserved\n")


@pytest.mark.slow_after_first
async def test_a_wrapped_program_has_no_network(user, confined, connect):
    argv, env = await user.shell(confined).wrap(connect)
    program = await asyncio.create_subprocess_exec(*argv, env=env, stderr=PIPE)
    assert b"connect: " in (await program.communicate())[1]


@pytest.mark.parametrize(("is_setup", "ports"), [(True, ["4001"]), (False, ["*"])])
def test_seatbelts_profile_gives_a_set_up_only_its_own_ports(is_setup, ports):
    profile = Seatbelt().confine(Policy(ports=[4001], is_setup=is_setup), network=False)[-1]
    assert re.findall(r'remote ip "localhost:(.*?)"', profile) == ports
