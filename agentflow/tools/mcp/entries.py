"""The entries of `agents_mcp_config.json`: the built-in ones, merged with the user's."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NoReturn

from pydantic import TypeAdapter, ValidationError

from agentflow.core.errors import InputError
from agentflow.settings.application_keys import is_applications_key
from agentflow.settings.config import Config
from agentflow.settings.document import Document, Where, closest, dotted, suggest
from agentflow.settings.files import read_document
from agentflow.settings.layers import MCP_FILE, MCP_FILE_KEYS
from agentflow.settings.paths import bundled
from agentflow.tools.mcp.packages import find_package

_TRANSPORTS = {"streamable-http": "http", "streamable_http": "http", "streamableHttp": "http"}
# Other clients' names for our fields.
# These libraries read a server's key by themselves, so an application need not mention it.
_SDKS = {
    "exa": ("exa_py", "exa-js"),
    "linkup": ("linkup-sdk", "from linkup"),
    "slack": ("slack_bolt",),
}
_SYNONYMS = {"type": "transport", "serverUrl": "url", "disabledTools": "excludeTools"}


@dataclass(frozen=True)
class ServerEntry:
    """Its fields are spelt as in the file."""

    description: str = ""
    disabled: bool = False
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    envFile: str | None = None
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    transport: Literal["stdio", "http", "sse"] | None = None
    scope: Literal["worker", "run", "repository"] = "run"
    includeTools: tuple[str, ...] = ("*",)
    excludeTools: tuple[str, ...] = ()
    guard: Literal["sqlite", "postgres", "url"] | None = None


def load_entries(config: Config) -> dict[str, ServerEntry]:
    shipped = json.loads(bundled(MCP_FILE).read_bytes())["mcpServers"]
    built_in = {name: ServerEntry(**given) for name, given in shipped.items()}
    entries, configured = dict(built_in), set()
    for document, key in _layers(config):
        for name in document.data[key]:
            configured.add(name)
            try:
                entries[name] = _read_entry(document, (key, name), entries.get(name), built_in)
            except InputError as error:
                if document is not config.shared_mcp:
                    raise
                # That file is for other clients too, which may know kinds of server that we do not.
                entries.setdefault(name, ServerEntry(description=error.cause, disabled=True))
    for name in built_in.keys() - configured:
        variables = re.findall(r"\$\{([A-Z][A-Z\d_]+)\}", json.dumps(shipped[name]))
        sdks = _SDKS.get(name, ())
        if key := next((one for one in variables if is_applications_key(config, one, *sdks)), ""):
            why = f"{key} in .env belongs to your application. Export it to use this server."
            entries[name] = replace(entries[name], disabled=True, description=why)
    return entries


def _read_entry(
    document: Document,
    where: tuple[str, str],
    earlier: ServerEntry | None,
    built_in: dict[str, ServerEntry],
) -> ServerEntry:
    name, given = where[1], _read_fields(document, where)
    entry = _merge(earlier or _with_known_limits(given, built_in), given)
    if not (entry.command or entry.url or entry.disabled):
        cure = suggest(name, built_in) if closest(name, built_in) else ""
        cause = f"The MCP server {name!r} has no `command` or `url`."
        raise document.error(where, cause, cure, code="bad_mcp_entry")
    return entry


def _layers(config: Config) -> Iterator[tuple[Document, str]]:
    """The files in rising order of priority, each with the key under which it lists servers."""
    files = config.paths.user_settings / MCP_FILE, config.paths.root / MCP_FILE
    users, own = (read_document(path) if path.is_file() else None for path in files)
    for document in (users, config.shared_mcp, own):
        if not (document and document.data):
            continue
        data = document.data if isinstance(document.data, dict) else {}
        keys = [key for key in MCP_FILE_KEYS if isinstance(data.get(key), dict)]
        if not keys:
            cure = 'Write {"mcpServers": {NAME: {…}}}.'
            raise document.error((), "It lists no servers.", cure, code="bad_mcp_entry")
        yield from ((document, key) for key in keys)
    yield Document("The setting mcp.servers", {"servers": config.settings.mcp.servers}), "servers"


def _read_fields(document: Document, where: tuple[str, str]) -> dict[str, Any]:
    """Validate the fields that agentflow knows, and drop those of other clients."""

    def fail(inside: Where, problem: str, cure: str = "") -> NoReturn:
        cause = f"The MCP server {where[1]!r} {problem}."
        raise document.error((*where, *inside), cause, cure, code="bad_mcp_entry")

    written = document.data[where[0]][where[1]]
    if not isinstance(written, dict):
        fail((), "is not an object", 'To turn it off, write {"disabled": true}.')
    known = [it.name for it in fields(ServerEntry)]
    given = {str(_SYNONYMS.get(key, key)): value for key, value in written.items()}
    for key in given:
        if key not in (*known, "enabled") and closest(key, known, cutoff=0.75):
            fail((key,), f"has no field {key!r}", suggest(key, known))
    if given.get("enabled") is False:
        given["disabled"] = True
    if given.get("command") and given.get("url"):
        fail(("url",), "has both `command` and `url`", "Keep one.")
    given = {key: _normalise(key, value) for key, value in given.items() if key in known}
    try:
        checked = TypeAdapter(ServerEntry).validate_python(given)
    except ValidationError as error:
        location, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
        fail(location, f"has a bad `{dotted(location)}`", f"{message}.".replace("tuple", "list"))
    return {key: getattr(checked, key) for key in given}


def _normalise(key: str, value: Any) -> Any:
    def text(item: Any) -> Any:
        return json.dumps(item) if isinstance(item, int | float) else item

    if isinstance(value, str):
        return _TRANSPORTS.get(value, value.strip()) if key == "transport" else value.strip()
    if isinstance(value, dict):
        return {name: text(item) for name, item in value.items() if item is not None}
    return [text(item) for item in value] if isinstance(value, list) else value


def _with_known_limits(given: dict[str, Any], built_in: dict[str, ServerEntry]) -> ServerEntry:
    """A built-in server's package keeps its hidden tools and its guard under any name."""
    package = find_package(given.get("command"), given.get("args", ()))
    for entry in built_in.values():
        known = find_package(entry.command, entry.args)
        if package and known and package.name == known.name:
            return replace(entry, scope="run")
    return ServerEntry()


def _merge(base: ServerEntry, given: dict[str, Any]) -> ServerEntry:
    if given.get("command") or (given.get("url") and not base.url):
        # A program that replaces an entry's keeps that entry's limits, but does not get its keys.
        base = ServerEntry(
            description=base.description,
            scope="run" if given.get("url") else base.scope,
            includeTools=base.includeTools,
            excludeTools=base.excludeTools,
            guard=base.guard,
        )
    merged = {key: {**getattr(base, key), **given.get(key, {})} for key in ("env", "headers")}
    return replace(base, **{**given, **merged})
