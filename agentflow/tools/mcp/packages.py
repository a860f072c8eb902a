"""Servers that an entry starts with `npx` or `uvx`, installed once so that they run directly."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agentflow.core.errors import ToolError
from agentflow.core.text import clip
from agentflow.settings.config import Config

if TYPE_CHECKING:
    from filelock import AsyncFileLock

INSTALL_SECONDS = 600
_NPM_SPEC = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@([\w.+-]+))?")
_PYPI_SPEC = re.compile(r"(\w[\w.-]*)(?:(?:==|@)(\d[\w.+!]*)|@latest)?")
_INSTALLER_VARIABLES = re.compile(r"(NPM|NODE|UV|XDG)_", re.IGNORECASE)
# What any program needs in order to run and to reach the network. None of it is a key.
_PLAIN_VARIABLES = re.compile(
    r"(PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|TMPDIR|(HTTPS?|ALL|NO)_PROXY"
    r"|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|(REQUESTS|CURL)_CA_BUNDLE)$",
    re.IGNORECASE,
)


def plain_environment(config: Config) -> dict[str, str]:
    return {name: value for name, value in config.environ.items() if _PLAIN_VARIABLES.match(name)}


def lock_file(path: Path) -> "AsyncFileLock":
    """A lock between processes that leaves the event loop free."""
    from filelock import AsyncFileLock

    return AsyncFileLock(path, run_in_executor=False)


@dataclass(frozen=True)
class ServerPackage:
    npm: bool
    name: str
    version: str | None
    extras: tuple[str, ...]  # What uvx's `--with` adds.
    args: tuple[str, ...]  # For the server itself.

    @property
    def spec(self) -> str:
        separator = "@" if self.npm else "=="
        return f"{self.name}{separator}{self.version}" if self.version else self.name

    @property
    def pinned(self) -> bool:
        return bool(re.match(r"\d+\.\d+\.\d" if self.npm else r"\d", self.version or ""))

    def folder(self, config: Config) -> Path:
        # A virtual environment works only with the interpreter that made it.
        identity = repr((self.spec, self.extras, self.npm or sys.base_prefix))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
        return (config.paths.cache / "mcp").resolve() / f"{self.name.rpartition('/')[2]}-{digest}"

    def folders_to_read(self, config: Config) -> list[Path]:
        return [self.folder(config)] if self.npm else [self.folder(config), Path(sys.base_prefix)]

    def program(self, config: Config) -> Path | None:
        """The server's executable, or None unless an installation has finished."""
        marker = self.folder(config) / "installed"
        if not marker.exists():
            return None
        program = self.folder(config) / marker.read_text()
        return program if program.is_file() else None

    async def install(self, config: Config, *, scripts: bool) -> None:
        folder = self.folder(config)
        async with lock_file(folder.with_name(f"{folder.name}.lock")):
            if self.program(config):
                return
            shutil.rmtree(folder, ignore_errors=True)  # A killed installation may have left it.
            folder.mkdir(parents=True)
            for step in self._steps(folder, scripts):
                await self._run(step, folder, config)
            name = f"node_modules/.bin/{self._npm_bin(folder)}" if self.npm else f"bin/{self.name}"
            if not (folder / name).is_file():
                cause = f"{self.spec} has no program that starts a server."
                raise ToolError(cause, code="mcp_install_failed")
            (folder / "installed").write_text(name)

    def _steps(self, folder: Path, scripts: bool) -> list[list[str]]:
        if self.npm:
            options = ["--no-audit", "--no-fund", *([] if scripts else ["--ignore-scripts"])]
            return [["npm", "install", "--prefix", str(folder), *options, self.spec]]
        options = ["--quiet", "--compile-bytecode", "--python", str(folder)]
        return [
            ["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, str(folder)],
            ["uv", "pip", "install", *options, self.spec, *self.extras],
        ]

    async def _run(self, argv: list[str], folder: Path, config: Config) -> None:
        from agentflow.sandbox.factory import unsandboxed_shell

        own = {key: it for key, it in config.environ.items() if _INSTALLER_VARIABLES.match(key)}
        config = replace(config, environ=plain_environment(config) | own)
        async with unsandboxed_shell(config, folder) as shell:
            result = await shell.run(argv, timeout=INSTALL_SECONDS)
        if not result.ok:
            cause = f"{argv[0]} could not install {self.spec}."
            raise ToolError(cause, clip(result.output, 1500), code="mcp_install_failed")

    def _npm_bin(self, folder: Path) -> str:
        """The executable that npx would choose."""
        manifest = json.loads((folder / "node_modules" / self.name / "package.json").read_bytes())
        bins = manifest.get("bin")
        if isinstance(bins, dict) and len(set(bins.values())) == 1:
            return str(next(iter(bins)))
        return self.name.rpartition("/")[2]


def find_package(command: str | None, args: Sequence[str]) -> ServerPackage | None:
    """The package of a plain `npx` or `uvx` line. Any other line is run as it is written."""
    rest, extras = list(args), []
    while command == "npx" and rest[:1] in (["-y"], ["--yes"]):
        del rest[0]
    while command == "uvx" and rest[:1] == ["--with"]:
        extras += rest[1:2]
        del rest[:2]
    pattern = {"npx": _NPM_SPEC, "uvx": _PYPI_SPEC}.get(command or "")
    if not (pattern and rest and (found := pattern.fullmatch(rest[0]))):
        return None
    return ServerPackage(command == "npx", found[1], found[2], tuple(extras), tuple(rest[1:]))
