"""Decides what a task's sandbox holds: its files, its home and its variables."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from agentflow.process import SCRIPTS, interpreter
from agentflow.sandbox.environment import (
    belongs_to_checkout,
    harmless_variables,
    named_variables,
    package_cache,
    worker_variables,
)
from agentflow.sandbox.gitview import allow_git, write_launcher
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.registries import SettingsFile, settings_files, user_proxies
from agentflow.sandbox.toolchains import Toolchains, allow_system, managers
from agentflow.settings.config import Config

_CARGO_FOLDERS = ("registry", "git")
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate")


class Layout:
    """What all tasks share is worked out once, when the first of them runs a command."""

    def __init__(self, config: Config, *, replaces_files: bool) -> None:
        self.config = config
        self._replaces_files = replaces_files
        self._root = config.paths.root
        self._home = Path(config.environ.get("HOME") or Path.home()).resolve()

    def furnish(
        self, folder: Path, scratch: Path, private: Path, *, empty_cache: bool
    ) -> tuple[Policy, dict[str, str]]:
        """Fill a shell's private folder, before any command can have put a link in it."""
        home, view = private / "home", private / "git"
        cache = private / "cache" if empty_cache else package_cache(self.config)
        self._furnish_home(home, cache)
        policy = self._shared_policy.copy()
        policy.set("read", [private])
        policy.set("write", [folder, scratch, home, cache])
        own = {**self._variables, "UV_PYTHON_INSTALL_DIR": str(cache / "python")}
        variables = worker_variables(self.config, own, folder, cache)
        variables.update(HOME=str(home), TMPDIR=str(scratch))
        git = shutil.which("git", path=self._variables["PATH"])
        if allow_git(policy, folder, self._root, view) and git and not self._replaces_files:
            write_launcher(private / "bin" / "git", git, folder, view)
            venv, modules, rest = variables["PATH"].split(":", 2)
            variables["PATH"] = f"{venv}:{modules}:{private / 'bin'}:{rest}"
        if not folder.is_relative_to(self._root):
            _mirror(policy, folder, self._root)
        return policy, variables

    def widen(self, policy: Policy, readable: Sequence[Path]) -> Policy:
        wider = policy.copy()
        toolchains = self._toolchains(wider)
        for path in readable:
            # Where commands can write, they could have left a link to anything.
            if policy.access(path) != "write":
                toolchains.allow(path)
                toolchains.allow_program(path)
                toolchains.allow_programs(path / "bin")
        wider.rules.update(policy.rules)
        return wider

    @cached_property
    def user_proxies(self) -> dict[str, str]:
        return user_proxies({**self.config.environ, **named_variables(self.config)}, self._home)

    @cached_property
    def _variables(self) -> dict[str, str]:
        environ, local = self.config.environ, self._home / ".local"
        variables = harmless_variables(self.config)
        variables.update({name: str(path) for name, path in managers(environ, self._home).items()})
        if (local / "lib").is_dir():
            variables["PYTHONUSERBASE"] = str(local)
        # uv finds the user's Pythons on PATH, and so is free to install others in our cache.
        pythons = Path(environ.get("UV_PYTHON_INSTALL_DIR") or local / "share/uv/python")
        variables["PATH"] += "".join(f":{path}" for path in sorted(pythons.glob("*/bin")))
        return variables

    @cached_property
    def _settings_files(self) -> list[SettingsFile]:
        readable = self._named(self.config.settings.sandbox.read)
        return list(settings_files(self.config.environ, self._home, whole=readable))

    @cached_property
    def _shared_policy(self) -> Policy:
        paths, settings = self.config.paths, self.config.settings.sandbox
        policy = Policy()
        allow_system(policy)
        self._allow_software(policy)
        policy.set("none", (file.source for file in self._settings_files if file.censored))
        policy.set("none", [self._root, self._root / ".git"])
        policy.set("none", filter(Path.is_file, [self._root / ".env"]))  # A folder is a virtualenv.
        policy.set("none", [paths.data, paths.user_settings, paths.cache])
        # A service account's home can be `/`, or a system folder.
        if self._home not in policy.rules and self._home != Path("/"):
            policy.set("none", [self._home])
        policy.set("read", [SCRIPTS, *self._named(settings.read)])
        policy.set("write", self._named(settings.write))
        return policy

    def _allow_software(self, policy: Policy) -> None:
        toolchains = self._toolchains(policy)
        toolchains.allow_program(interpreter())
        toolchains.allow(Path(sys.base_prefix) / "lib")
        toolchains.allow(self._home / ".local/lib")
        for name, value in self._variables.items():
            for path in map(Path, value.split(":")):
                if not path.is_absolute() or name == "PYTHONUSERBASE":
                    continue
                if belongs_to_checkout(path, self._root) and not path.is_file():
                    continue
                if name == "PATH":
                    toolchains.allow_programs(path)
                else:
                    toolchains.allow(path)
        for file in self._settings_files:
            for path in file.named_files:
                toolchains.allow(path)

    def _toolchains(self, policy: Policy) -> Toolchains:
        paths, home = self.config.paths, self._home
        shared = [home / ".local/share", home / ".config", home / ".cache"]
        shared += [Path("/tmp"), Path(tempfile.gettempdir())]
        ours = [self._root, paths.worktrees, paths.user_settings, paths.cache]
        return Toolchains(policy, [path.resolve() for path in (*shared, *ours)])

    def _furnish_home(self, home: Path, cache: Path) -> None:
        cargo = cache / "cargo"
        (home / ".cargo").mkdir(parents=True)
        for name in _CARGO_FOLDERS:
            (cargo / name).mkdir(parents=True, exist_ok=True)
        for name in (*_CARGO_FOLDERS, *_CARGO_LOCKS):
            (home / ".cargo" / name).symlink_to(cargo / name)
        for file in self._settings_files:
            target = home / file.place
            target.parent.mkdir(parents=True, exist_ok=True)
            # Of these formats, only npm's lets a later line override an earlier one.
            with target.open("a" if target.name == ".npmrc" else "w", encoding="utf-8") as copy:
                copy.write(file.text + "\n")

    def _named(self, names: Iterable[str]) -> list[Path]:
        return [
            self._home / name[2:] if name == "~" or name.startswith("~/") else self._root / name
            for name in names
        ]


def _mirror(policy: Policy, source: Path, place: Path) -> None:
    """Make paths into the checkout, such as an editable install holds, lead to the worktree."""
    taken = [other for other in (*policy.rules, *policy.links) if other.is_relative_to(place)]
    for entry in source.iterdir():
        path = place / entry.name
        if not any(other.is_relative_to(path) for other in taken):
            policy.links[path] = entry
        elif path not in policy.rules and entry.is_dir() and not entry.is_symlink():
            _mirror(policy, entry, path)
