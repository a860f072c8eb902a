import asyncio
import socket
import sys
from asyncio.subprocess import PIPE

import pytest

from tests.sandbox.site import say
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


async def test_only_set_up_or_a_setting_opens_the_network(site, connect):
    shell = site.shell("bubblewrap")
    assert not (await shell.run(connect, timeout=60)).ok
    await say(shell, connect, network=True)
    await say(site.shell("bubblewrap", network=True), connect)


@pytest.mark.skipif(sys.platform != "linux", reason="Seatbelt goes by host")
async def test_landlock_refuses_the_ports_of_well_known_services(site):
    import landlockpy

    shell = site.shell("landlock")
    if landlockpy.abi_version() < 4:
        pytest.skip("needs Linux 6.7")
    with socket.socket() as server:
        try:
            server.bind(("127.0.0.1", 1023))
        except OSError:
            pytest.skip("needs a privileged port")
        server.listen()
        assert not (await shell.run(": </dev/tcp/127.0.0.1/1023", timeout=60)).ok
        await say(shell, ": </dev/tcp/127.0.0.1/1023", network=True)


async def test_proxy_settings_reach_only_commands_with_network(site, confined):
    site.env["https_proxy"] = "http://me:private@proxy.invalid:3128"
    shell = site.shell(confined)
    assert await say(shell, "echo $https_proxy") == ""
    assert await say(shell, "echo $https_proxy", network=True) == "http://proxy.invalid:3128"


@pytest.mark.parametrize(("backend", "port"), [("bubblewrap", "3000"), ("kernel", "$PORT")])
async def test_two_tasks_each_reach_their_own_background_server(site, backend, port):
    async def serve_and_fetch(name):
        folder = site.add_worktree(name)
        write_files(folder, {"page": name, "fetch.py": FETCH})
        shell = site.shell(backend, folder)
        assert (await shell.start(f"{SERVE} {port}")).code is None
        return await say(shell, f"python fetch.py {port}")

    assert await asyncio.gather(serve_and_fetch("a"), serve_and_fetch("b")) == ["a", "b"]


async def test_a_later_command_can_stop_a_background_one(site, worker):
    shell = site.shell(worker)
    await say(shell, "sleep 600 & echo $! >pid")
    await say(shell, "kill $(cat pid); while kill -0 $(cat pid); do sleep 0.05; done")


@pytest.mark.parametrize("network", [False, True])
async def test_a_wrapped_program_talks_over_stdio_and_reaches_the_server(site, confined, network):
    write_files(site.worktree, {"page": "served", "fetch.py": FETCH})
    browser = site.config().paths.cache / "servers/browser"
    write_program(browser, 'read -r word; echo "$word $A"; python fetch.py $PORT; cat "$1"; exit 4')
    shell = site.shell(confined, network=network)
    await say(shell, f"{SERVE} $PORT &>/dev/null &")
    argv, env = await shell.wrap(
        [str(browser), str(site.home / ".ssh/id")], env={"A": "there"}, readable=[browser.parent]
    )
    program = await asyncio.create_subprocess_exec(*argv, env=env, stdin=PIPE, stdout=PIPE)
    printed, _ = await program.communicate(b"hello\n")
    assert (program.returncode, printed) == (4, b"hello there\nserved\n")


async def test_a_wrapped_program_has_no_network(site, connect):
    argv, env = await site.shell("bubblewrap").wrap(connect)
    program = await asyncio.create_subprocess_exec(*argv, env=env, stderr=PIPE)
    assert b"refused" in (await program.communicate())[1]
