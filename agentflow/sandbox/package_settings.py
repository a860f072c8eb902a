"""The user's package-manager settings, copied into a sandbox's home without their credentials."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from agentflow.core.network import LOOPBACK
from agentflow.ecosystems.registry import any_of
from agentflow.ecosystems.user import UserEnvironment
from agentflow.sandbox.software import TOOLCHAINS

CREDENTIAL = re.compile(r"token|passw|secret|auth|credential|username|key|client-cert", re.I)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_NAME = re.compile(r"""([\w-]+)["']?\s*(?:=|:\s|\s")""")
# A line, with those that continue it: indented further, or closing its list.
_SETTING = re.compile(
    r"^(?P<indent>[ \t]*)(?P<line>\S.*\n?)(?P<rest>(?:(?P=indent)[ \t\]].*\n?)*)", re.M
)
_NAMED_FILE = re.compile(r"""^\W*(?:cert|cafile|cainfo|find-links)\W+?(/[^"'\n]+)""", re.M | re.I)
_FILE_URL = re.compile(r"""\bfile:(?://)?(/[^\s"'<>,)]+)""")
_PROXY_SETTING = re.compile(
    r"""^[ \t]*(https?|no)?[-_]?proxy["']?[ \t]*[=: ][ \t]*["']?([^"'\s]+)""", re.M | re.I
)
PROXY_PREFIX = any_of(one.proxy_prefix for one in TOOLCHAINS).pattern
_PROXY_VARIABLE = re.compile(
    rf"(?P<manager>{PROXY_PREFIX})?((?P<kind>https?|all|no)_?)?proxy", re.I
)


@dataclass(frozen=True)
class SettingsFile:
    source: Path
    place: str  # Its path in the sandbox's home.
    text: str
    had_credentials: bool

    @property
    def named_files(self) -> list[Path]:
        """The certificates and the folders of packages that the settings point to."""
        names = [*_NAMED_FILE.findall(self.text), *map(unquote, _FILE_URL.findall(self.text))]
        return [Path(name.strip()) for name in names]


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


def settings_files(user: UserEnvironment, whole: Collection[Path]) -> Iterator[SettingsFile]:
    """A later file overrides an earlier one. Those in `whole` keep their credentials."""
    for source, place, text in _read_settings(user):
        kept = text if source in whole else without_credentials(_without_variables(place, text))
        yield SettingsFile(source, place, kept, kept != text)


def _without_variables(place: str, text: str) -> str:
    for toolchain in TOOLCHAINS:
        text = toolchain.without_variables(place, text)
    return text


def user_proxies(user: UserEnvironment) -> dict[str, str]:
    """The proxy for `http`, `https` or `all`, and the exceptions as `no`, logins included."""
    usual: dict[str, str] = {}
    managers: dict[str, str] = {}
    for _, _, text in _read_settings(user):
        managers.update({kind.lower() or "all": url for kind, url in _PROXY_SETTING.findall(text)})
    for name, value in sorted(user.variables.items()):  # Lower case wins, as in most clients.
        if match := _PROXY_VARIABLE.fullmatch(name):
            if match["manager"]:
                managers[(match["kind"] or "all").lower()] = value
            elif match["kind"] and value:
                usual[match["kind"].lower()] = value
    if usual.keys() - {"no"}:
        return usual
    # These were meant for one package manager, and another's index may be on this machine.
    exceptions = ",".join([*LOOPBACK, usual.get("no", ""), managers.get("no", "")])
    return {kind: url for kind, url in managers.items() if url not in ("null", "false")} | {
        "no": exceptions
    }


def _read_settings(user: UserEnvironment) -> Iterator[tuple[Path, str, str]]:
    for toolchain in TOOLCHAINS:
        for source, place in toolchain.settings_files(user):
            with contextlib.suppress(OSError):
                text = source.read_text("utf-8-sig", errors="replace")
                yield source, place, toolchain.public_part(user, place, text)
