"""Gathers what the built-in workers of a run share, from the settings of this machine."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.agents.builtin import TOOL_NAMES, AgentDependencies
from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.core.protocols import Middleware, Tool
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.tools.functions import folder_tools
from agentflow.tools.mcp.hub import McpHub


def equip(
    config: Config,
    models: ModelRegistry,
    emit: Emit,
    sandbox: Sandbox | None,
    functions: Sequence[Tool] = (),
    middleware: Sequence[Middleware] = (),
) -> AgentDependencies:
    folders = map(Path, config.settings.tool_folders)
    tools = [*functions, *(tool for folder in folders for tool in folder_tools(folder))]
    hub = McpHub(config, emit)
    _check_tool_names(config, tools, hub)
    return AgentDependencies(
        config, models, hub, tools, middleware, sandbox.network_note if sandbox else ""
    )


def _check_tool_names(config: Config, tools: Sequence[Tool], hub: McpHub) -> None:
    """A misspelt name would take a tool from a role, or an approval from a tool, in silence."""
    settings, own = config.settings, [tool.spec.name for tool in tools]
    if twice := next((name for name in own if [*TOOL_NAMES, *own].count(name) > 1), None):
        raise InputError(f"There are two tools named {twice!r}.", "Rename yours.")
    known = [*TOOL_NAMES, *own, *hub.servers]
    named = [*settings.tools, *(n for role in settings.agents.values() for n in role.tools or ())]
    for name in named:
        if not any(
            fnmatchcase(tool, form) for tool in known for form in (name, name.split("__")[0])
        ):
            raise InputError(f"The settings name an unknown tool, {name!r}.", suggest(name, known))
