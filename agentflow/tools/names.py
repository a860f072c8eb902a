"""The names by which settings can refer to tools."""

import ast
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secrets
from agentflow.settings.config import Config
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.document import Where, suggest
from agentflow.settings.layers import Layer, absolute, combine, read_layer
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings
from agentflow.settings.trust import read_shared_mcp_file
from agentflow.tools.mcp.entries import load_entries
from agentflow.tools.mcp.loader import FIND_TOOLS

RESERVED_NAMES = (*BUILT_IN_TOOLS, "skill", FIND_TOOLS)


def named_tools(layer: Layer) -> Iterator[tuple[Where, str]]:
    yield from ((("tools", name), name) for name in layer.get("tools", {}))
    for role, fields in layer.get("agents", {}).items():
        for index, name in enumerate(fields.get("tools") or ()):
            yield ("agents", role, "tools", index), name


@dataclass(frozen=True)
class KnownTools:
    functions: Sequence[str] = ()
    servers: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*RESERVED_NAMES, *self.functions, *self.servers]

    def has(self, name: str) -> bool:
        """`name` may be a pattern, or SERVER__TOOL."""
        of_server = any(fnmatchcase(server, name.split("__")[0]) for server in self.servers)
        return of_server or any(fnmatchcase(tool, name) for tool in self.names)


def check_tools(layer: Layer, known: KnownTools, allowed: Collection[str] = ()) -> None:
    for where, name in named_tools(layer):
        if name not in allowed and not known.has(name):
            cause, cure = f"There is no tool {name!r}.", suggest(name, known.names)
            raise layer.document.error(where, cause, cure, code="unknown_tool")


def known_tools(paths: Paths, *layers: Layer) -> KnownTools:
    """What a run with these layers would have. No code is run, so this needs no trust."""
    user = read_layer(paths.user_settings).resolve(paths.user_settings)
    settings = Settings.model_validate(combine([user, *layers]))
    shared = None
    with suppress(InputError):  # A run goes on without that file too.
        shared, _ = read_shared_mcp_file(paths.root)
    servers = load_entries(Config(paths, settings, {}, {}, Secrets(), {}, shared_mcp=shared))
    folders = (absolute(folder, paths.root) for folder in settings.tool_folders)
    return KnownTools([name for folder in folders for name in _functions(folder)], list(servers))


def _functions(folder: Path) -> Iterator[str]:
    for path in sorted(folder.glob("[!_.]*.py")):
        with suppress(OSError, SyntaxError, ValueError):  # A run says what is wrong with it.
            yield from (n for n in _defined(ast.parse(path.read_bytes())) if not n.startswith("_"))


def _defined(code: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(code):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.Assign([ast.Name(name)], ast.Name() | ast.Call() | ast.Lambda()):
                if not name.isupper():  # Only a run can tell whether this is a function.
                    yield name
            case ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
                yield from _defined(node)
