"""The home folder of an external agent's program: its own state, with links to its login."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from string import Template

from agentflow.ecosystems.user import UserEnvironment
from agentflow.settings.schema import Access

# Where the user's variables can have moved a path of the home folder to.
_MOVED = {
    ".claude": "$CLAUDE_CONFIG_DIR",
    ".claude.json": "$CLAUDE_CONFIG_DIR/.claude.json",
    ".codex": "$CODEX_HOME",
    ".copilot": "$COPILOT_HOME",
    ".gemini": "$GEMINI_CLI_HOME/.gemini",
    ".config": "$XDG_CONFIG_HOME",
    ".local/share": "$XDG_DATA_HOME",
}
_MAX_SETTINGS_BYTES = 2**20


class AgentHome:
    """A login is linked and not copied, since a provider revokes it when the program renews it."""

    def __init__(self, folder: Path, access: Access, environ: Mapping[str, str]) -> None:
        self.folder = folder
        self._environ = environ
        self._users_home = UserEnvironment(environ).home
        self.readable = self._places(access.read)
        self.writable = self._places(access.write)

    def link(self, cache: Path) -> None:
        """Link the user's files in. Tasks share `cache`, since one agent unpacks 200 MB there."""
        cache.mkdir(parents=True, exist_ok=True)
        self.keep_renewed_logins()  # A run that was killed may have left one.
        places = {self.folder / ".cache": cache, **self.readable, **self.writable}
        for link, target in places.items():
            if target.exists() and not (link.is_symlink() or link.exists()):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)

    def keep_renewed_logins(self) -> None:
        """Copy a login to the user's file, if the program has replaced our link with a new one."""
        for link, target in self.writable.items():
            if link == target or link.is_symlink() or not (link.is_file() and target.is_file()):
                continue
            if link.stat().st_mtime >= target.stat().st_mtime:
                # Other sandboxes have this very file mounted, so it must not be replaced.
                with target.open("r+b") as file:
                    file.write(link.read_bytes())
                    file.truncate()
            (new := link.with_name(f".{token_hex(4)}")).symlink_to(target)
            new.replace(link)

    def settings_text(self) -> str:
        """The user's settings for the program, which may name its provider and its key."""
        texts = []
        for path in self.readable.values():
            for file in (path, *path.glob("*.json*"), *path.glob("*.y*ml"), *path.glob("*.toml")):
                with suppress(OSError), file.open(errors="replace") as opened:
                    texts.append("" if file.suffix == ".md" else opened.read(_MAX_SETTINGS_BYTES))
        return "\n".join(texts)

    def _places(self, names: Iterable[str]) -> dict[Path, Path]:
        """Map each path that the program looks at to the user's real file or folder."""
        places = {}
        for name in names:
            path = self._users_home / name.removeprefix("~/")
            if path.is_relative_to(self._users_home) and path != self._users_home:
                inner = path.relative_to(self._users_home)
                places[self.folder / inner] = self._moved(inner) or path
            else:
                places[path] = path
        return places

    def _moved(self, inner: Path) -> Path | None:
        for usual, moved in _MOVED.items():
            with suppress(KeyError, ValueError):
                place = Path(Template(moved).substitute(self._environ)) / inner.relative_to(usual)
                return place if place.is_absolute() else None
        return None
