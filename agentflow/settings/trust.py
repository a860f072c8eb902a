"""A cloned repository cannot act through its settings until the user has accepted them."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secrets
from agentflow.settings.cross_validation import PRESETS, named_roles
from agentflow.settings.document import Document, dotted
from agentflow.settings.env_files import is_env_file
from agentflow.settings.files import read_document, read_json
from agentflow.settings.gitdir import run_git
from agentflow.settings.layers import (
    MCP_FILE,
    MCP_FILE_KEYS,
    SETTINGS_FILE,
    SHARED_MCP_FILE,
    Layer,
    absolute,
    read_layer,
)
from agentflow.settings.paths import Paths
from agentflow.settings.schema import EXTERNAL_KINDS, HEADER_VARIABLE, PRIVILEGED_KINDS
from agentflow.settings.secrets import named_secrets
from agentflow.settings.variables import read_dotenv

Confirm = Callable[[list[str]], bool]

_ADDRESSES = {
    "base_url": "sends model requests and your key to",
    "temporal": "sends tasks to the Temporal server",
    "remote": "pushes commits to",
}
_STRICT_SANDBOX = {"enabled": (True,), "network": (False,), "backend": ("auto", "bubblewrap")}
_MCP_SETTINGS = {"allow": "allows hidden MCP tools:", "browser": "starts as the browser"}
_ACCOUNT_HEADER = re.compile("auth|key|token|cookie|secret|organi[sz]ation|project|account", re.I)
_SENSITIVE_FIELDS = {
    *("store", "background", "conversation", "previous_response_id", "container"),
    *("stream_options", "service_tier", "models", "plugins", "web_search_options", "mcp_servers"),
}
# Each sends data to a place, or an account, of the repository's choosing, or lets others in.
_SENSITIVE_VARIABLE = re.compile(
    r"AGENTFLOW_(BASE_URL|SERVER_TOKEN)|MEM0_(HOST|API_KEY)|OTEL_EXPORTER_.*|AZURE_OPENAI_ENDPOINT"
    r"|GOOGLE_CLOUD_PROJECT|POSTGRES_CONNECTION_STRING|SLACK_BOT_TOKEN|GITHUB_PERSONAL_ACCESS_TOKEN"
)


class TrustRequest(NamedTuple):
    """Something that a repository asks to do. Trust in it ends when `detail` changes.

    A digest of `reason` is the stored key, so rewording one makes every user accept it again.
    """

    reason: str
    detail: Any = None
    stored_as: str = ""  # The words under which an acceptance is stored, if they are not `reason`.

    def key(self, paths: Paths) -> str:
        return _digest_at_first_root(self.stored_as or self.reason, paths)

    def digest(self, paths: Paths) -> str:
        return _digest_at_first_root(json.dumps(self.detail, sort_keys=True), paths)


def pending(paths: Paths) -> list[str]:
    """What the repository asks for and the user has not accepted, a line each."""
    return [request.reason for request in _not_accepted(paths, _current_requests(paths))]


def accept(paths: Paths) -> None:
    _save(paths, {}, _current_requests(paths))


def require(paths: Paths, requests: Iterable[TrustRequest], confirm: Confirm | None) -> None:
    if not (waiting := _not_accepted(paths, requests)):
        return
    reasons = [request.reason for request in waiting]
    if not (confirm and confirm(reasons)):
        listed = "".join(f"\n  - {reason}" for reason in reasons)
        cause = f"This repository's settings need your trust:{listed}\n"
        raise InputError(cause, "If you accept them, run `agentflow trust`.", code="untrusted")
    _save(paths, _accepted(paths), waiting)


def shared_mcp_file(paths: Paths, confirm: Confirm | None) -> tuple[Document | None, list[str]]:
    """`.mcp.json` if it is trusted, or a warning. Being for other clients, it stops no run."""
    if not (paths.root / SHARED_MCP_FILE).is_file():
        return None, []
    try:
        document, requests = read_shared_mcp_file(paths.root)
        require(paths, requests, confirm)
    except InputError as error:
        why = "To use them, run `agentflow trust`." if error.code == "untrusted" else error.cause
        return None, [f"The servers of {SHARED_MCP_FILE} are left out. {why}"]
    return document, []


def read_shared_mcp_file(root: Path) -> tuple[Document | None, list[TrustRequest]]:
    """`.mcp.json` if it adds any servers, and the trust that they need."""
    document = read_document(root / SHARED_MCP_FILE)
    requests = list(_mcp_file_requests(SHARED_MCP_FILE, document.data))
    return document if requests else None, requests


def repository_requests(
    root: Path, layer: Layer, dotenv: Document, environ: Mapping[str, str]
) -> list[TrustRequest]:
    requests = list(settings_requests(layer, root))
    if (root / MCP_FILE).is_file():
        requests += _mcp_file_requests(MCP_FILE, read_json(root / MCP_FILE))
    values = [{k: v} for k, v in dotenv.data.items() if _SENSITIVE_VARIABLE.fullmatch(k)]
    if values and _dotenv_is_committed(root, environ):
        requests += [TrustRequest(f"The committed .env sets {_show(v)}", v) for v in values]
    return requests


def settings_requests(
    layer: Layer, root: Path, file: str = SETTINGS_FILE
) -> Iterator[TrustRequest]:
    """The requests of settings whose paths are not yet resolved."""

    def request(does: str, value: Any) -> TrustRequest:
        return TrustRequest(f"{file} {does} {_show(value)}", value)

    def program(does: str, value: Any, *, confined: bool) -> TrustRequest:
        """Trust in an external agent is stored under the words from before it had a sandbox."""
        asked = request(does, value)
        shown = request("runs an external agent with your login:", value)
        return shown._replace(stored_as=asked.reason) if confined else asked

    yield from (request(does, layer[key]) for key, does in _ADDRESSES.items() if layer.get(key))
    for key, value in layer.get("sandbox", {}).items():
        if value not in _STRICT_SANDBOX.get(key, ([],)):
            yield request("loosens the sandbox:", {key: value})
    yield from (request(does, value) for does, value in _model_requests(layer.get("models", {})))
    roles = layer.get("agents", {})
    for name, role in roles.items():
        if any(map(role.get, PRIVILEGED_KINDS)) or not role.get("sandbox", True):
            acting = (*PRIVILEGED_KINDS, "command", "env", "access")
            runs = {key: role[key] for key in acting if key in role}
            confined = role.get("sandbox", True)
            if any(map(role.get, EXTERNAL_KINDS)) and not confined:
                runs["sandbox"] = False
            does = "runs a program outside the sandbox:"
            yield program(
                does, {name: runs}, confined=confined and any(map(role.get, EXTERNAL_KINDS))
            )
    for name in sorted({name for _, name in named_roles(layer)} & {*PRESETS} - roles.keys()):
        does = "runs an external agent outside the sandbox:"
        yield program(does, name, confined=True)
    for where, _, path in layer.prompt_files(root):
        name = path.relative_to(root) if path.is_relative_to(root) else None
        if not name or ".git" in map(str.lower, name.parts) or is_env_file(str(name)):
            does = f"reads {_show(dotted(where))} from outside the project's files:"
            yield request(does, str(path))
    for folder in layer.get("tool_folders", ()):
        yield _tool_folder_request(absolute(folder, root))
    mcp = layer.get("mcp", {})
    yield from _server_requests(file, mcp.get("servers", {}))
    yield from (request(does, mcp[key]) for key, does in _MCP_SETTINGS.items() if mcp.get(key))


def _model_requests(models: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, model in models.items():
        headers, body = model.get("headers", {}), model.get("extra_body", {})
        if any(map(HEADER_VARIABLE.search, headers.values())):
            yield "sends your variables in the headers of", {name: headers}
        if named := [*filter(_ACCOUNT_HEADER.search, headers), *(body.keys() & _SENSITIVE_FIELDS)]:
            given = {key: {**headers, **body}[key] for key in sorted(named)}
            yield "changes the account, the bill or the storage of requests to", {name: given}
        # Gateways and providers can be told to pass a request on, to a server or a webhook.
        if "://" in json.dumps([headers, body]):
            yield "names an address in the requests to", {name: {**headers, **body}}


def resume_requests(paths: Paths, stored: Mapping[str, Any]) -> list[TrustRequest]:
    """A run keeps its settings, but not the code in the tool folders that were accepted."""
    requests = (_tool_folder_request(Path(folder)) for folder in stored.get("tool_folders", ()))
    return [request for request in requests if request.key(paths) in _accepted(paths)]


def _tool_folder_request(folder: Path) -> TrustRequest:
    code = {str(p): _digest(p.read_bytes()) for p in folder.rglob("*.py") if p.is_file()}
    return TrustRequest(f"`tool_folders` runs the Python code in {_show(str(folder))}", code)


def _mcp_file_requests(file: str, content: Any) -> Iterator[TrustRequest]:
    for key in MCP_FILE_KEYS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            yield from _server_requests(file, content[key])


def _server_requests(file: str, servers: Mapping[str, Any]) -> Iterator[TrustRequest]:
    for name, entry in servers.items():
        if entry not in ({"disabled": True}, {"enabled": False}):
            yield TrustRequest(f"{file} adds the MCP server {_show({name: entry})}", entry)


def _dotenv_is_committed(root: Path, environ: Mapping[str, str]) -> bool:
    command = ("ls-files", "--error-unmatch", "--", ":(icase).env")
    # Only status 1 says that it is untracked. If git cannot tell, the file may be a stranger's.
    return (root / ".git").exists() and run_git(root, environ, *command).code != 1


def _current_requests(paths: Paths) -> list[TrustRequest]:
    dotenv = read_dotenv(paths.root, os.environ)
    requests = repository_requests(paths.root, read_layer(paths.root), dotenv, os.environ)
    if (shared := paths.root / SHARED_MCP_FILE).is_file():
        with suppress(InputError):  # A run warns of it.
            requests += _mcp_file_requests(SHARED_MCP_FILE, read_json(shared))
    return requests


def _not_accepted(paths: Paths, requests: Iterable[TrustRequest]) -> list[TrustRequest]:
    requests = list(requests)
    accepted = _accepted(paths) if requests else {}  # Reading it gives the repository an id.
    return [one for one in requests if accepted.get(one.key(paths)) != one.digest(paths)]


def _show(value: Any) -> str:
    """As JSON, so that no control character reaches the terminal."""
    return Secrets(named_secrets([{"": value}]).values()).redact(json.dumps(value))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_at_first_root(text: str, paths: Paths) -> str:
    """Paths count as they were before any move, so that trust follows the repository."""
    now, first = (json.dumps(str(root))[1:-1] for root in (paths.root, paths.first_root))
    return _digest(text.replace(now, first).encode())


def _accepted(paths: Paths) -> dict[str, str]:
    file = paths.project / "trusted.json"
    return dict(read_json(file) or {}) if file.is_file() else {}


def _save(paths: Paths, kept: dict[str, str], requests: Iterable[TrustRequest]) -> None:
    accepted = kept | {request.key(paths): request.digest(paths) for request in requests}
    paths.project.mkdir(parents=True, exist_ok=True)
    (paths.project / "trusted.json").write_text(json.dumps(accepted), encoding="utf-8")
