import asyncio

import pytest

from agentflow.core.errors import RunHalted
from agentflow.core.events import ModelReplied
from agentflow.core.messages import Usage
from agentflow.engine.limits import Limits
from agentflow.settings.schema import Settings
from tests.support.errors import has_code, refusal
from tests.support.model_server import dropped, endless, say

PRICED = {"scripted": {"input_price": 2, "output_price": 10, "max_output": 1000}}


def wordy(request):
    most = request.body.get("max_tokens") or request.body["max_completion_tokens"]
    return say("Words.", usage=(request.tokens, most))


async def spend_all(rig):
    async def work():
        with pytest.raises(RunHalted, match="--max-", check=has_code("budget_limit")):
            while True:
                await rig.ask("x" * 2000)

    await asyncio.gather(*(work() for _ in range(16)))
    return sum((event.usage for event in rig.seen(ModelReplied)), Usage())


async def test_many_requests_at_once_use_the_tokens_and_no_more(chat):
    usage = await spend_all(chat(wordy, max_tokens=20_000, models=PRICED))
    assert 19_000 < usage.tokens <= 20_000


async def test_many_requests_at_once_use_the_money_and_no_more(chat):
    usage = await spend_all(chat(wordy, max_cost=0.1, models=PRICED))
    assert 0.09 < usage.cost <= 0.1


async def test_what_was_spent_before_a_resume_counts(rig):
    limits = Limits(Settings(max_tokens=1000), Usage(3, 900, 50))
    rig = rig("Fine.", registry={"budget": limits.budget})
    with pytest.raises(RunHalted, match="950 of 1,000", check=has_code("budget_limit")):
        await rig.ask()
    assert not rig.server.requests


async def test_a_server_that_ignores_the_limit_is_cut_off(rig):
    reply = await rig(endless("a"), max_tokens=3000).ask("x" * 1000)
    assert reply.cut
    assert reply.usage.tokens <= 3000


async def test_a_cancelled_request_frees_its_reservation(rig):
    rig = rig(say("Slow.", pause=600), "Fine.", max_tokens=3000)
    slow = asyncio.create_task(rig.ask())
    while not rig.server.requests:
        await asyncio.sleep(0.01)
    slow.cancel()
    assert (await rig.ask()).message.text == "Fine."


async def test_a_reply_that_broke_off_is_counted(rig):
    reply = await rig(dropped("x" * 4000, cleanly=True), say("Fine.", usage=(10, 2))).ask()
    assert reply.usage.output_tokens >= 1002


@pytest.mark.parametrize(
    ("prices", "cost"),
    [
        ({}, 0.6 * 2.5 + 0.4 * 1.25 + 0.1 * 10),
        ({"input_price": 1, "output_price": 0}, 1),
        ({"input_price": 1}, 1 + 0.1 * 10),
    ],
)
async def test_prices_come_from_the_settings_or_the_table(rig, prices, cost):
    answer = say("Fine.", usage=(1_000_000, 100_000, 400_000))
    reply = await rig(answer, model="openai:gpt-4o", models={"openai:gpt-4o": prices}).ask()
    assert reply.usage.cost == pytest.approx(cost)


async def test_a_limit_on_cost_needs_a_price(rig):
    with refusal("unknown_price", "input_price"):
        rig("Fine.", max_cost=1).models.get()
