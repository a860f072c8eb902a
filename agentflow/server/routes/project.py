"""The routes for the repository, its teams and its tools."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Body, Request
from pydantic import Field

from agentflow.core.threads import in_thread
from agentflow.server import teams, tool_calls
from agentflow.server.responses import Json
from agentflow.server.routes.common import ServiceDep, StrictBody, api_router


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
    return Json(teams.read_team(service))


@router.post("/team/design")
async def design_team(service: ServiceDep, description: Annotated[str, Body(embed=True)]) -> Json:
    """Have the model design a team. Nothing is saved."""
    return Json(await teams.design(service, description))


@router.post("/team/preview")
def preview_team(team: Annotated[dict[str, Any], Body(embed=True)]) -> Json:
    """A team as the text of agentflow.yaml."""
    return Json({"text": teams.preview(team)})


@router.put("/team")
def save_team(service: ServiceDep, file: TeamBody) -> Json:
    """Save agentflow.yaml, if the text is a valid team that needs no trust."""
    teams.save(service, file.text, overwrite=file.overwrite)
    return Json({"message": "Saved agentflow.yaml."})
