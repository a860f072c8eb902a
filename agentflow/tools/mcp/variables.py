"""`${NAME}` in an entry, with the spellings of Claude Code, Cursor and VS Code."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from agentflow.settings.config import Config
from agentflow.settings.files import read_env
from agentflow.settings.pipes import read_pipe
from agentflow.settings.secret_values import labelled_secrets
from agentflow.tools.mcp.entries import ServerEntry

BROWSERS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_REFERENCE = re.compile(r"\$\{(env:|input:)?([\w.-]+|/)(?::-([^}]*))?\}")


class VariableExpander:
    def __init__(self, config: Config, workspace: Path, data: Path, *, read_only: bool) -> None:
        self._config = config
        self._built_in = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": config.paths.root.name,
            "userHome": config.environ.get("HOME"),
            "pathSeparator": "/",
            "/": "/",
            "serverData": str(data),
            "readOnly": str(read_only).lower(),
        }
        self.unset: list[str] = []  # The variables and files that were referred to and are missing.

    def fill(self, entry: ServerEntry) -> ServerEntry:
        env = self._env_file(entry.envFile) | {k: self._expand(v) for k, v in entry.env.items()}
        headers = {name: self._expand(value) for name, value in entry.headers.items()}
        args, url = tuple(map(self._expand, entry.args)), entry.url and self._expand(entry.url)
        for name, value in [*env.items(), *headers.items(), *(("", it) for it in (*args, url))]:
            self._register_secret(name, value or "")
        command, cwd = (it and self._expand(it) for it in (entry.command, entry.cwd))
        return replace(
            entry, command=command, args=args, cwd=cwd, url=url, env=env, headers=headers
        )

    def _env_file(self, name: str | None) -> dict[str, str]:
        if not name:
            return {}
        # The file is in the checkout: a worktree has no ignored files.
        path = self._config.paths.root / self._expand(name.replace("${workspaceFolder}", "."))
        served = read_pipe(path) if path.is_fifo() else None
        if served or path.is_file():
            return read_env(path, served)
        self.unset.append(str(path))
        return {}

    def _expand(self, text: str) -> str:
        return _REFERENCE.sub(self._replace, text)

    def _replace(self, reference: re.Match[str]) -> str:
        kind, name, default = reference.groups()
        if kind == "input:":  # VS Code prompts for these. We read them from the environment.
            name = re.sub(r"\W", "_", name).upper()
        value = self._value(name) or default
        if value is None:
            self.unset.append("Chromium or Chrome" if name == "browser" else name)
        return value or ""

    def _value(self, name: str) -> str | None:
        if name == "browser":
            return self._browser()
        if name in self._built_in:
            return self._built_in[name]
        # `Config.key` would make any value a secret, and redact even a folder's name everywhere.
        keys = self._config.keys
        value = ((keys and keys(name)) or self._config.env.get(name, "")).strip()
        self._register_secret(name, value)
        return value or None

    def _register_secret(self, name: str, value: str) -> None:
        self._config.secrets.extend(labelled_secrets(name, value, "a secret of an MCP server"))

    def _browser(self) -> str | None:
        chosen = self._config.settings.mcp.browser
        found = (find_program(name, self._config) for name in ([chosen] if chosen else BROWSERS))
        return next(filter(None, found), None)


def find_program(name: str, config: Config) -> str | None:
    if "/" in name:
        name = str(config.paths.root / Path(name).expanduser())
    return shutil.which(name, path=config.environ.get("PATH"))
