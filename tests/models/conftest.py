from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import pytest

from agentflow.core.messages import Message, ModelRequest, ToolSpec
from agentflow.models.registry import ModelRegistry
from tests.support.model_server import ModelServer, in_order
from tests.support.repos import make_config

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {}}})


@dataclass
class Rig:
    """Models that talk to a scripted server."""

    server: ModelServer
    config: object
    events: list = field(default_factory=list)
    models: ModelRegistry = None

    async def ask(self, *messages):
        messages = [Message("user", m) if isinstance(m, str) else m for m in messages or ["Hello."]]
        request = ModelRequest(tuple(messages), (READ,), task="api")
        return await self.models.get().reply(request)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def sent(self):
        return self.server.requests[-1]


@pytest.fixture
def configure(repo):
    return partial(make_config, repo)


@pytest.fixture
async def rig(configure):
    rigs = []

    def make(*answers, server=None, env=None, registry=None, **settings):
        served = servers.enter_context(ModelServer(in_order(*answers), **(server or {})))
        defaults = {"model": "openai:scripted", "base_url": served.url, "outage_timeout": 20}
        config = configure(env, **defaults | settings)
        made = Rig(served, config)
        made.models = ModelRegistry(config, made.events.append, **(registry or {}))
        rigs.append(made)
        return made

    with ExitStack() as servers:
        yield make
        for made in rigs:
            await made.models.close()


@pytest.fixture(params=["nvidia", "openai"])
def chat(request, rig):
    """A rig for each of the two clients that speak chat completions."""
    return lambda *answers, **more: rig(*answers, model=f"{request.param}:scripted", **more)
