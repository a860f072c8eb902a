"""Decides what a task's sandbox holds: its files, its home and its variables."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from agentflow.ecosystems.user import UserEnvironment, belongs_to_checkout
from agentflow.process import SCRIPTS, interpreter
from agentflow.sandbox.environment import (
    named_variables,
    package_cache,
    passed_variables,
    worker_variables,
)
from agentflow.sandbox.git_view import allow_git, write_launcher
from agentflow.sandbox.package_settings import SettingsFile, settings_files, user_proxies
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.shell import HOME_FOLDER
from agentflow.sandbox.software import TOOLCHAINS, SoftwareAccess, allow_system, version_managers
from agentflow.settings.config import Config
from agentflow.settings.env_files import is_env_file


class SandboxSpec:
    """What all tasks share is worked out once, when the first of them runs a command."""

    def __init__(self, config: Config, *, replaces_files: bool) -> None:
        self.config = config
        self._replaces_files = replaces_files
        self._root = config.paths.root
        self._user = UserEnvironment(config.environ)
        self._home = self._user.home

    def prepare(
        self, folder: Path, scratch: Path, private: Path, *, empty_cache: bool
    ) -> tuple[Policy, dict[str, str]]:
        """Fill a shell's private folder, before any command can have put a link in it."""
        home, view = private / HOME_FOLDER, private / "git"
        cache = private / "cache" if empty_cache else package_cache(self.config)
        self._prepare_home(home, cache)
        policy = self.shared_policy.copy()
        policy.set("read", [private])
        policy.set("write", [folder, scratch, home, cache])
        # With an open network, the setup has no sandbox of its own in which to build them.
        policy.set("write" if self.config.settings.sandbox.network else "read", self.beside(folder))
        git, launchers = shutil.which("git", path=self.toolchain_variables["PATH"]), []
        if allow_git(policy, folder, self._root, view) and git and not self._replaces_files:
            write_launcher(private / "bin" / "git", git, folder, view)
            launchers.append(str(private / "bin"))
        if not folder.is_relative_to(self._root):
            _mirror(policy, folder, self._root)
        variables = worker_variables(
            self.config,
            self.toolchain_variables,
            folder,
            cache,
            sandboxed=True,
            launchers=launchers,
        )
        if sys.platform == "darwin":  # Apple's git, python3 and cc look up the real ones in this.
            variables["xcrun_db"] = str(scratch / "xcrun_db")
        return policy, {**variables, "HOME": str(home), "TMPDIR": str(scratch)}

    def beside(self, folder: Path) -> list[Path]:
        """The worktree's copies of packages outside the repository."""
        worktrees = {place.resolve() for place in self.config.paths.all_worktrees}
        ours = [up for up in folder.parents if worktrees.intersection(up.parent.parents)]
        return [path for up in ours for path in up.iterdir() if not folder.is_relative_to(path)]

    def widen(self, policy: Policy, readable: Sequence[Path]) -> Policy:
        wider = policy.copy()
        software = self._software(wider)
        for path in readable:
            # Where commands can write, they could have left a link to anything.
            if policy.access(path) != "write":
                software.allow(path)
                software.allow_program(path)
                software.allow_programs(path / "bin")
        wider.rules.update(policy.rules)
        return wider

    @cached_property
    def user_proxies(self) -> dict[str, str]:
        return user_proxies(
            UserEnvironment({**self.config.environ, **named_variables(self.config)})
        )

    @cached_property
    def toolchain_variables(self) -> dict[str, str]:
        variables = {**passed_variables(self.config), **version_managers(self._user)}
        for toolchain in TOOLCHAINS:
            variables |= toolchain.user_variables(self._user)
        programs = (path for one in TOOLCHAINS for path in one.user_programs(self._user))
        variables["PATH"] += "".join(f":{path}" for path in programs)
        return variables

    @cached_property
    def _settings_files(self) -> list[SettingsFile]:
        readable = self._named(self.config.settings.sandbox.read)
        return list(settings_files(self._user, whole=readable))

    @cached_property
    def shared_policy(self) -> Policy:
        paths, settings = self.config.paths, self.config.settings.sandbox
        policy = Policy()
        allow_system(policy)
        self._allow_software(policy)
        policy.set("none", (file.source for file in self._settings_files if file.had_credentials))
        policy.set("none", [self._root, self._root / ".git"])
        # A folder named `.env` is a virtual environment, which may be on PATH.
        named = (path for path in self._root.glob("*") if is_env_file(path.name))
        policy.set("none", (path for path in named if not path.is_dir()))
        policy.set("none", [paths.data, paths.user_settings, paths.cache])
        policy.set("none", filter(None, [paths.worktree_home]))
        # A service account's home can be `/`, or a system folder.
        if self._home not in policy.rules and self._home != Path("/"):
            policy.set("none", [self._home])
        policy.set("read", [SCRIPTS, *(path for one in TOOLCHAINS for path in one.own_files)])
        policy.set("read", self._named(settings.read))
        policy.set("write", self._named(settings.write))
        return policy

    def _allow_software(self, policy: Policy) -> None:
        software = self._software(policy)
        software.allow_program(interpreter())
        software.allow(Path(sys.base_prefix) / "lib")
        for name in (name for one in TOOLCHAINS for name in one.user_libraries):
            software.allow(self._home / name)
        for name, value in self.toolchain_variables.items():
            for path in map(Path, value.split(":")):
                if not path.is_absolute():
                    continue
                if belongs_to_checkout(path, self._root) and not path.is_file():
                    continue
                if name == "PATH":
                    software.allow_programs(path)
                else:
                    software.allow(path)
        for manager in version_managers(self._user).values():
            software.allow_linked_versions(Path(manager))
        for file in self._settings_files:
            for path in file.named_files:
                software.allow(path)

    def _software(self, policy: Policy) -> SoftwareAccess:
        paths, home = self.config.paths, self._home
        shared = [home / ".local/share", home / ".config", home / ".cache"]
        shared += [Path("/tmp"), Path(tempfile.gettempdir())]
        ours = [self._root, *paths.all_worktrees, paths.user_settings, paths.cache]
        return SoftwareAccess(policy, [path.resolve() for path in (*shared, *ours)])

    def _prepare_home(self, home: Path, cache: Path) -> None:
        home.mkdir(exist_ok=True)
        cache.mkdir(parents=True, exist_ok=True)
        for toolchain in TOOLCHAINS:
            toolchain.prepare_home(home, cache)
        for file in self._settings_files:
            target = home / file.place
            target.parent.mkdir(parents=True, exist_ok=True)
            merged = any(file.place in one.merged_settings for one in TOOLCHAINS)
            with target.open("a" if merged else "w", encoding="utf-8") as copy:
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
