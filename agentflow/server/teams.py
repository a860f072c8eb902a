"""The repository's teams as the page shows them, and the team builder's side of the server."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from agentflow import __version__
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.events import ignore
from agentflow.core.threads import in_thread
from agentflow.flows.save import to_yaml
from agentflow.flows.schema import FlowFile, InputSpec
from agentflow.flows.starter import design_team, validate_team
from agentflow.flows.templates import list_templates, template_text
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import create_sandbox
from agentflow.server import flows, tool_calls
from agentflow.server.responses import HttpError
from agentflow.server.service import Service
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.files import read_text
from agentflow.settings.layers import SETTINGS_FILE, Layer
from agentflow.settings.schema import Role, Settings
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.validation import validate
from agentflow.store.lines import replace_text

JsonObject = dict[str, Any]
_MOST_TEAMS = 100
_NAME_HINTS = ("flow", "team", "agent")


def project(service: Service) -> JsonObject:
    root = service.paths.root
    facts: JsonObject = {"name": root.name, "folder": str(root), "version": __version__}
    facts |= {"branch": None, "model": None, "problem": None, "teams": [_team(None, Settings())]}
    try:
        repo = service.repository()
        facts["branch"] = repo.current_branch() or None
        facts["teams"] += islice(_team_files(service, flows.candidates(repo)), _MOST_TEAMS)
        config = service.config()
        facts["teams"][0] = _team(None, config.settings)
        facts["model"] = ModelRegistry(config, ignore).get().name
        create_sandbox(config)
    except AgentflowError as error:
        facts["problem"] = str(error)
    return facts


def _team_files(service: Service, names: Iterator[str]) -> Iterator[JsonObject]:
    for name in names:
        team = None
        try:
            flow = flows.open_flow(service.paths, name)
            assert isinstance(flow.settings, Layer)
            team = _team(name, validate(FlowFile, flow.settings.document))
            flows.require_trust(service.paths, flow)
        except InputError as error:
            # A Taskfile has `tasks` too, so a broken file is listed only if its name fits.
            if team or any(word in name.lower() for word in _NAME_HINTS):
                team = (team or _team(name, Settings())) | {"error": str(error)}
        if team and (name != SETTINGS_FILE or team["kind"] == "flow"):
            yield team


def _team(path: str | None, settings: Settings) -> JsonObject:
    file = settings if isinstance(settings, FlowFile) else FlowFile()
    return {
        "path": path,
        "kind": "flow" if file.tasks else "team",
        "name": settings.name or path or "Default team",
        "description": settings.description or file.goal,
        "examples": settings.examples,
        "inputs": {name: _input(spec) for name, spec in file.inputs.items()},
        "error": None,
    }


def _input(spec: InputSpec) -> JsonObject:
    implied = {"required": "default" not in spec.model_fields_set}
    return spec.model_dump() | (implied if spec.required is None else {})


def graph(service: Service, path: str | None) -> JsonObject:
    flow = flows.open_flow(service.paths, path) if path else None
    settings = service.config(flow.settings if flow else None).settings
    roles = {} if settings.agent else {"worker": Role(description="The built-in worker.")}
    return {
        "supervisor": {"model": settings.supervisor.model or settings.model},
        "agents": [_agent(name, role) for name, role in (roles | settings.agents).items()],
        "tasks": [
            {"id": task.id, "goal": task.goal, "needs": task.needs, "agent": task.agent}
            for task in (flow.tasks if flow else ())
        ],
    }


def _agent(name: str, role: Role) -> JsonObject:
    default_tools = BUILT_IN_TOOLS if role.kind == "builtin" else ()
    return {
        "name": name,
        "description": role.description,
        "kind": role.kind,
        "tools": default_tools if role.tools is None else role.tools,
        "approval": role.approval,
    }


def catalogue(service: Service) -> JsonObject:
    templates = list_templates()
    roles = [
        {"name": name, "template": template}
        | Role(**role).model_dump(include={"description", "prompt", "tools"})
        for template in templates
        for name, role in _parse(template_text(template))["agents"].items()
        if Role(**role).kind == "builtin"
    ]
    tools = {spec.name: spec.description for spec in tool_calls.BUILT_IN}
    tools["note"] = "Tell the other workers something they must know."
    with suppress(InputError):  # The builder must open with broken settings, to replace them.
        tools |= tool_calls.own_tools_and_servers(service.config())
    return {"roles": roles, "tools": _described(tools), "templates": _described(templates)}


def _described(things: dict[str, str]) -> list[JsonObject]:
    return [{"name": name, "description": text} for name, text in things.items()]


def read_team(service: Service) -> JsonObject:
    path = flows.repository_file(service.paths.root, SETTINGS_FILE)
    text = read_text(path) if path.is_file() else None
    try:
        return {"text": text, "team": _parse(text) if text else None}
    except InputError:
        return {"text": text, "team": None}


async def design(service: Service, description: str) -> JsonObject:
    models = ModelRegistry(await in_thread(service.config), ignore)
    try:
        text = await design_team(models.get(), description)
    finally:
        await models.close()
    return {"text": text, "team": _parse(text)}


def preview(team: JsonObject) -> str:
    text = to_yaml(team)
    validate_team(text)
    return text


def save(service: Service, text: str, *, overwrite: bool) -> None:
    validate_team(text)
    path = flows.repository_file(service.paths.root, SETTINGS_FILE)
    if path.exists() and not overwrite:
        cure = "To replace it, set `overwrite`."
        raise HttpError(409, f"{SETTINGS_FILE} exists.", cure, code="file_exists")
    replace_text(path, text)


def _parse(text: str) -> Any:
    return parse_yaml(text, SETTINGS_FILE).data
