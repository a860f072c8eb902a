"""The user's package-manager settings, copied into a sandbox's home without their credentials."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agentflow.core.network import LOOPBACK

CREDENTIAL = re.compile(r"token|passw|secret|auth|credential|username|key|client-cert", re.I)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_NAME = re.compile(r"""([\w-]+)["']?\s*(?:=|:\s|\s")""")
# A line, with those that continue it: indented further, or closing its list.
_SETTING = re.compile(
    r"^(?P<indent>[ \t]*)(?P<line>\S.*\n?)(?P<rest>(?:(?P=indent)[ \t\]].*\n?)*)", re.M
)
_NAMED_FILE = re.compile(r"""^\W*(?:cert|cafile|cainfo|find-links)\W+?(/[^"'\n]+)""", re.M | re.I)
_PROXY_SETTING = re.compile(
    r"""^[ \t]*(https?|no)?[-_]?proxy["']?[ \t]*[=: ][ \t]*["']?([^"'\s]+)""", re.M | re.I
)
_PROXY_VARIABLE = re.compile(r"(npm_config_|pip_)?(?:(https?|all|no)_?)?proxy", re.I)


@dataclass(frozen=True)
class SettingsFile:
    source: Path
    place: str  # Under the sandbox's home.
    text: str
    censored: bool

    @property
    def named_files(self) -> list[Path]:
        """Certificates and folders of packages."""
        return [Path(name.strip()) for name in _NAMED_FILE.findall(self.text)]


def without_logins(text: str) -> str:
    return _LOGIN.sub("", text)


def without_credentials(text: str) -> str:
    return _SETTING.sub(_unless_secret, without_logins(text))


def _unless_secret(setting: re.Match[str]) -> str:
    line, rest = setting["line"], setting["rest"]
    # A comment may hold an old key, and in text that is not UTF-8 none would be recognised.
    if line.startswith(("#", ";")) or "\0" in line:
        return without_credentials(rest)
    if any(map(CREDENTIAL.search, _NAME.findall(line))):
        return ""
    return setting["indent"] + line + without_credentials(rest)


def settings_files(
    environ: Mapping[str, str], home: Path, whole: Collection[Path]
) -> Iterator[SettingsFile]:
    """Weakest first. Those in `whole` keep their credentials."""
    for source, place in _sources(environ, home):
        with contextlib.suppress(OSError):
            text = source.read_text("utf-8-sig", errors="replace")
            kept = text if source in whole else without_credentials(text)
            yield SettingsFile(source, place, kept, kept != text)


def user_proxies(environ: Mapping[str, str], home: Path) -> dict[str, str]:
    """The proxy for `http`, `https` or `all`, and the exceptions as `no`, logins included."""
    usual: dict[str, str] = {}
    managers: dict[str, str] = {}
    for source, _ in _sources(environ, home):
        with contextlib.suppress(OSError):
            found = _PROXY_SETTING.findall(source.read_text("utf-8-sig", errors="replace"))
            managers.update({kind.lower() or "all": value for kind, value in found})
    for name, value in sorted(environ.items()):  # So lower case wins, as it does in most clients.
        if match := _PROXY_VARIABLE.fullmatch(name):
            if match[1]:
                managers[(match[2] or "all").lower()] = value
            elif match[2] and value:
                usual[match[2].lower()] = value
    if usual.keys() - {"no"}:
        return usual
    # These were meant for one package manager, and another's index may be on this machine.
    exceptions = ",".join([*LOOPBACK, usual.get("no", ""), managers.get("no", "")])
    return {kind: url for kind, url in managers.items() if url not in ("null", "false")} | {
        "no": exceptions
    }


def _sources(environ: Mapping[str, str], home: Path) -> list[tuple[Path, str]]:
    def given(name: str, usual: Path) -> Path:
        return Path(environ.get(name) or environ.get(name.lower()) or usual)

    settings = given("XDG_CONFIG_HOME", home / ".config")
    pip, uv = ".config/pip/pip.conf", ".config/uv/uv.toml"
    return [
        (Path("/etc/pip.conf"), ".pip/pip.conf"),
        (home / ".pip/pip.conf", ".pip/pip.conf"),
        (home / "Library/Application Support/pip/pip.conf", pip),
        (given("PIP_CONFIG_FILE", settings / "pip/pip.conf"), pip),
        (given("UV_CONFIG_FILE", settings / "uv/uv.toml"), uv),
        (Path("/etc/npmrc"), ".npmrc"),
        (given("NPM_CONFIG_USERCONFIG", home / ".npmrc"), ".npmrc"),
        (given("CARGO_HOME", home / ".cargo") / "config.toml", ".cargo/config.toml"),
        (settings / "go/env", ".config/go/env"),
        *((home / name, name) for name in (".yarnrc", ".yarnrc.yml", ".tool-versions")),
    ]
