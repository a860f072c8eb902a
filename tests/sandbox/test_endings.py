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
from agentflow.process import with_parent_lifetime
from tests.sandbox.user import Sleepers, output_of, until
from tests.support import needs

OWNER = """
import asyncio, os, signal, subprocess, sys
from pathlib import Path
from agentflow.core.network import HostFilter
from agentflow.sandbox.factory import create_sandbox, create_unsandboxed_shell
from tests.support.repos import make_config

async def main(kind, root, folder, plain, online, wrapped):
    choice = {"backend": kind} if kind not in ("none", "open") else {"enabled": False}
    config = make_config(Path(root), sandbox=choice)
    folder = Path(folder)
    if kind == "open":
        shell = create_unsandboxed_shell(config, folder)
    else:
        shell = create_sandbox(config).shell(folder)
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    argv, env = await shell.wrap(["sh", "-c", wrapped])
    subprocess.Popen(argv, env=env, start_new_session=True)
    print(shell.scratch, flush=True)
    await shell.run(f"({plain}) &", timeout=None)
    await shell.run(online, timeout=None, network=HostFilter())

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
async def test_a_timeout_ends_that_commands_tree_and_no_other(user, kind):
    shell, bystanders, sleepers = user.shell(kind), Sleepers(), Sleepers()
    await output_of(shell, f"({bystanders.command}) &")
    await bystanders.started()
    result = await shell.run(f"echo begun; {sleepers.command}", timeout=1)
    assert (result.code, sleepers.running(), bystanders.running()) == (None, 0, 3)
    assert result.output.startswith("begun")
    await shell.close()
    assert bystanders.running() == 0


@pytest.mark.slow_after_first
@pytest.mark.parametrize("network", [None, HostFilter()])
async def test_cancellation_ends_the_tree(user, worker, network):
    sleepers = Sleepers()
    running = asyncio.create_task(
        user.shell(worker).run(sleepers.command, timeout=None, network=network)
    )
    await sleepers.started()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert sleepers.running() == 0


@pytest.mark.slow
async def test_close_ends_commands_that_ignore_it_and_programs_that_it_wrapped(user, worker):
    shell, sleepers, wrapped = user.shell(worker), Sleepers(stubborn=True), Sleepers()
    argv, env = await shell.wrap(["sh", "-c", wrapped.command])
    program = await asyncio.create_subprocess_exec(*argv, env=env)
    running = asyncio.create_task(shell.run(sleepers.command, timeout=None))
    await sleepers.started()
    await wrapped.started()
    await shell.close()
    assert sleepers.running() == 0 and not (await running).ok
    await program.wait()
    assert wrapped.running() == 0


@pytest.mark.slow
async def test_ctrl_c_reaches_only_us_and_kill_9_leaves_nothing(user, kind):
    user.shell(kind)
    groups = [Sleepers(), Sleepers(), Sleepers()]
    argv = [sys.executable, "-c", OWNER, kind, user.root, user.worktree]
    with subprocess.Popen(
        [*argv, *(sleepers.command for sleepers in groups)],
        cwd=Path(__file__).parents[2],
        env=user.env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        try:
            scratch = Path(owner.stdout.readline().strip())
            for sleepers in groups:
                await sleepers.started()
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.stdout.readline() == "interrupted\n"
            assert [sleepers.running() for sleepers in groups] == [3, 3, 3]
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
    sleepers = Sleepers()
    with subprocess.Popen(
        with_parent_lifetime(["sh", "-c", sleepers.command]), start_new_session=True
    ) as watch:
        await sleepers.started()
        os.killpg(watch.pid, number)
    await sleepers.ended()


@pytest.mark.slow
async def test_the_shell_outlives_a_command_that_kills_its_monitor(user, confined):
    needs.linux("adopting orphans")
    shell, sleepers = user.shell(confined), Sleepers()
    await output_of(shell, "kill $PPID")
    assert not (await shell.run(f"kill -9 $PPID; {sleepers.command}", timeout=60)).ok
    await sleepers.started()
    assert await output_of(shell, "echo alive") == "alive"
    await shell.close()
    assert sleepers.running() == 0


@pytest.mark.slow
async def test_a_sandbox_whose_keeper_was_killed_starts_again(user):
    shell = user.shell("landlock")
    reaper = psutil.Process(int(await output_of(shell, "sleep 600 & echo $PPID"))).parent()
    assert reaper in psutil.Process().children(recursive=True)
    reaper.kill()
    await until(lambda: not runs(reaper))
    assert await output_of(shell, "echo alive") == "alive"
