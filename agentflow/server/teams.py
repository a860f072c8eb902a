"""The repository's teams and flows as the page lists them, and what a team can be built from."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from agentflow import __version__
from agentflow.agents.registry import find_role, task_roles
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.events import ignore
from agentflow.core.templating import as_text
from agentflow.flows.inputs import input_specs
from agentflow.flows.load import check_flow_tools
from agentflow.flows.schema import FlowFile
from agentflow.flows.team import default_team
from agentflow.flows.templates import list_templates, template_text
from agentflow.models.providers import PROVIDERS, parse_name
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import create_sandbox
from agentflow.server import flow_search, flows, tool_calls
from agentflow.server.responses import error_body
from agentflow.server.service import Service
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.layers import SETTINGS_FILE, read_layer
from agentflow.settings.schema import BUILTIN, Role, Settings
from agentflow.settings.syntax import parse_yaml
from agentflow.tools.names import check_tools, known_tools

JsonObject = dict[str, Any]
_MOST_TEAMS = 100
_WORKER = Role(description="The built-in worker, which has every tool.")


def project(service: Service) -> JsonObject:
    root = service.paths.root
    facts: JsonObject = {"name": root.name, "folder": str(root), "version": __version__}
    facts |= {"branch": None, "model": None, "models": [], "teams": [_team(None, Settings())]}
    facts |= {"problem": None, "problem_details": None}
    try:
        repo = service.repository()
        facts["branch"] = repo.current_branch() or None
        facts["teams"] += islice(_team_files(service, flow_search.candidates(repo)), _MOST_TEAMS)
        config = service.config()
        facts["teams"][0] = _team(None, config.settings, default_team(root)[1])
        facts["models"] = _model_names(config.settings)
        facts["model"] = ModelRegistry(config, ignore).get().name
        check_tools(own := read_layer(root), known_tools(service.paths, own))
        create_sandbox(config)
    except AgentflowError as error:
        facts |= {"problem": str(error), "problem_details": error_body(error)}
    return facts


def _model_names(settings: Settings) -> list[str]:
    """A name with no provider would go to NVIDIA, so it gets the default model's."""
    provider, _ = parse_name(settings.model)
    names = (
        name if name.partition(":")[0].lower() in PROVIDERS else f"{provider.name}:{name}"
        for name in settings.models
    )
    return list(dict.fromkeys(names))


def _team_files(
    service: Service, candidates: Iterator[flow_search.Candidate]
) -> Iterator[JsonObject]:
    for name, looks_ours in candidates:
        team = None
        try:
            flow = flows.open_flow(service.paths, name)
            team = _team(name, flow.file, flow.file)
            flow_search.remember(service.paths.root, name)
            check_flow_tools(flow, service.paths)
            flows.require_trust(service.paths, flow)
        except InputError as error:
            if team or looks_ours:
                team = team or _team(name, Settings())
                team |= {"error": str(error), "error_details": error_body(error)}
        if team and (name != SETTINGS_FILE or team["kind"] == "flow"):
            yield team


def _team(path: str | None, settings: Settings, file: FlowFile | None = None) -> JsonObject:
    file = file or FlowFile()
    return {
        "path": path,
        "kind": "flow" if file.tasks else "team",
        "name": settings.name or path or "Default team",
        "description": settings.description or file.goal,
        "examples": settings.examples,
        "inputs": {
            # A browser would round a long number, so the default is also given as text.
            name: {**spec.model_dump(), "default_text": _default_text(spec.default)}
            for name, spec in input_specs(file).items()
        },
        "error": None,
        "error_details": None,
    }


def _default_text(default: Any) -> str:
    return "" if default is None else as_text(default)


def graph(service: Service, path: str | None) -> JsonObject:
    flow = flows.open_flow(service.paths, path) if path else None
    settings = service.config(flow.settings if flow else None).settings
    tasks = flow.tasks if flow else ()

    defaults = task_roles(settings)
    of_tasks = (name for task in tasks for name in task_roles(settings, task))
    names = [*defaults, *settings.agents, *of_tasks]
    return {
        "supervisor": {"model": settings.supervisor.model or settings.model},
        "review_plan": settings.review_plan,
        "agents": [
            _agent(settings, name) | {"default": name in defaults} for name in dict.fromkeys(names)
        ],
        "tasks": [
            {"id": task.id, "goal": task.goal, "needs": task.needs, "agent": task.agent}
            | {"roles": [*task_roles(settings, task)]}
            for task in tasks
        ],
    }


def _agent(settings: Settings, name: str) -> JsonObject:
    role = _WORKER if name == BUILTIN and name not in settings.agents else find_role(settings, name)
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
        for name, role in parse_yaml(template_text(template), SETTINGS_FILE).data["agents"].items()
        if Role(**role).kind == "builtin"
    ]
    tools = {spec.name: spec.description for spec in tool_calls.BUILT_IN}
    tools["note"] = "Tell the other workers something they must know."
    tools["ask"] = "Ask the user a question."
    with suppress(InputError):  # The builder must still open, so that bad settings can be fixed.
        tools |= tool_calls.own_tools_and_servers(service.config())
    return {"roles": roles, "tools": _described(tools), "templates": _described(templates)}


def _described(things: dict[str, str]) -> list[JsonObject]:
    return [{"name": name, "description": text} for name, text in things.items()]
