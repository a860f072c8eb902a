"""What the agents of one run share."""

from collections.abc import Sequence
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.core.protocols import Middleware, Tool
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.tools.functions import folder_tools
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.names import RESERVED_NAMES, KnownTools


class AgentDependencies:
    def __init__(
        self,
        config: Config,
        models: ModelRegistry,
        emit: Emit,
        sandbox: Sandbox | None,  # None if every task runs in place.
        functions: Sequence[Tool] = (),
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self.config = config
        self.models = models
        self.emit = emit
        self.sandbox = sandbox
        self.middleware = middleware
        folders = map(Path, config.settings.tool_folders)
        self.user_tools = [*functions, *(tool for path in folders for tool in folder_tools(path))]
        self.mcp = McpHub(config, emit)
        self._check_tool_names()

    def _check_tool_names(self) -> None:
        """A misspelt name would silently cost a role its tool, or a tool its approval."""
        settings, own = self.config.settings, [tool.spec.name for tool in self.user_tools]
        if twice := next((name for name in own if [*RESERVED_NAMES, *own].count(name) > 1), None):
            cause = f"There are two tools named {twice!r}."
            raise InputError(cause, "Rename yours.", code="duplicate_tool")
        known = KnownTools(own, list(self.mcp.servers))
        of_roles = (name for role in settings.agents.values() for name in role.tools or ())
        for name in [*settings.tools, *of_roles]:
            if not known.has(name):
                cause = f"The settings name an unknown tool, {name!r}."
                raise InputError(cause, suggest(name, known.names), code="unknown_tool")
