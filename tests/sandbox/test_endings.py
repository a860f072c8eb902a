"""Nothing that a command starts is left behind, however things end."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agentflow.core.network import HostFilter
from agentflow.process import tethered
from tests.sandbox.site import Family, say, until

OWNER = """
import asyncio, os, signal, subprocess, sys
from pathlib import Path
from agentflow.core.network import HostFilter
from agentflow.sandbox.factory import choose_sandbox, open_shell
from tests.support.repos import make_config

async def main(kind, root, folder, plain, online, wrapped):
    choice = {"backend": kind} if kind not in ("none", "open") else {"enabled": False}
    config = make_config(Path(root), sandbox=choice)
    folder = Path(folder)
    shell = open_shell(config, folder) if kind == "open" else choose_sandbox(config).shell(folder)
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    argv, env = await shell.wrap(["sh", "-c", wrapped])
    subprocess.Popen(argv, env=env, start_new_session=True)
    print(shell.scratch, flush=True)
    await shell.run(f"({plain}) &", timeout=None)
    await shell.run(online, timeout=None, network=HostFilter())

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_timeout_ends_that_commands_tree_and_no_other(site, kind):
    shell, bystanders, family = site.shell(kind), Family(), Family()
    await say(shell, f"({bystanders.command}) &")
    await bystanders.born()
    result = await shell.run(f"echo begun; {family.command}", timeout=1)
    assert (result.code, family.living(), bystanders.living()) == (None, 0, 3)
    assert result.output.startswith("begun")
    await shell.close()
    assert bystanders.living() == 0


@pytest.mark.parametrize("network", [None, HostFilter()])
async def test_cancellation_ends_the_tree(site, worker, network):
    family = Family()
    running = asyncio.create_task(
        site.shell(worker).run(family.command, timeout=None, network=network)
    )
    await family.born()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert family.living() == 0


async def test_close_ends_commands_that_ignore_it_and_programs_that_it_wrapped(site, worker):
    shell, family, wrapped = site.shell(worker), Family(stubborn=True), Family()
    argv, env = await shell.wrap(["sh", "-c", wrapped.command])
    program = await asyncio.create_subprocess_exec(*argv, env=env)
    running = asyncio.create_task(shell.run(family.command, timeout=None))
    await family.born()
    await wrapped.born()
    await shell.close()
    assert family.living() == 0 and not (await running).ok
    await program.wait()
    assert wrapped.living() == 0


async def test_ctrl_c_reaches_only_us_and_kill_9_leaves_nothing(site, kind):
    site.shell(kind)
    families = [Family(), Family(), Family()]
    argv = [sys.executable, "-c", OWNER, kind, site.root, site.worktree]
    with subprocess.Popen(
        [*argv, *(family.command for family in families)],
        cwd=Path(__file__).parents[2],
        env=site.env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        try:
            scratch = Path(owner.stdout.readline().strip())
            for family in families:
                await family.born()
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.stdout.readline() == "interrupted\n"
            assert [family.living() for family in families] == [3, 3, 3]
            everyone = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    await until(lambda: not any(map(runs, everyone)) and not scratch.exists())


def runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_tethered_tree_ends_with_its_tether(number):
    family = Family()
    with subprocess.Popen(tethered(["sh", "-c", family.command]), start_new_session=True) as tether:
        await family.born()
        os.killpg(tether.pid, number)
    await family.dead()


async def test_the_shell_outlives_a_command_that_kills_its_monitor(site, confined):
    shell, family = site.shell(confined), Family()
    await say(shell, "kill $PPID")
    assert not (await shell.run(f"kill -9 $PPID; {family.command}", timeout=60)).ok
    await family.born()
    assert await say(shell, "echo alive") == "alive"
    await shell.close()
    assert family.living() == 0


async def test_a_sandbox_whose_keeper_was_killed_starts_again(site):
    shell = site.shell("landlock")
    keeper = psutil.Process(int(await say(shell, "sleep 600 & echo $PPID"))).parent()
    assert keeper in psutil.Process().children(recursive=True)
    keeper.kill()
    await until(lambda: not runs(keeper))
    assert await say(shell, "echo alive") == "alive"
