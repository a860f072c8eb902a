"""Calls a tool outside any run, as a worker would, in a worktree that lasts for one call."""

import json
import os
import threading
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil

from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.events import ignore
from agentflow.core.messages import ToolCall, ToolResult
from agentflow.core.protocols import Tool
from agentflow.core.threads import in_thread
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.git.worktree_paths import WorktreePaths, worktree_names
from agentflow.sandbox.factory import create_sandbox
from agentflow.server.responses import HttpError
from agentflow.settings.config import Config
from agentflow.tools.files import EDIT, WRITE, file_tools
from agentflow.tools.functions import folder_tools
from agentflow.tools.grep import GREP
from agentflow.tools.mcp.direct import describe_tools
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.server import SEPARATOR
from agentflow.tools.reading import READ
from agentflow.tools.shell import BASH, INSTALL, shell_tools
from agentflow.tools.toolbox import Toolbox

BUILT_IN = (READ, WRITE, EDIT, GREP, BASH, INSTALL)
_NO_RUN = "calls"  # It stands for a run's id in the paths of these worktrees.
_importing = threading.Lock()


def python_tools(config: Config) -> dict[str, Tool]:
    folders = map(Path, config.settings.tool_folders)
    with _importing:
        return {tool.spec.name: tool for folder in folders for tool in folder_tools(folder)}


def own_tools_and_servers(config: Config) -> dict[str, str]:
    """What a role's `tools` can name beside the built-in ones, each with its description."""
    own = {name: tool.spec.description for name, tool in python_tools(config).items()}
    servers = McpHub(config, ignore).servers.values()
    return own | {server.name: server.entry.description for server in servers if server.available}


async def list_tools(config: Config) -> list[dict[str, Any]]:
    """No MCP server is started, so the parameters of its tools are not known."""
    own = await in_thread(python_tools, config)
    found = [asdict(spec) | {"source": "builtin"} for spec in BUILT_IN]
    found += [asdict(tool.spec) | {"source": "python"} for tool in own.values()]
    for server in McpHub(config, ignore).servers.values():
        known = await describe_tools(config, server, ignore, ask=False) if server.available else []
        shown = [tool for tool in known if not tool.pop("hidden")]
        found += [tool | {"parameters": None, "source": "mcp"} for tool in shown]
    return [tool | {"approval": tool["name"] in config.settings.tools_to_approve} for tool in found]


async def call_tool(config: Config, name: str, arguments: dict[str, Any]) -> ToolResult:
    if name in config.settings.tools_to_approve:
        cause = f"Each call of {name} needs approval, and only a run can ask for it."
        raise HttpError(403, cause, "Have a run call it.", code="needs_approval")
    own = await in_thread(python_tools, config)
    toolbox = Toolbox(own.values(), task=None, emit=ignore, secrets=config.secrets)
    async with AsyncExitStack() as stack:
        if SEPARATOR in name or any(spec.name == name for spec in BUILT_IN):
            await _add_worktree_tools(toolbox, config, name, stack)
        if all(spec.name != name for spec in toolbox.specs):
            cure = "GET /api/v1/tools lists them."
            raise HttpError(404, f"There is no tool {name!r}.", cure, code="unknown_tool")
        return await toolbox.call(ToolCall("direct", name, json.dumps(arguments)))


async def _add_worktree_tools(
    toolbox: Toolbox, config: Config, name: str, stack: AsyncExitStack
) -> None:
    sandbox = await in_thread(create_sandbox, config)
    repo = await in_thread(Repository.open, config.paths, config.environ, config.secrets)
    worktree = await in_thread(_open_worktree, repo, stack)
    own = f"{worktree.path.name}-setup"
    setups = SetupRunner(config, ignore, repo, sandbox, _NO_RUN, worktree.head, own)
    stack.push_async_callback(setups.close)
    shell = sandbox.shell(worktree.path)
    stack.push_async_callback(shell.close)
    for tool in (
        *file_tools(shell.folder, saw=ignore, wrote=ignore),
        *shell_tools(shell, setups.create(worktree, shell, None).ensure, offline=sandbox.offline),
    ):
        toolbox.add(tool)
    if all(spec.name != name for spec in toolbox.specs):
        hub = McpHub(config, ignore)
        stack.push_async_callback(hub.close)
        servers = hub.for_worker(shell, toolbox.add)
        stack.push_async_callback(servers.close)
        await servers.preload([name])


def _open_worktree(repo: Repository, stack: AsyncExitStack) -> Worktree:
    for name in worktree_names(repo, _NO_RUN):
        if not psutil.pid_exists(int(name.partition("-")[0])):  # Its server was killed.
            WorktreePaths.of(repo, _NO_RUN, name).remove()
    worktree = Worktree.add(repo, _NO_RUN, f"{os.getpid()}-{token_hex(4)}", repo.head())
    stack.push_async_callback(in_thread, worktree.remove)
    return worktree
