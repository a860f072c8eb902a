"""An agentpack manifest, as a team for the supervisor."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agentflow.core.errors import InputError
from agentflow.settings.cross_validation import BUILT_IN_TOOLS, role_name
from agentflow.settings.document import Document, Where
from agentflow.settings.schema import Guardrail, Section
from agentflow.settings.validation import validate


class _Supervisor(Section):
    name: str = ""
    prompt: str = ""


class _Specialist(Section):
    name: str
    description: str = ""
    prompt: str = ""
    tools: list[str] | None = None
    approval: bool = False


class _Manifest(Section):
    name: str = ""
    title: str = ""
    description: str = ""
    examples: list[str] = []
    supervisor: _Supervisor = Field(default_factory=_Supervisor)
    specialists: list[_Specialist]
    tools: list[str] = []
    guardrails: list[Guardrail] = []


def recognises(data: Mapping[str, Any]) -> bool:
    return "specialists" in data


def translate(document: Document) -> Document:
    manifest = validate(_Manifest, document, foreign=True)
    servers = _servers(manifest, document)
    team = Document(document.name, lines=dict(document.lines))
    roles: dict[str, Any] = {}
    for index, specialist in enumerate(manifest.specialists):
        where: Where = ("specialists", index)
        name = role_name(specialist.name)
        if name in roles:
            raise document.error(
                where, f"Two specialists are named {name!r}.", "Rename one.", code="bad_import"
            )
        own = [tool for tool in specialist.tools or () if tool in BUILT_IN_TOOLS]
        others = [tool for tool in specialist.tools or () if tool not in own]
        if others and not servers:
            raise _typescript(document, (*where, "tools"), others[0])
        # The manifest does not say which server has a tool, so each may.
        served = [f"{server}__{tool}" for tool in others for server in servers]
        tools = None if specialist.tools is None else own + served
        roles[name] = specialist.model_dump(exclude={"name"}) | {"tools": tools, "preload": served}
        team.lines["agents", name] = document.lines.get((*where, "prompt"), document.lines[where])
    team.data = manifest.model_dump(include={"description", "examples", "guardrails"}) | {
        "name": manifest.title or manifest.name,
        "supervisor": {"prompt": manifest.supervisor.prompt},
        "agents": roles,
        "mcp": {"servers": servers},
    }
    return team


def _servers(manifest: _Manifest, document: Document) -> dict[str, Any]:
    servers: dict[str, Any] = {}
    for index, source in enumerate(manifest.tools):
        if not source.startswith("mcp:"):
            raise _typescript(document, ("tools", index), source)
        url = source.removeprefix("mcp:").strip()
        if not url.startswith(("http://", "https://")):
            cure = "Write mcp:http://HOST:PORT/mcp."
            raise document.error(
                ("tools", index), f"{source!r} has no HTTP address.", cure, code="bad_import"
            )
        servers[f"pack{index + 1}" if index else "pack"] = {"url": url}
    return servers


def _typescript(document: Document, where: Where, name: str) -> InputError:
    cause = f"{name!r} stands for TypeScript tools, which agentflow cannot load."
    cure = "Let agentpack serve them, and name its MCP endpoint as `tools: mcp:URL`."
    return document.error(where, cause, cure, code="bad_import")
