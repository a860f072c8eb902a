"""Which tool calls an agent may make. Its own tools can reach its login and its network."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from acp import schema

from agentflow.agents.presets import SERVER

_READING = ("read", "search")
_WRITING = ("edit", "delete", "move")
_PATH_KEY = re.compile(r"path|^(file|dir|directory|source|destination)$", re.I)


def names_our_tool(call: schema.ToolCallUpdate, tools: Collection[str]) -> bool:
    """The protocol has no field for a tool's server, so each agent writes it in its own way."""
    tool = "|".join(map(re.escape, tools))
    name = rf"(mcp[_.]+)?{SERVER}[_.:/ -]+({tool})"
    titles = (call.name or "", call.title or "")
    return any(re.fullmatch(rf"{name}|({tool}) \({SERVER}.*\)", one) for one in titles) or bool(
        re.match(rf"{name}__", call.tool_call_id)
    )


def server_of(call: schema.ToolCallUpdate) -> str | None:
    """The MCP server, where the call's input is Codex's description of an MCP call."""
    match call.raw_input:
        case {"server": str(server), "tool": _, **rest} if rest.keys() <= {"arguments"}:
            return server
    return None


def is_allowed(call: schema.ToolCallUpdate, tools: Collection[str], folder: Path) -> bool:
    """Allow our tools, and the agent's file tools inside `folder`, but no command or fetch."""
    if server := server_of(call):
        return server == SERVER
    given = call.raw_input if isinstance(call.raw_input, dict) else {}
    if call.kind in (*_READING, *_WRITING):
        paths = [one.path for one in call.locations or ()]
        paths += [one.path for one in call.content or () if one.type == "diff"]
        paths += [v for k, v in given.items() if _PATH_KEY.search(k) and isinstance(v, str)]
        if paths:
            may_write = "write" in tools or "edit" in tools
            inside = all(_is_inside(path, folder) for path in paths)
            return inside and (may_write or call.kind in _READING)
    # A model chooses a command's title, so it could name the command after one of our tools.
    return call.kind == "think" or (call.kind in (None, "other") and names_our_tool(call, tools))


def _is_inside(path: str, folder: Path) -> bool:
    if "\0" in path or path.startswith("~"):
        return False
    return Path(os.path.realpath(folder / path)).is_relative_to(folder)
