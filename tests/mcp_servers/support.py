import json
import sys
from pathlib import Path

import psutil

from agentflow.core.messages import ToolCall
from agentflow.tools.toolbox import Toolbox

KEYLESS = [
    *("filesystem", "git", "fetch", "memory", "sequential-thinking"),
    *("sqlite", "puppeteer", "time", "everything"),
]
FAULTY = {"command": sys.executable, "args": [str(Path(__file__).with_name("faulty_server.py"))]}


class Worker:
    """What a worker's tool loop does with the hub."""

    def __init__(self, hub, config, shell, only):
        self.shell = shell
        self.toolbox = Toolbox([], task="t", emit=lambda _: None, secrets=config.secrets)
        self.servers = hub.for_worker(shell, self.toolbox.add, only)
        if self.servers.find_tools:
            self.toolbox.add(self.servers.find_tools)

    @property
    def tools(self):
        return [spec.name for spec in self.toolbox.specs if spec.name != "find_tools"]

    async def call(self, name, /, **arguments):
        return await self.toolbox.call(ToolCall("1", name, json.dumps(arguments)))

    async def text(self, name, /, **arguments):
        result = await self.call(name, **arguments)
        assert not result.failed, result.text
        return result.text

    async def fails(self, name, code=None, /, **arguments):
        result = await self.call(name, **arguments)
        assert result.failed, result.text
        assert result.code and code in (None, result.code), result
        return result.text

    async def find(self, query):
        return await self.text("find_tools", query=query)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
