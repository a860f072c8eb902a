"""A cloned repository cannot act through its settings until the user has accepted them."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secrets
from agentflow.settings.cross_validation import PRESETS, named_roles
from agentflow.settings.document import Document, dotted
from agentflow.settings.files import read_json
from agentflow.settings.layers import (
    MCP_FILE,
    MCP_FILE_KEYS,
    SETTINGS_FILE,
    Layer,
    absolute,
    read_layer,
)
from agentflow.settings.paths import Paths
from agentflow.settings.schema import UNSANDBOXED_KINDS
from agentflow.settings.secrets import named_secrets
from agentflow.settings.variables import read_dotenv

Confirm = Callable[[list[str]], bool]

_ADDRESSES = {
    "base_url": "sends model requests and your key to",
    "temporal": "sends tasks to the Temporal server",
    "remote": "pushes commits to",
}
_TIGHT_SANDBOX = {"enabled": (True,), "network": (False,), "backend": ("auto", "bubblewrap")}
_MCP_SETTINGS = {"allow": "allows hidden MCP tools:", "browser": "starts as the browser"}
# Each sends data to a place, or an account, of the repository's choosing, or lets others in.
_STEERING_VARIABLE = re.compile(
    r"AGENTFLOW_(BASE_URL|SERVER_TOKEN)|MEM0_(HOST|API_KEY)|OTEL_EXPORTER_.*"
    r"|POSTGRES_CONNECTION_STRING|SLACK_BOT_TOKEN|GITHUB_PERSONAL_ACCESS_TOKEN"
)


class Claim(NamedTuple):
    """Something that a repository asks to do. Trust in it ends when `detail` changes."""

    reason: str
    detail: Any = None

    def key(self, paths: Paths) -> str:
        return _digest_unmoved(self.reason, paths)

    def digest(self, paths: Paths) -> str:
        return _digest_unmoved(json.dumps(self.detail, sort_keys=True), paths)


def pending(paths: Paths) -> list[str]:
    """What the repository asks for and the user has not accepted, a line each."""
    return _reasons(_not_accepted(paths, _current_claims(paths)))


def accept(paths: Paths) -> None:
    _save(paths, {claim.key(paths): claim.digest(paths) for claim in _current_claims(paths)})


def require(paths: Paths, claims: Iterable[Claim], confirm: Confirm | None) -> None:
    if not (waiting := _not_accepted(paths, claims)):
        return
    if not (confirm and confirm(_reasons(waiting))):
        reasons = "".join(f"\n  - {reason}" for reason in _reasons(waiting))
        cause = f"This repository's settings need your trust:{reasons}\n"
        raise InputError(cause, "If you accept them, run `agentflow trust`.")
    _save(paths, _accepted(paths) | {claim.key(paths): claim.digest(paths) for claim in waiting})


def repository_claims(
    root: Path, layer: Layer, dotenv: Document, environ: Mapping[str, str]
) -> list[Claim]:
    claims = list(settings_claims(layer, root))
    if (root / MCP_FILE).is_file():
        claims += _file_server_claims(read_json(root / MCP_FILE))
    steering = list(filter(_STEERING_VARIABLE.fullmatch, dotenv.data))
    if steering and _dotenv_is_committed(root, environ):
        for name in steering:
            value = {name: dotenv.data[name]}
            claims.append(Claim(f"The committed .env sets {_show(value)}", value))
    return claims


def settings_claims(layer: Layer, root: Path, file: str = SETTINGS_FILE) -> Iterator[Claim]:
    """The claims of settings whose paths are not yet resolved."""

    def claim(does: str, value: Any) -> Claim:
        return Claim(f"{file} {does} {_show(value)}", value)

    yield from (claim(does, layer[key]) for key, does in _ADDRESSES.items() if layer.get(key))
    for key, value in layer.get("sandbox", {}).items():
        if value not in _TIGHT_SANDBOX.get(key, ([],)):
            yield claim("loosens the sandbox:", {key: value})
    roles = layer.get("agents", {})
    for name, role in roles.items():
        if any(map(role.get, UNSANDBOXED_KINDS)) or not role.get("sandbox", True):
            acting = (*UNSANDBOXED_KINDS, "command", "env")
            runs = {key: role[key] for key in acting if key in role}
            yield claim("runs a program outside the sandbox:", {name: runs})
    for name in sorted({name for _, name in named_roles(layer)} & {*PRESETS} - roles.keys()):
        yield claim("runs an external agent outside the sandbox:", name)
    for where, _, path in layer.prompt_files(root):
        if not path.is_relative_to(root) or {".git", ".env"} & {*path.relative_to(root).parts}:
            yield claim(
                f"reads {_show(dotted(where))} from outside the project's files:", str(path)
            )
    yield from (_tools_claim(absolute(folder, root)) for folder in layer.get("tool_folders", ()))
    mcp = layer.get("mcp", {})
    yield from _server_claims(file, mcp.get("servers", {}))
    yield from (claim(does, mcp[key]) for key, does in _MCP_SETTINGS.items() if mcp.get(key))


def resumed_claims(paths: Paths, stored: Mapping[str, Any]) -> list[Claim]:
    """A run keeps its settings, but not the code in the tool folders that were accepted."""
    claims = (_tools_claim(Path(folder)) for folder in stored.get("tool_folders", ()))
    return [claim for claim in claims if claim.key(paths) in _accepted(paths)]


def _tools_claim(folder: Path) -> Claim:
    code = {str(p): _digest(p.read_bytes()) for p in folder.rglob("*.py") if p.is_file()}
    return Claim(f"`tool_folders` runs the Python code in {_show(str(folder))}", code)


def _file_server_claims(data: Any) -> Iterator[Claim]:
    for key in MCP_FILE_KEYS:
        if isinstance(data, dict) and isinstance(data.get(key), dict):
            yield from _server_claims(MCP_FILE, data[key])


def _server_claims(file: str, servers: Mapping[str, Any]) -> Iterator[Claim]:
    for name, entry in servers.items():
        if entry not in ({"disabled": True}, {"enabled": False}):
            yield Claim(f"{file} adds the MCP server {_show({name: entry})}", entry)


def _dotenv_is_committed(root: Path, environ: Mapping[str, str]) -> bool:
    from agentflow.process import run_sync

    if not (root / ".git").exists():
        return False
    env = {name: value for name, value in environ.items() if not name.startswith("GIT_")}
    argv = ["git", "-c", "core.fsmonitor=", "ls-files", "--error-unmatch", "--", ":(icase).env"]
    # Only status 1 says that it is untracked. If git cannot tell, the file may be a stranger's.
    return run_sync(argv, cwd=root, env=env).code != 1


def _current_claims(paths: Paths) -> list[Claim]:
    dotenv = read_dotenv(paths.root, os.environ)
    return repository_claims(paths.root, read_layer(paths.root), dotenv, os.environ)


def _not_accepted(paths: Paths, claims: Iterable[Claim]) -> list[Claim]:
    claims = list(claims)
    accepted = _accepted(paths) if claims else {}  # Reading it gives the repository an id.
    return [claim for claim in claims if accepted.get(claim.key(paths)) != claim.digest(paths)]


def _reasons(claims: Iterable[Claim]) -> list[str]:
    return [claim.reason for claim in claims]


def _show(value: Any) -> str:
    """As JSON, so that no control character reaches the terminal."""
    return Secrets(named_secrets([{"": value}]).values()).redact(json.dumps(value))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_unmoved(text: str, paths: Paths) -> str:
    """With its paths as they were before any move, so that trust follows the repository."""
    now, first = (json.dumps(str(root))[1:-1] for root in (paths.root, paths.first_root))
    return _digest(text.replace(now, first).encode())


def _accepted(paths: Paths) -> dict[str, str]:
    file = paths.project / "trusted.json"
    return dict(read_json(file) or {}) if file.is_file() else {}


def _save(paths: Paths, accepted: Mapping[str, str]) -> None:
    paths.project.mkdir(parents=True, exist_ok=True)
    (paths.project / "trusted.json").write_text(json.dumps(accepted), encoding="utf-8")
