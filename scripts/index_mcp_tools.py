"""Write agentflow/tools/mcp/index.json afresh. Run it after changing a pinned version.

It installs each local server of agents_mcp_config.json, starts it with a made-up key, and lists
its tools. No tool is called, and no remote server is contacted.
"""

import asyncio
import json
import os
import subprocess
import tempfile
from pathlib import Path

from agentflow.core.text import headline
from agentflow.settings.load import load_config
from agentflow.tools.mcp.direct import connected, install_servers
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.server import INDEX

MADE_UP_KEYS = {
    "BRAVE_API_KEY": "made-up-brave-key",
    "GOOGLE_MAPS_API_KEY": "made-up-maps-key",
    # No socket can be below /dev/null, so no database is reached.
    "POSTGRES_CONNECTION_STRING": "postgresql:///nothing?host=/dev/null",
    "SLACK_BOT_TOKEN": "made-up-slack-token",
    "SLACK_TEAM_ID": "T0000000",
}


def summaries(specs):
    return {spec.name: headline(" ".join(spec.description.split()), 160) for spec in specs}


async def build(config):
    servers = [server for server in McpHub(config, print).servers.values() if server.package]
    await install_servers(servers, lambda remark: print(remark.text))
    index = {}
    for server in servers:
        async with connected(config, server.name, print) as connection:
            index[server.package.spec] = summaries(await connection.list_specs())
    return index


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "-q", folder], check=True)
        environ = {**os.environ, **MADE_UP_KEYS, "AGENTFLOW_HOME": home}
        index = asyncio.run(build(load_config(Path(folder), environ=environ)))
    INDEX.write_text(json.dumps(index, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
