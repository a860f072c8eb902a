"""The limit on a run that makes no progress."""

import asyncio
import os

import pytest

from agentflow.core import events as ev
from agentflow.core.errors import RunHalted
from agentflow.core.secrets import Secrets
from agentflow.engine.slots import Slot, Slots
from agentflow.engine.watchdog import Watchdog
from agentflow.store.codec import FORMAT
from agentflow.store.journal import Journal
from agentflow.store.runs import RunStore
from tests.support.repos import make_config

IDLE_SECONDS = 0.05
CHECK = {"kind": "merge", "command": "true"}
STARTED = ev.CheckStarted(**CHECK)
FINISHED = ev.CheckFinished(**CHECK, passed=True, output="", seconds=1)


async def halts(repo, *events, slots=None, **settings):
    """Whether a run is halted, in which these happen and then only remarks."""
    config = make_config(repo, **settings)
    run = RunStore(config.paths.runs).create()
    place = {"folder": os.fspath(repo), "base": None, "branch": None, "model": None}
    Journal.begin(run, ev.RunStarted(format=FORMAT, run=run.id, goal="", workers=1, **place))
    journal = Journal(run, Secrets())
    watchdog = Watchdog(journal, config.settings.timeout, IDLE_SECONDS / 60, slots)
    for event in events:
        journal.emit(event)
    await asyncio.sleep(2 * IDLE_SECONDS)
    journal.emit(ev.Remark(text="Waiting for the model."))
    keeping = asyncio.create_task(watchdog.run())
    await asyncio.sleep(0)
    if keeping.cancel():
        return False
    with pytest.raises(RunHalted) as halt:
        await keeping
    assert halt.value.code == "no_progress"
    return True


async def test_a_run_that_only_waits_for_its_model_is_halted(repo):
    assert await halts(repo)
    assert await halts(repo, STARTED, FINISHED)


async def test_a_long_check_is_no_stall(repo):
    assert not await halts(repo, STARTED)


async def test_a_wait_for_the_worker_of_another_run_is_no_stall(repo):
    free = asyncio.Semaphore(1)
    working, waiting = Slots(free), Slots(free)
    await Slot(working).take()
    assert not await halts(repo, slots=waiting)
    assert await halts(repo, slots=working)


@pytest.mark.parametrize("minutes", [0, 60])
async def test_a_given_time_limit_takes_its_place(repo, minutes):
    assert not await halts(repo, timeout=minutes)
