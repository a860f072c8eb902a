"""The routes for the repository, its teams and its tools."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Body, Request
from pydantic import Field
from sse_starlette import EventSourceResponse

from agentflow.core.threads import in_thread
from agentflow.flows.save import to_yaml
from agentflow.server import team_design, team_file, teams, tool_calls
from agentflow.server.responses import Json
from agentflow.server.routes.common import ServiceDep, StrictBody, api_router
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.syntax import parse_yaml


class ToolCallBody(StrictBody):
    arguments: dict[str, Any] = Field(default_factory=dict)


class TeamBody(StrictBody):
    text: str
    overwrite: bool = False


router = api_router()


@router.get("/project")
def get_project(service: ServiceDep) -> Json:
    """The repository, its teams and flows, and what would keep a run from starting."""
    return Json(teams.project(service))


@router.get("/graph")
def get_graph(service: ServiceDep, path: str | None = None) -> Json:
    """The roles and tasks of a team or flow; by default, of the repository's settings."""
    return Json(teams.graph(service, path))


@router.get("/tools")
async def list_tools(service: ServiceDep) -> Json:
    """The tools that can be called directly."""
    return Json(await tool_calls.list_tools(await in_thread(service.config)))


@router.post("/tools/{name}")
async def call_tool(
    request: Request, service: ServiceDep, name: str, call: ToolCallBody | None = None
) -> Json:
    """Call a tool as a worker would, in a worktree of HEAD that is then dropped."""
    slots: asyncio.Semaphore = request.app.state.tool_calls
    async with slots:
        config = await in_thread(service.config)
        return Json(
            asdict(await tool_calls.call_tool(config, name, (call or ToolCallBody()).arguments))
        )


@router.get("/catalogue")
def get_catalogue(service: ServiceDep) -> Json:
    """The roles, tools and templates to build a team from."""
    return Json(teams.catalogue(service))


@router.get("/team")
def get_team(service: ServiceDep) -> Json:
    """agentflow.yaml as it is."""
    return Json(team_file.read_whole(service.paths))


@router.post("/team/design")
async def design_team(service: ServiceDep, description: Annotated[str, Body(embed=True)]) -> Json:
    """Have the model design a team. Nothing is saved."""
    text = await team_design.design(service, description)
    return Json({"text": text, "team": parse_yaml(text, SETTINGS_FILE).data})


@router.post("/team/design/stream", response_class=EventSourceResponse)
async def stream_design(service: ServiceDep, description: Annotated[str, Body(embed=True)]) -> Any:
    """The same for the dashboard, as server-sent events that say what it waits for."""
    return EventSourceResponse(team_design.design_updates(service, description), sep="\n")


@router.post("/team/preview")
def preview_team(service: ServiceDep, team: Annotated[dict[str, Any], Body(embed=True)]) -> Json:
    """A team as the text of agentflow.yaml."""
    team_file.check_whole(service.paths, text := to_yaml(team))
    return Json({"text": text})


@router.post("/team/edit")
def preview_edit(service: ServiceDep, edit: team_file.TeamEdit) -> Json:
    """What the team builder's edits would make of agentflow.yaml. Nothing is saved."""
    return Json(team_file.preview_edit(service.paths, edit))


@router.patch("/team")
def save_edit(service: ServiceDep, edit: team_file.TeamEdit) -> Json:
    """Make the team builder's edits in agentflow.yaml, and leave the rest of it as it is."""
    return Json(team_file.save_edit(service.paths, edit))


@router.put("/team")
def save_team(service: ServiceDep, file: TeamBody) -> Json:
    """Save agentflow.yaml, if the text is a valid team that needs no trust."""
    team_file.save_whole(service.paths, file.text, overwrite=file.overwrite)
    return Json({"message": "Saved agentflow.yaml."})
