"""NVIDIA's list of default models."""

import asyncio

import pytest

from agentflow.core.errors import RunHalted
from agentflow.core.events import Remark
from agentflow.models import retry
from agentflow.models.providers import NVIDIA
from agentflow.models.registry import ModelRegistry
from tests.support.errors import has_code
from tests.support.model_server import ModelServer, by_task, http_error, plan
from tests.support.runs import deploy, task, write

FIRST, SECOND, THIRD = NVIDIA.fallbacks


def failing(errors):
    return lambda request: errors.get(request.body["model"], "Fine.")


def asked(server):
    return list(dict.fromkeys(request.body["model"] for request in server.requests))


async def test_retired_models_give_way_to_the_next_once_for_all(rig):
    gone = {FIRST: http_error(410), SECOND: http_error(404, "No such multimodal model")}
    rig = rig(failing(gone), model="nvidia")
    replies = await asyncio.gather(*(rig.ask() for _ in range(5)))
    assert {reply.model for reply in replies} == {f"nvidia:{THIRD}"}
    assert len(rig.seen(Remark)) == 2


@pytest.mark.slow
def test_a_run_passes_a_retirement_and_an_outage_and_the_next_skips_the_retirement(repo):
    script = by_task({None: [plan(task("a")), "Done."], "a": [write("a.txt", "a\n"), "Done."]})
    errors = {FIRST: http_error(410), SECOND: http_error(503)}
    with ModelServer(lambda request: errors.get(request.body["model"], script)) as server:
        for expected in [FIRST, SECOND, THIRD], [SECOND, THIRD]:
            server.requests.clear()
            env = {"AGENTFLOW_BASE_URL": server.url, "AGENTFLOW_MODEL": ""}
            assert deploy(repo, {}, env=env, outage_timeout=0.3).status == "succeeded"
            assert asked(server) == expected


async def test_a_retirement_holds_for_its_own_address_and_not_for_ever(rig):
    first, other = rig(failing({FIRST: http_error(410)}), model="nvidia"), rig("", model="nvidia")
    await first.ask()
    assert other.models.get().name == f"nvidia:{FIRST}"
    assert ModelRegistry(first.config, print).get().name == f"nvidia:{SECOND}"
    (file,) = (first.config.paths.cache / "retired-models").iterdir()
    for content in b"1.0", b"\xff":
        file.write_bytes(content)
        assert ModelRegistry(first.config, print).get().name == f"nvidia:{FIRST}"


async def test_nothing_is_remembered_of_an_address_that_serves_no_model(rig):
    rig = rig(http_error(404), model="nvidia")
    with pytest.raises(RunHalted, check=has_code("unknown_model")):
        await rig.ask()
    assert ModelRegistry(rig.config, print).get().name == f"nvidia:{FIRST}"


async def test_a_lasting_outage_moves_on_long_before_the_run_would_halt(rig, monkeypatch):
    monkeypatch.setattr(retry, "FALLBACK_SECONDS", 0.3)
    rig = rig(failing({FIRST: http_error(503)}), model="nvidia", outage_timeout=3600)
    replies = await asyncio.gather(*(rig.ask() for _ in range(5)))
    assert {reply.model for reply in replies} == {f"nvidia:{SECOND}"}


async def test_a_passing_outage_changes_no_model(rig):
    rig = rig(http_error(503), "Fine.", model="nvidia")
    assert (await rig.ask()).model == f"nvidia:{FIRST}"


async def test_the_last_model_that_is_not_retired_is_waited_for(rig):
    errors = {FIRST: http_error(503), SECOND: http_error(410), THIRD: http_error(410)}
    rig = rig(failing(errors), model="nvidia", outage_timeout=0.2)
    with pytest.raises(RunHalted, match=FIRST, check=has_code("provider_outage")):
        await rig.ask()


@pytest.mark.parametrize("status", [410, 503])
async def test_a_model_that_was_named_is_never_replaced(rig, status):
    rig = rig(http_error(status), model=FIRST, outage_timeout=0.2)
    with pytest.raises(RunHalted):
        await rig.ask()
    assert asked(rig.server) == [FIRST]
