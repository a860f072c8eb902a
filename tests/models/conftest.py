import socket
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from agentflow.core.messages import Message, ModelRequest, ToolSpec
from agentflow.models.providers import PROVIDERS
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


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A provider's real host is never looked up or connected to, whatever an SDK decides."""
    tried = []
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def require_loopback(host):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost", None):
            tried.append(host)
            raise OSError(f"{host} is not this machine")

    def guarded_look_up(host, *arguments, **options):
        require_loopback(host)
        return look_up(host, *arguments, **options)

    def guarded_connect(self, address):
        if isinstance(address, tuple):
            require_loopback(address[0])
        return connect(self, address)

    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    yield
    assert not tried


@pytest.fixture
def host_at(monkeypatch):
    """Makes a loopback server a provider's own host, which then gets the provider's own key."""

    def move(name, server):
        url = server.url.removesuffix("/v1") if name == "bedrock" else server.url
        moved = replace(PROVIDERS[name], url=url, responses_url=f"{url}/mantle")
        monkeypatch.setitem(PROVIDERS, name, moved)

    return move


@pytest.fixture
def configure(repo):
    return partial(make_config, repo)


@pytest.fixture
async def rig(configure, host_at):
    rigs = []

    def make(*answers, server=None, env=None, registry=None, hosted=False, **settings):
        served = servers.enter_context(ModelServer(in_order(*answers), **(server or {})))
        defaults = {"model": "openai:scripted", "base_url": served.url, "outage_timeout": 20}
        if hosted:
            host_at(settings["model"].partition(":")[0], served)
            defaults["base_url"] = None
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
