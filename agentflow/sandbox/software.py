"""Finds the software behind the user's PATH, and no more of their files than that."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentflow.ecosystems.generated import Trait, has_marker
from agentflow.ecosystems.registry import ecosystems
from agentflow.ecosystems.user import UserEnvironment
from agentflow.sandbox.policy import Policy

SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /etc /opt /sys /snap /nix/store /gnu/store
    /var/cache/fontconfig /etc/resolv.conf /run/current-system
    /System/Library /System/Cryptexes /Library/Apple /Library/Developer /Library/Frameworks
    /Library/Java /Applications /private/var/db/timezone /private/var/select
    /System/Volumes/Preboot/Cryptexes /private/var/db/dyld /Library/Perl
    /private/var/db/xcode_select_link /private/var/db/xcode_select_link/..
    /Library/Preferences/com.apple.dt.Xcode.plist /Library/Preferences/.GlobalPreferences.plist
"""
TOOLCHAINS = [ecosystem.toolchain for ecosystem in ecosystems()]
_INSTALLATION_MARKERS = ["lib", "libexec", *(m for t in TOOLCHAINS for m in t.installation_markers)]
_SECRET_FILES = [".env", ".env.*", ".git", *(name for t in TOOLCHAINS for name in t.secret_files)]
_LINKED_VERSIONS = [glob for toolchain in TOOLCHAINS for glob in toolchain.linked_versions]
_PACKAGE_FOLDERS = {name for toolchain in TOOLCHAINS for name in toolchain.package_folders}


def version_managers(user: UserEnvironment) -> dict[str, str]:
    """Version managers look for their files under HOME, which in the sandbox is another folder."""
    found = {
        name: Path(user.variables.get(name) or _usual_place(user, usual))
        for toolchain in TOOLCHAINS
        for name, usual in toolchain.version_managers.items()
    }
    return {name: str(p) for name, p in found.items() if p.is_absolute() and os.path.isdir(p)}


def _usual_place(user: UserEnvironment, usual: str) -> Path:
    moved = user.path("XDG_DATA_HOME", user.home / ".local/share") / Path(usual).name
    return moved if usual.startswith(".local/share/") and moved.is_dir() else user.home / usual


def allow_system(policy: Policy) -> None:
    policy.set("read", map(Path, SYSTEM.split()))
    # Root owns the machine's secrets, so dropping its privileges does not keep it from them.
    policy.set("none", [*_owner_only(Path("/etc")), Path("/etc/environment")])


def _owner_only(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        with contextlib.suppress(OSError):
            mode = entry.stat(follow_symlinks=False).st_mode
            if not mode & stat.S_IROTH:
                yield Path(entry)
            elif stat.S_ISDIR(mode):
                yield from _owner_only(Path(entry))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


class SoftwareAccess:
    """Adds software to a policy. `private` folders are never opened whole, nor any above them."""

    def __init__(self, policy: Policy, private: Iterable[Path]) -> None:
        self._policy = policy
        self._private = {up for path in private for up in (path, *path.parents)}
        self._seen: set[Path] = set()

    def allow_programs(self, folder: Path) -> None:
        """Allow a folder of PATH, its installation, and the installations that it links to."""
        if folder.resolve() in self._private:
            return
        self._allow_bin(folder)
        for entry in _entries(folder):
            # A link to a neighbour leads to nothing new, and /usr/bin has hundreds.
            if entry.is_symlink() and Path(entry).readlink().parent != Path():
                self.allow_program(Path(entry))

    def allow_program(self, path: Path) -> None:
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            return
        real = path.resolve()
        self._policy.set("read", [path])
        if packages := [up for up in real.parents if up.name in _PACKAGE_FOLDERS]:
            self.allow(packages[-1])
        elif real.parent.name == "bin":
            self._allow_bin(real.parent)

    def allow(self, path: Path) -> None:
        """Allow a file, or a folder without the files in which its tools keep credentials."""
        if os.path.exists(path) and path.resolve() not in self._private:
            self._policy.set("read", [path])
            secrets = (file for name in _SECRET_FILES for file in path.glob(name))
            with contextlib.suppress(OSError):
                self._policy.set("none", (file for file in secrets if not file.is_symlink()))

    def allow_linked_versions(self, manager: Path) -> None:
        """Allow the installations elsewhere that a version manager's folder links to."""
        for version in (path for glob in _LINKED_VERSIONS for path in manager.glob(glob)):
            if version.is_symlink():
                self.allow(version)
                self.allow_programs(version / "bin")

    def _allow_bin(self, folder: Path) -> None:
        if folder in self._seen or not os.path.isdir(folder):
            return
        self._seen.add(folder)
        self.allow(folder)
        real = folder.resolve()
        if real.name not in ("bin", "sbin", "shims") or real.is_relative_to("/usr"):
            return
        prefix = real.parent
        if has_marker(prefix, Trait.ENVIRONMENT):
            self.allow(prefix)
            for base in filter(None, (one.base_programs(prefix) for one in TOOLCHAINS)):
                self._allow_bin(base)
        elif prefix in self._private or os.path.exists(prefix / ".git"):
            self.allow(prefix / "lib")
            self.allow(prefix / "libexec")
        elif any(os.path.exists(prefix / mark) for mark in _INSTALLATION_MARKERS):
            self.allow(prefix)
