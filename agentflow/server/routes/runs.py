"""The routes for runs. Those that are not `async` run in threads."""

from typing import Annotated, Any

from fastapi import Header, Query, Request
from pydantic import Field
from sse_starlette import EventSourceResponse

from agentflow.core.commands import (
    Correct,
    Deploy,
    Drop,
    LineComment,
    Rebase,
    Resume,
    Retry,
    RunFlow,
    Send,
)
from agentflow.core.errors import InputError
from agentflow.server.auth import widget_token
from agentflow.server.responses import Json
from agentflow.server.routes.common import RunDep, ServiceDep, StrictBody, api_router
from agentflow.server.service import answer, cancel
from agentflow.server.stream import journal_events

_DIFF_CHARS = 2_000_000


class RunSettings(StrictBody):
    """What a request may set, for a run that starts or continues."""

    count: int | None = Field(default=None, ge=1, le=256)
    """Workers at once."""
    model: str | None = None
    max_cost: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """US dollars, for the whole run."""
    max_tokens: int | None = Field(default=None, ge=1)
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """Minutes from now."""
    check: str | None = None
    setup: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(include={*RunSettings.model_fields})


class StartBody(RunSettings):
    task: str | None = None
    """What to do. The supervisor plans it."""
    team: str | None = None
    """The path of a team's file in the repository."""
    follows: str | None = None
    """A run whose branch and conversation to build on."""
    flow: str | None = None
    """The path of a flow file in the repository."""
    config_path: str | None = None
    """Another name for `flow`. With it, the answer also has `run_id`."""
    inputs: dict[str, Any] | None = None
    from_pr: bool = False
    """Take the task from the review of the pull request of `follows`."""
    review_plan: bool | None = None
    """Ask for approval before the plan starts."""
    ask: bool | None = None
    """Have agents' questions wait for an answer."""
    branch: str | None = None
    """The name of the result's branch."""


class RetryBody(RunSettings):
    tasks: list[str] = Field(default_factory=list)
    """By default, all that have failed or were skipped."""
    text: str | None = None
    """A hint, or the correction of a task that has merged."""


class CorrectBody(RunSettings):
    comments: list[LineComment] = Field(min_length=1, max_length=200)


class PullRequestBody(StrictBody):
    draft: bool = False


class DropBody(RunSettings):
    task: str


class RebaseBody(RunSettings):
    onto: str | None = None
    """By default, the checkout's HEAD."""


class OpenBody(StrictBody):
    task: str | None = None


class AnswerBody(StrictBody):
    granted: bool | None = None
    """By default yes, unless there is a `text`."""
    text: str | None = None
    """An answer as text, which approves nothing."""
    approval: str | None = None
    """The question's id. By default, the oldest."""


class ApplyBody(StrictBody):
    check: bool = True
    """Whether to run the check first, on a merged tree that the run did not test."""


class SendBody(StrictBody):
    task: str
    text: str


router = api_router()


@router.get("/runs")
def list_runs(service: ServiceDep, limit: Annotated[int, Query(ge=1)] = 100) -> Json:
    """The reports of this repository's runs, newest first."""
    return Json(service.runs.reports(service.runs.all()[:limit]))


@router.post("/runs")
def start_run(service: ServiceDep, start: StartBody) -> Json:
    """Start a run in a process of its own, and answer with its report so far."""
    # Only a follow-up can turn the review off, since it would inherit one.
    review_plan = start.review_plan if start.follows else start.review_plan or None
    options = start.settings | {"review_plan": review_plan, "ask": start.ask}
    flow = start.flow or start.config_path
    if flow and not (start.team or start.follows or (start.flow and start.config_path)):
        run_flow = RunFlow(flow, start.inputs or {}, start.task, branch=start.branch)
        report = service.start(run_flow, **options)
        return Json(report | {"run_id": report["run"]} if start.config_path else report)
    if start.task is not None and not flow:
        team, follows = start.team or None, start.follows or None
        command = Deploy(
            start.task,
            team,
            (),
            follows,
            start.branch,
            from_pr=start.from_pr,
            inputs=start.inputs or {},
        )
        return Json(service.start(command, **options))
    cure = "Give `task`, with any `team` or `follows`, or else `flow`."
    raise InputError("The request does not name one thing to run.", cure, code="bad_request")


@router.get("/runs/{id}")
def get_run(run: RunDep) -> Json:
    """The run's report."""
    return Json(run.report())


@router.get("/runs/{id}/stream", response_class=EventSourceResponse)
async def stream_run(run: RunDep, last_event_id: Annotated[int, Header()] = 0) -> Any:
    """The journal as server-sent events, until no process holds the run."""
    return EventSourceResponse(journal_events(run, last_event_id), sep="\n")


@router.get("/runs/{id}/diff")
def get_diff(
    service: ServiceDep,
    run: RunDep,
    task: str | None = None,
    path: Annotated[list[str] | None, Query()] = None,
) -> Json:
    """What applying the run would add, or what one task has changed, merged or not."""
    return Json(service.diff(run, task, path or (), _DIFF_CHARS))


@router.post("/runs/{id}/cancel")
def cancel_run(run: RunDep) -> Json:
    """Answers with the report once the work has stopped and is saved."""
    report = cancel(run)
    return Json({"message": f"Run {run.id} has stopped: {report['status']}.", **report})


@router.post("/runs/{id}/resume")
def resume_run(service: ServiceDep, run: RunDep, body: RunSettings | None = None) -> Json:
    """Continue an interrupted run, and answer with its report so far."""
    return Json(service.continue_run(Resume(run.id), **(body or RunSettings()).settings))


@router.post("/runs/{id}/retry")
def retry_run(service: ServiceDep, run: RunDep, body: RetryBody | None = None) -> Json:
    """Try failed and skipped tasks again, or correct a merged one."""
    body = body or RetryBody()
    return Json(service.continue_run(Retry(run.id, tuple(body.tasks), body.text), **body.settings))


@router.post("/runs/{id}/correct")
def correct_run(service: ServiceDep, run: RunDep, body: CorrectBody) -> Json:
    """Give each comment on a line to the worker that wrote that line."""
    return Json(service.continue_run(Correct(run.id, tuple(body.comments)), **body.settings))


@router.post("/runs/{id}/drop")
def drop_task(service: ServiceDep, run: RunDep, body: DropBody) -> Json:
    """Take a task, and those that need it, off the branch."""
    return Json(service.continue_run(Drop(run.id, body.task), **body.settings))


@router.post("/runs/{id}/rebase")
def rebase_run(service: ServiceDep, run: RunDep, body: RebaseBody | None = None) -> Json:
    """Move the result onto another commit."""
    body = body or RebaseBody()
    return Json(service.continue_run(Rebase(run.id, body.onto), **body.settings))


@router.post("/runs/{id}/pr")
def open_pull_request(
    service: ServiceDep, run: RunDep, body: PullRequestBody | None = None
) -> Json:
    """Push the result, and open or update its pull request."""
    return Json(service.pull_request(run, draft=(body or PullRequestBody()).draft))


@router.post("/runs/{id}/open")
def open_run(service: ServiceDep, run: RunDep, body: OpenBody | None = None) -> Json:
    """The path of a worktree with the result. It answers once dependencies are installed."""
    return Json(service.open(run, (body or OpenBody()).task))


@router.post("/runs/{id}/apply")
def apply_run(service: ServiceDep, run: RunDep, body: ApplyBody | None = None) -> Json:
    """Merge the run's result into the current branch. It answers once any check has run."""
    return Json({"message": service.project().apply(run.id, check=(body or ApplyBody()).check)})


@router.post("/runs/{id}/approve")
def approve(run: RunDep, body: AnswerBody | None = None) -> Json:
    """Answer a question of the run with a yes, a no or text."""
    body = body or AnswerBody()
    return Json({"message": answer(run, body.granted, body.approval, body.text)})


@router.post("/runs/{id}/send")
def send(run: RunDep, body: SendBody) -> Json:
    """Tell a running worker something, or with the task `supervisor` add to the request."""
    run.send(body.task, body.text)
    return Json({"message": Send(body.task, body.text).receipt})


@router.post("/runs/{id}/widget")
async def make_widget(request: Request, run: RunDep) -> Json:
    """A token that can read only this run, and the tag that shows it in another page."""
    token = widget_token(request.app.state.token, run.id)
    source = f"{request.base_url}static/widget.js"
    snippet = f'<script src="{source}" data-run="{run.id}" data-token="{token}"></script>'
    return Json({"token": token, "snippet": snippet})
