"""The routes that only the page reads. Their form may change."""

from typing import Annotated, Any

from fastapi import Header, Query
from sse_starlette import EventSourceResponse

from agentflow.server import review
from agentflow.server.inbox import inbox
from agentflow.server.page_state import StateTracker, follow_up_fields
from agentflow.server.responses import Json
from agentflow.server.routes.common import RunDep, ServiceDep, api_router
from agentflow.server.stream import state_updates

router = api_router()


@router.get("/inbox")
def get_inbox(service: ServiceDep, limit: Annotated[int, Query(ge=1)] = 50) -> Json:
    """A line for each run, with those that wait for the user first."""
    return Json(inbox(service.runs, limit))


@router.get("/runs/{id}/state", response_class=EventSourceResponse)
def stream_state(
    service: ServiceDep, run: RunDep, last_event_id: Annotated[int, Header()] = 0
) -> Any:
    """What the page shows of a run, as server-sent events."""
    tracker = StateTracker(run, service)
    return EventSourceResponse(state_updates(run, tracker, last_event_id), sep="\n")


@router.get("/runs/{id}/version")
def get_version(service: ServiceDep, run: RunDep) -> Json:
    """It changes when the state or the diff may have, and is cheap to poll."""
    return Json({"version": service.version(run)})


@router.get("/runs/{id}/follow-up")
def get_follow_up(service: ServiceDep, run: RunDep) -> Json:
    """The settings that a follow-up of the run would get."""
    return Json(follow_up_fields(service, run))


@router.get("/runs/{id}/files")
def get_files(service: ServiceDep, run: RunDep, task: str | None = None) -> Json:
    """Every file of the run's or the task's diff, with its counts."""
    return Json(review.changed_files(service.diff_to_review(run, task)))


@router.get("/runs/{id}/lines")
def get_lines(
    service: ServiceDep,
    run: RunDep,
    file: str,
    task: str | None = None,
    start: Annotated[int, Query(ge=0)] = 0,
) -> Json:
    """A page of one file's patch. `file` is an `id` from /files."""
    return Json(review.file_page(service.diff_to_review(run, task), file, start))
