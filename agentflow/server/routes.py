"""The routes under /api/v1. Those that are not `async` run in threads."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, Query, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from sse_starlette import EventSourceResponse

from agentflow.core.errors import InputError
from agentflow.core.threads import in_thread
from agentflow.server import calls, teams
from agentflow.server.guard import Json, widget_token
from agentflow.server.service import Service
from agentflow.server.stream import journal_events
from agentflow.store.runs import StoredRun

_DIFF_CHARS = 2_000_000


class Failure(BaseModel):
    error: str
    cure: str


class Strict(BaseModel):
    """A field that is not listed is refused, so a request sets no other setting."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Start(Strict):
    task: str | None = None
    """What to do. The supervisor plans it."""
    team: str | None = None
    """The path of a team's file in the repository."""
    follows: str | None = None
    """A run whose branch and conversation to go on from."""
    flow: str | None = None
    """The path of a flow file in the repository."""
    config_path: str | None = None
    """AgentOrk's name for `flow`."""
    inputs: dict[str, Any] | None = None
    count: int | None = Field(default=None, ge=1, le=256)
    """Workers at once."""
    review_plan: bool = False
    """Ask for approval before the plan starts."""


class Answer(Strict):
    granted: bool = True
    approval: str | None = None
    """By default, the oldest."""


class Apply(Strict):
    check: bool = True
    """Whether to run the check first, on a merged tree that the run did not test."""


class Words(Strict):
    task: str
    text: str


class Call(Strict):
    arguments: dict[str, Any] = Field(default_factory=dict)


class TeamFile(Strict):
    text: str
    overwrite: bool = False


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


def _run(service: Served, id: str) -> StoredRun:
    return service.find(id)


Found = Annotated[StoredRun, Depends(_run)]
router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the document. The guard checks.
    responses={"4XX": {"model": Failure}},
)


@router.get("/project")
def get_project(service: Served) -> Json:
    """The repository, its teams and flows, and what would keep a run from starting."""
    return Json(teams.project(service))


@router.get("/graph")
def get_graph(service: Served, path: str | None = None) -> Json:
    """The roles and tasks of a team or flow; by default, of the repository's settings."""
    return Json(teams.graph(service, path))


@router.get("/runs")
def list_runs(service: Served, limit: Annotated[int, Query(ge=1)] = 100) -> Json:
    """The reports of this repository's runs, newest first."""
    return Json(service.runs.reports(service.runs.all()[:limit]))


@router.post("/runs")
def start_run(service: Served, start: Start) -> Json:
    """Start a run in a process of its own, and answer with its report so far."""
    options = {"count": start.count, "review_plan": start.review_plan}
    flow = start.flow or start.config_path
    if flow and not (start.team or start.follows or (start.flow and start.config_path)):
        report = service.run(flow, start.inputs, start.task, **options)
        return Json(report | {"run_id": report["run"]} if start.config_path else report)
    if start.task is not None and not (flow or start.inputs):
        return Json(service.deploy(start.task, start.team, start.follows, **options))
    cure = "Give `task`, with any `team` or `follows`; or else `flow`, with any `inputs`."
    raise InputError("The request does not name one thing to run.", cure)


@router.get("/runs/{id}")
def get_run(run: Found) -> Json:
    """The run's report."""
    return Json(run.report())


@router.get("/runs/{id}/stream", response_class=EventSourceResponse)
async def stream_run(run: Found, last_event_id: Annotated[int, Header()] = 0) -> Any:
    """The journal as server-sent events, until no process holds the run."""
    return EventSourceResponse(journal_events(run, last_event_id), sep="\n")


@router.get("/runs/{id}/diff")
def get_diff(service: Served, run: Found, task: str | None = None) -> Json:
    """What applying the run would add, or what one task has changed, merged or not."""
    return Json(service.diff(run, task, _DIFF_CHARS))


@router.post("/runs/{id}/cancel")
def cancel_run(service: Served, run: Found) -> Json:
    """Answers with the report once the work has stopped and is saved."""
    report = service.cancel(run)
    return Json({"message": f"Run {run.id} has stopped: {report['status']}.", **report})


@router.post("/runs/{id}/resume")
def resume_run(service: Served, run: Found) -> Json:
    """Go on with an interrupted run, and answer with its report so far."""
    report = service.resume(run)
    return Json({"message": f"The status of run {run.id} is {report['status']}.", **report})


@router.post("/runs/{id}/apply")
def apply_run(service: Served, run: Found, how: Apply | None = None) -> Json:
    """Merge the run's result into the current branch. It lasts as long as any check does."""
    return Json({"message": service.apply(run, check=(how or Apply()).check)})


@router.post("/runs/{id}/approve")
def approve(service: Served, run: Found, answer: Answer | None = None) -> Json:
    """Answer what the run is waiting for."""
    answer = answer or Answer()
    return Json({"message": service.approve(run, answer.granted, answer.approval)})


@router.post("/runs/{id}/send")
def send(run: Found, words: Words) -> Json:
    """Tell a running worker something."""
    run.send(words.task, words.text)
    return Json({"message": f"Sent. {words.task} gets it at its next model call."})


@router.post("/runs/{id}/widget")
async def make_widget(request: Request, run: Found) -> Json:
    """A token that can read only this run, and the tag that shows it in another page."""
    token = widget_token(request.app.state.token, run.id)
    source = f"{request.base_url}static/widget.js"
    snippet = f'<script src="{source}" data-run="{run.id}" data-token="{token}"></script>'
    return Json({"token": token, "snippet": snippet})


@router.get("/tools")
async def list_tools(service: Served) -> Json:
    """The tools that can be called directly."""
    return Json(await calls.list_tools(await in_thread(service.config)))


@router.post("/tools/{name}")
async def call_tool(request: Request, service: Served, name: str, call: Call | None = None) -> Json:
    """Call a tool as a worker would, in a worktree of HEAD that is then dropped."""
    turns: asyncio.Semaphore = request.app.state.tool_calls
    async with turns:
        config = await in_thread(service.config)
        return Json(asdict(await calls.call_tool(config, name, (call or Call()).arguments)))


@router.get("/catalogue")
def get_catalogue(service: Served) -> Json:
    """The roles, tools and templates to build a team from."""
    return Json(teams.catalogue(service))


@router.get("/team")
def get_team(service: Served) -> Json:
    """agentflow.yaml as it is."""
    return Json(teams.read_team(service))


@router.post("/team/design")
async def design_team(service: Served, description: Annotated[str, Body(embed=True)]) -> Json:
    """Have the model design a team. Nothing is saved."""
    return Json(await teams.design(service, description))


@router.post("/team/preview")
def preview_team(team: Annotated[dict[str, Any], Body(embed=True)]) -> Json:
    """A team as the text of agentflow.yaml."""
    return Json({"text": teams.preview(team)})


@router.put("/team")
def save_team(service: Served, file: TeamFile) -> Json:
    """Save agentflow.yaml, if the text is a valid team that needs no trust."""
    teams.save(service, file.text, overwrite=file.overwrite)
    return Json({"message": "Saved agentflow.yaml."})
