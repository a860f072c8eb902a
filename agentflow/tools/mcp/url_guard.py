"""Limits the hosts of a server that fetches pages, since a URL can carry the project's code out."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.network import Endpoint
from agentflow.core.protocols import AskUser, Tool
from agentflow.settings.config import Config
from agentflow.tools.toolbox import require_granted

# Parsers disagree on the host of a URL that has a backslash, a user or an escape before its path.
_PLAIN_ORIGIN = re.compile(
    r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d+)?(?=[/?#]|\Z)", re.I | re.A
)


def with_url_guard(tool: Tool, config: Config, ask_user: AskUser | None) -> Tool:
    """A host outside `sandbox.allow` needs approval, and is refused if nobody can be asked."""
    name = tool.spec.name

    async def run(arguments: dict[str, Any]) -> ToolResult:
        if not _is_allowed(str(arguments.get("url")), config.settings.sandbox.endpoints):
            if not ask_user:
                cause = "This URL was not fetched, since the sandbox does not allow its host."
                cure = (
                    "Only the user can open it: one host with `sandbox.allow`, or all public hosts "
                    f"with `mcp.allow: [{name}]`."
                )
                raise ToolError(cause, cure, code="host_refused")
            subject = f"{name} {json.dumps(arguments, ensure_ascii=False)}"
            require_granted(name, await ask_user(config.secrets.redact(subject)))
        return await tool.run(arguments)

    return replace(tool, run=run)


def _is_allowed(url: str, allowed: list[Endpoint]) -> bool:
    if origin := _PLAIN_ORIGIN.match(url):
        with suppress(ValueError):
            return any(one.covers(Endpoint.of_url(origin[0])) for one in allowed)
    return False
