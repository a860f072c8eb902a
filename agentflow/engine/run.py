"""Takes a run, new or resumed, to its end, and records that end whatever it is."""

from collections.abc import Awaitable, Callable
from importlib import import_module

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError, LimitReached, RunHalted, TaskFailed
from agentflow.core.task_groups import in_background
from agentflow.core.text import headline
from agentflow.core.threads import in_thread
from agentflow.engine import summaries
from agentflow.engine.branch import open_branch, redo_lost_tasks
from agentflow.engine.context import RunContext
from agentflow.engine.gate import Gate
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier
from agentflow.engine.scheduler import Schedule
from agentflow.engine.verdict import reach_verdict
from agentflow.engine.watchdog import Watch
from agentflow.planner.conversation import Planner

# Given the run's tip, which moves.
MakePlanner = Callable[[Callable[[], str]], Awaitable[Planner]]


async def conduct(
    context: RunContext, make_planner: MakePlanner, close: Callable[[], Awaitable[None]]
) -> None:
    """`close` ends all that the run started. A cancellation or a bug is recorded, then raised."""
    ending = ev.RunFinished(status="interrupted", reason="It was cancelled.")
    try:
        async with in_background(Watch(context).keep()):
            ending = await _carry_out(context, make_planner)
    except RunHalted as halt:
        ending.reason = str(halt)
        ending.limit = halt.limit if isinstance(halt, LimitReached) else None
    except OSError as error:
        ending.reason = f"{error}. Mend that, then resume."
    except Exception as error:
        expected = isinstance(error, AgentflowError)
        ending.reason = str(error) if expected else f"agentflow crashed: {error!r}"
        raise
    finally:
        await close()
        try:
            context.emit(ending)
        except OSError:  # With the disk full, whoever waits for the run is still told.
            context.state.apply(ending)


async def _carry_out(context: RunContext, make_planner: MakePlanner) -> ev.RunFinished:
    noticeboard = Notifier(context)
    queue = await _open_queue(context, noticeboard)
    schedule = Schedule(context, noticeboard, queue)
    async with in_background(*[queue.gate.baseline(queue.tip)] if queue else []):
        try:
            if queue and await redo_lost_tasks(context, queue, schedule):
                await schedule.run()
            if context.request.tasks:
                answer = await _follow_flow(context, schedule)
            else:
                # LangGraph takes a second, in which the baseline can run.
                await in_thread(import_module, "agentflow.planner.graph")
                from agentflow.planner.graph import Supervisor

                assert queue
                planner = await make_planner(lambda: queue.tip)
                answer = await Supervisor(context, planner, schedule, queue).run()
        except TaskFailed as failure:
            answer = _with_declined(context, str(failure.output or ""))
            tip = queue.tip if queue else None
            return ev.RunFinished(status="failed", reason=str(failure), answer=answer, tip=tip)
        verdict = await reach_verdict(context, queue)
    context.approvals.withdraw_all()
    for kind, tests in verdict.tests.items():
        if not set(tests) <= set(context.state.flagged_tests.get(kind, ())):
            context.emit(ev.TestsFlagged(kind=kind, tests=tests))
    if verdict.changed_tests != list(context.state.changed_tests.values()):
        context.emit(ev.TestsChanged(tests=verdict.changed_tests))
    return ev.RunFinished(
        status="failed" if verdict.problems else "succeeded",
        verified=verdict.verified,
        answer=_with_declined(context, answer),
        reason=" ".join(verdict.problems),
        checks=verdict.check_reports,
        caveats=verdict.caveats,
        tip=queue.tip if queue else None,
    )


async def _open_queue(context: RunContext, noticeboard: Notifier) -> MergeQueue | None:
    repo, start = context.repo, context.state.start
    if not (repo and start.branch and start.base):
        return None
    tip = await open_branch(context, start.branch, start.base)
    gate = Gate(context, repo, start.base)
    await gate.open()
    pushed = bool(context.settings.remote)
    return MergeQueue(repo, start.run, start.branch, tip, gate, noticeboard, terse=pushed)


async def _follow_flow(context: RunContext, schedule: Schedule) -> str:
    """A person wrote the plan, so no model plans or reviews."""
    tasks = list(context.request.tasks)
    if context.settings.review_plan:
        await context.approvals.require_plan(summaries.outline(tasks), "flow")
    schedule.add(tasks, "flow")
    await schedule.run()
    return summaries.plain_answer(context.state)


def _with_declined(context: RunContext, answer: str) -> str:
    declined = [f"- {headline(subject, 200)}" for subject in context.state.declined]
    return "\n".join([answer, "\nDeclined, and so not done:" * bool(declined), *declined]).strip()
