import asyncio
import json
import os
import socket
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentflow.core.errors import InputError, TaskFailed
from agentflow.core.network import HostFilter
from agentflow.core.secrets import REDACTED, Secrets
from agentflow.process import MAX_OUTPUT_BYTES, BoundedOutput, Process, Reaper, run_sync
from agentflow.sandbox.factory import create_sandbox
from agentflow.sandbox.scripts import reaper as reaper_script
from tests.sandbox.user import KEY, output_of
from tests.support.repos import write_program


@pytest.mark.slow_after_first
async def test_a_command_gives_its_status_and_both_streams_in_order(user, kind):
    shell = user.shell(kind)
    result = await shell.run(r"pwd; echo b >&2; printf 'c\xff'; exit 3", timeout=60)
    assert (result.code, result.output) == (3, f"{user.worktree}\nb\nc\ufffd")
    assert (await shell.run("kill -9 $$", timeout=60)).code == 137
    assert await output_of(shell, "yes | head -1") == "y"
    assert await output_of(shell, 'echo "$A"', env={"A": "given"}) == "given"
    for network in (None, HostFilter()):
        assert await output_of(shell, ["echo", "$HOME; *", "é"], network=network) == "$HOME; * é"
        missing = await shell.run(["no-such-program"], timeout=60, network=network)
        assert missing.code == 127 and "no-such-program" in missing.output
    assert (await shell.run("echo \0", timeout=60)).code == 126


@pytest.mark.slow_after_first
async def test_nothing_waits_for_a_person_or_for_a_child_that_holds_the_pipe(user, kind):
    shell = user.shell(kind)
    assert await output_of(shell, "read -r answer || echo no input") == "no input"
    assert await output_of(shell, "git -c core.pager='sleep 600' log --format=%s") == "Start"
    assert not (await shell.run("read -r answer </dev/tty", timeout=60)).ok
    assert await output_of(shell, "sleep 600 & echo done") == "done"


async def test_a_flood_keeps_its_head_and_tail(user):
    output = await output_of(user.shell("open"), "echo first; yes | head -c 50000000; echo last")
    assert output.startswith("first") and output.endswith("last") and "left out" in output
    assert len(output) < MAX_OUTPUT_BYTES + 100


async def test_an_endless_flood_ends_at_the_time_limit(user):
    assert (await user.shell("open").run("yes", timeout=0.2)).code is None


async def test_data_on_standard_output_stays_whole(user):
    program = "import json, sys; print(json.dumps('x' * (2**24 - 3))); sys.stderr.write('aside')"
    argv = [sys.executable, "-c", program]
    result = await user.shell("open").run(argv, timeout=60, errors_apart=True)
    assert (len(json.loads(result.output)), result.errors) == (2**24 - 3, "aside")


@pytest.mark.slow_after_first
async def test_many_commands_at_once_keep_their_own_output_and_leak_no_descriptor(user, kind):
    await output_of(user.shell("open"), "true")
    before = psutil.Process().num_fds()
    shell = user.shell(kind)
    said = await asyncio.gather(*(output_of(shell, f"echo {n}") for n in range(20)))
    assert said == [str(n) for n in range(20)]
    await shell.close()
    assert psutil.Process().num_fds() <= before + 1


@pytest.mark.slow_after_first
async def test_scratch_is_shared_with_commands_and_goes_with_the_shell(user, kind):
    shell = user.shell(kind)
    scratch = shell.scratch
    (scratch / "in").write_text("text")
    await output_of(shell, ["cp", str(scratch / "in"), str(scratch / "out")])
    assert (scratch / "out").read_text() == "text"
    await shell.close()
    assert not scratch.exists()
    with pytest.raises(TaskFailed) as refused:
        await shell.run("true", timeout=60)
    assert refused.value.code == "shell_closed"


async def test_a_shell_that_is_never_used_makes_nothing(user, kind):
    before = set(user.home.rglob("*"))
    await user.shell(kind).close()
    assert set(user.home.rglob("*")) == before


async def test_a_background_command_that_fails_at_once_says_so(user):
    result = await user.shell("none").start("echo port in use; exit 1")
    assert (result.code, result.output) == (1, "port in use\n")


@pytest.mark.slow_after_first
async def test_our_key_is_kept_from_workers_and_redacted_from_results(user, worker):
    user.env["COPY"] = f"Bearer {KEY}"
    shell = user.shell(worker)
    variables = await output_of(shell, "env")
    assert "NVIDIA_API_KEY" not in variables and "COPY" not in variables
    assert await output_of(shell, ["echo", KEY]) == REDACTED


async def test_an_open_shell_has_the_callers_environment(user):
    printed = await output_of(user.shell("open", user.root), 'echo "$NVIDIA_API_KEY $PATH"')
    assert printed.startswith(f"{REDACTED} ") and printed.endswith(user.env["PATH"])


@given(st.integers(0, 120), st.integers(0, 120), st.integers(1, 50))
def test_no_piece_of_a_key_survives_the_cut(before, after, chunk):
    data = b"." * before + b"QWERTYUIOP" + b"." * after
    output = BoundedOutput(100)
    for start in range(0, len(data), chunk):
        output.add(data[start : start + chunk])
    assert not set(output.text(Secrets(["QWERTYUIOP"]))) & set("QWERTYUIOP")


def test_run_sync_feeds_input_and_reports_failures(tmp_path):
    result = run_sync(["sh", "-c", "cat; pwd; exit 2"], cwd=tmp_path, input="text\n")
    assert (result.code, result.output) == (2, f"text\n{tmp_path}\n")
    assert run_sync(["no-such-program"], cwd=tmp_path).code == 127
    assert run_sync(["sleep", "600"], cwd=tmp_path, timeout=0.2).code is None


async def test_sent_descriptors_stay_open_until_they_arrive_or_the_reaper_dies(tmp_path):
    reaper, process = Reaper(), Process()
    await process.start(["true"], cwd=tmp_path, env={}, reaper=reaper)
    for descriptor in socket.recv_fds(reaper.far_end, 1, 4)[1]:
        os.close(descriptor)
    assert not await process.wait(0.2)
    reaper.far_end.close()
    assert await process.wait(60) and process.lost
    reaper.close()


def test_a_python_that_cannot_spawn_a_session_gives_a_program_its_own_group(monkeypatch, tmp_path):
    real = os.posix_spawnp

    def spawn(*args, setsid=False, **options):
        if setsid:
            raise NotImplementedError("posix_spawnp: setsid unavailable on this platform")
        return real(*args, **options)

    monkeypatch.setattr(os, "posix_spawnp", spawn)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.defpath)
    leads = b"import os, sys; sys.exit(os.getpgrp() != os.getpid())"
    pid = reaper_script.launch(([os.fsencode(sys.executable), b"-c", leads], os.environb, b"."), [])
    assert os.waitpid(pid, 0)[1] == 0


async def test_a_broken_bubblewrap_is_passed_over_or_refused_with_its_reason(user):
    user.shell("kernel")
    write_program(user.home / "bin/bwrap", "echo 'bwrap: no user namespaces' >&2; exit 1")
    user.put_on_path(user.home / "bin")
    fallback = create_sandbox(user.config())
    assert fallback.name in ("namespaces", "seatbelt")
    with pytest.raises(InputError, match=r"no user namespaces.*--no-sandbox") as refused:
        create_sandbox(user.config(backend="bubblewrap"))
    assert refused.value.code == "no_sandbox"


@pytest.mark.slow_after_first
async def test_no_variable_of_ours_changes_how_programs_print_or_prompt(user, kind):
    user.env["TERM"] = "xterm"
    variables = (await output_of(user.shell(kind), "env")).splitlines()
    assert "TERM=xterm" in variables
    assert [one for one in variables if one.startswith(("NO_COLOR", "PAGER", "GIT_"))] == []


async def test_on_a_loopback_of_its_own_only_a_command_that_asks_gets_a_port(user, namespaced):
    shell = user.shell(namespaced)
    assert "\nPORT=" not in "\n" + await output_of(shell, "env")
    assert (await output_of(shell, "echo $PORT")).isdecimal()
