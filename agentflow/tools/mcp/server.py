"""One configured server: whether it can run, what it may offer, and how it starts."""

import hashlib
import json
import re
import tempfile
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

from agentflow.core.events import Emit, Remark
from agentflow.core.messages import ToolSpec
from agentflow.core.protocols import Shell
from agentflow.settings.config import Config
from agentflow.store.lines import replace_text
from agentflow.tools.mcp.entries import ServerEntry
from agentflow.tools.mcp.guards import move_secrets_to_env
from agentflow.tools.mcp.packages import ServerPackage, find_package, plain_environment
from agentflow.tools.mcp.variables import VariableExpander, find_program

SEPARATOR = "__"
INDEX = Path(__file__).with_name("index.json")
_MAX_NAME_CHARS = 64  # Providers refuse a longer name.


@dataclass(frozen=True)
class LocalLaunch:
    argv: list[str]
    env: dict[str, str]  # The whole environment: nothing is inherited.
    folder: Path


@dataclass(frozen=True)
class RemoteLaunch:
    transport: str
    url: str
    headers: dict[str, str]


@cache
def _index() -> dict[str, dict[str, str]]:
    """For each pinned package, a line on each of its tools."""
    return dict(json.loads(INDEX.read_bytes()))


def _safe_name(name: str) -> str:
    """A name that every provider accepts. A long one ends in a digest, to stay unique."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if len(safe) <= _MAX_NAME_CHARS:
        return safe
    return f"{safe[: _MAX_NAME_CHARS - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Server:
    def __init__(self, name: str, entry: ServerEntry, config: Config) -> None:
        self.name = _safe_name(name)
        self.entry = entry
        self.data = config.paths.project / "mcp" / self.name
        self._config = config
        self._expanded_entry, self._unset = self._expand(config.paths.root, self.data)
        self._specs: list[ToolSpec] | None = None

    @cached_property
    def package(self) -> ServerPackage | None:
        """The package to install, if it is pinned or runs in a sandbox, where `npx` is offline."""
        found = find_package(self._expanded_entry.command, self._expanded_entry.args)
        return found if found and (found.pinned or self.entry.scope == "worker") else None

    @property
    def installed(self) -> bool:
        return not self.package or bool(self.package.program(self._config))

    @cached_property
    def needs(self) -> list[str]:
        """The variables and programs that it lacks."""
        programs = [self._expanded_entry.command] if self._expanded_entry.command else []
        if self.package:
            programs = ["node"] if self.package.npm else []
            if not self.installed:
                programs.append("npm" if self.package.npm else "uv")
        return [
            *dict.fromkeys(self._unset),
            *(name for name in programs if not find_program(name, self._config)),
        ]

    @property
    def available(self) -> bool:
        return not self.entry.disabled and not self.needs

    def tool_name(self, tool: str) -> str:
        return _safe_name(f"{self.name}{SEPARATOR}{tool}")

    def is_opened(self, name: str) -> bool:
        """Whether the setting `mcp.allow` lifts the limits on this SERVER__TOOL."""
        return any(fnmatchcase(name, pattern) for pattern in self._config.settings.mcp.allow)

    def offers(self, tool: str) -> bool:
        if self.is_opened(self.tool_name(tool)):
            return True
        included = any(fnmatchcase(tool, pattern) for pattern in self.entry.includeTools)
        return included and not any(fnmatchcase(tool, it) for it in self.entry.excludeTools)

    def cached_specs(self) -> list[ToolSpec] | None:
        """Its tools, without our prefix in their names, if it has listed them before."""
        if self._specs is None and (saved := self._specs_file()) and saved.exists():
            self._specs = [ToolSpec(**spec) for spec in json.loads(saved.read_bytes())]
        return self._specs

    def known_tools(self) -> dict[str, str] | None:
        """A description of each tool, if that can be had without starting the server."""
        if self.package and self.package.spec in _index():
            return _index()[self.package.spec]
        specs = self.cached_specs()
        return None if specs is None else {spec.name: spec.description for spec in specs}

    def cache_specs(self, specs: list[ToolSpec]) -> None:
        self._specs = specs
        if saved := self._specs_file():
            replace_text(saved, json.dumps([asdict(spec) for spec in specs]))

    async def install(self, emit: Emit) -> None:
        if self.package and not self.installed:
            emit(Remark(text=f"Installing the MCP server {self.name} ({self.package.spec})."))
            # The built-in packages need no install scripts, so their dependencies may run none.
            await self.package.install(self._config, scripts=not self._built_in)

    async def launch(self, shell: Shell | None) -> LocalLaunch | RemoteLaunch:
        """With a shell, the server runs as one of that shell's commands."""
        workspace = shell.folder if shell else self._config.paths.root
        # The name must be new, since a command could have left a link at a fixed one.
        data = Path(tempfile.mkdtemp(dir=shell.scratch)) if shell else self.data
        data.mkdir(parents=True, exist_ok=True)
        entry, _ = self._expand(workspace, data)
        if entry.url:
            guess = "sse" if urlsplit(entry.url).path.rstrip("/").endswith("/sse") else "http"
            transport = entry.transport if entry.transport in ("http", "sse") else guess
            return RemoteLaunch(transport, entry.url, entry.headers)
        argv, env = self._command(entry)
        if shell:
            readable = self.package.folders_to_read(self._config) if self.package else []
            argv, env = await shell.wrap(argv, env=env, readable=readable)
            return LocalLaunch(argv, env, workspace)
        # A built-in server stays out of the checkout, where some would read the `.env`.
        folder = workspace / entry.cwd if entry.cwd else data if self._built_in else workspace
        return LocalLaunch(argv, plain_environment(self._config) | env, folder)

    @property
    def _built_in(self) -> bool:
        return self.package is not None and self.package.spec in _index()

    def _command(self, entry: ServerEntry) -> tuple[list[str], dict[str, str]]:
        package = find_package(entry.command, entry.args)
        if package and self.package:
            argv = [str(self.package.program(self._config)), *package.args]
        else:
            argv = [find_program(entry.command or "", self._config) or "", *entry.args]
        env = dict(entry.env)
        if package:
            move_secrets_to_env(entry.guard, argv, env)
        return argv, env

    def _expand(self, workspace: Path, data: Path) -> tuple[ServerEntry, list[str]]:
        """The entry with its variables filled in, and the names of those that are not set."""
        prefix = self.name + SEPARATOR
        read_only = not any(it.startswith(prefix) for it in self._config.settings.mcp.allow)
        variables = VariableExpander(self._config, workspace, data, read_only=read_only)
        return variables.fill(self.entry), variables.unset

    def _specs_file(self) -> Path | None:
        """Only an installed package has a cache, since any other server's tools may change."""
        if not self.package:
            return None
        digest = hashlib.sha256(repr((list(self.entry.args), self.entry.env)).encode())
        return self.package.folder(self._config) / f"tools-{digest.hexdigest()[:10]}.json"
