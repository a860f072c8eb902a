"""The names by which settings can refer to tools."""

import symtable
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secrets
from agentflow.settings.config import Config
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.document import Where, suggest
from agentflow.settings.files import read_document
from agentflow.settings.layers import (
    MCP_FILE_KEYS,
    SHARED_MCP_FILE,
    Layer,
    absolute,
    combine,
    read_layer,
)
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings
from agentflow.tools.mcp.entries import load_entries
from agentflow.tools.mcp.loader import FIND_TOOLS

RESERVED_NAMES = (*BUILT_IN_TOOLS, "skill", FIND_TOOLS)


def named_tools(layer: Layer) -> Iterator[tuple[Where, str]]:
    yield from ((("tools", name), name) for name in layer.get("tools", {}))
    for role, fields in layer.get("agents", {}).items():
        for index, name in enumerate(fields.get("tools") or ()):
            yield ("agents", role, "tools", index), name


def is_known(name: str, known: Iterable[str]) -> bool:
    """`name` may be a pattern, or SERVER__TOOL."""
    return any(fnmatchcase(tool, form) for tool in known for form in (name, name.split("__")[0]))


def check_tools(layer: Layer, known: Sequence[str], allowed: Collection[str] = ()) -> None:
    for where, name in named_tools(layer):
        if name not in allowed and not is_known(name, known):
            cause = f"There is no tool {name!r}."
            raise layer.document.error(where, cause, suggest(name, known), code="unknown_tool")


def known_tools(paths: Paths, *layers: Layer) -> list[str]:
    """What a run with these layers would have. No code is run, so this needs no trust."""
    user = read_layer(paths.user_settings).resolve(paths.user_settings)
    settings = Settings.model_validate(combine([user, *layers]))
    shared = None
    with suppress(InputError):  # A run goes on without that file too.
        document = read_document(paths.root / SHARED_MCP_FILE)
        data = document.data if isinstance(document.data, dict) else {}
        shared = document if any(isinstance(data.get(k), dict) for k in MCP_FILE_KEYS) else None
    servers = load_entries(Config(paths, settings, {}, {}, Secrets(), {}, shared_mcp=shared))
    folders = (absolute(folder, paths.root) for folder in settings.tool_folders)
    functions = (name for folder in folders for name in _top_level_names(folder))
    return [*RESERVED_NAMES, *functions, *servers]


def _top_level_names(folder: Path) -> Iterator[str]:
    for path in sorted(folder.glob("[!_.]*.py")):
        with suppress(OSError, SyntaxError, ValueError):  # A run says what is wrong with it.
            table = symtable.symtable(path.read_text(encoding="utf-8-sig"), str(path), "exec")
            yield from (name.get_name() for name in table.get_symbols() if name.is_assigned())
