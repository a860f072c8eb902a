"""Takes a run, new or resumed, to its end, and records that end whatever it is."""

from dataclasses import replace
from functools import partial
from importlib import import_module

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError, LimitReached, RunHalted, TaskFailed
from agentflow.core.plan import describe_plan
from agentflow.core.task_groups import in_background
from agentflow.core.text import headline, listing
from agentflow.core.threads import in_thread
from agentflow.engine import summaries
from agentflow.engine.branch_recovery import lost_tasks
from agentflow.engine.context import RunContext
from agentflow.engine.control import handle_commands
from agentflow.engine.finish_branch import finish_branch
from agentflow.engine.gate import BY_SUPERVISOR
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier
from agentflow.engine.questions import said_to_supervisor
from agentflow.engine.replay import Replayer
from agentflow.engine.scheduler import Scheduler
from agentflow.engine.task_runner import TaskRunner
from agentflow.engine.verdict import Verdict, reach_verdict
from agentflow.engine.watchdog import Watchdog
from agentflow.planner.conversation import Planner


async def execute(context: RunContext) -> None:
    """A cancellation or a bug is recorded as the run's end too, and then raised."""
    end = ev.RunFinished(status="interrupted", reason="It was cancelled.", code="stopped")
    try:
        async with in_background(handle_commands(context)), context.limits.runs:
            watchdog = Watchdog(context.journal, context.settings.timeout, slots=context.slots)
            async with in_background(watchdog.run()):
                end = await _run_to_verdict(context)
    except RunHalted as halt:
        end.reason, end.code = str(halt), halt.code
        end.limit = halt.limit if isinstance(halt, LimitReached) else None
    except OSError as error:
        end.reason, end.code = f"{error}. Fix that, then resume.", "file_error"
    except AgentflowError as error:
        end.reason, end.code = str(error), error.code
        raise
    except Exception as error:
        end.reason, end.code = f"agentflow crashed: {error!r}", "crashed"
        raise
    finally:
        await context.close()
        try:
            context.emit(end)
        except OSError:  # With the disk full, whoever waits for the run is still told.
            context.state.apply(end)


async def _run_to_verdict(context: RunContext) -> ev.RunFinished:
    repo, base = context.repo, context.state.start.base
    if repo and base and base != repo.head():
        repo.exempt_committed_secrets(base)
    notifier = Notifier(context)
    queue = await MergeQueue.open(context, repo, notifier) if repo else None
    scheduler = Scheduler(context, TaskRunner(context, queue, notifier), queue)
    try:
        async with in_background(queue.gate.baseline(queue.tip) if queue else None):
            if not queue or await _restore_branch(context, scheduler, queue):
                await _run_plans(context, scheduler, queue)
            verdict = await reach_verdict(context, queue)
            while _has_unread_additions(context):  # The last checks may have taken minutes.
                await _run_plans(context, scheduler, queue)
                verdict = await reach_verdict(context, queue)
            review = None if context.state.rewrite else context.state.review
            answer = review or summaries.plain_answer(context.state)
            end = _record_verdict(context, verdict)
    except TaskFailed as failure:
        end = ev.RunFinished(status="failed", reason=str(failure), code=failure.code)
        answer = str(failure.output or "")
        if failure.code == "setup_failed":
            context.questions.withdraw()
            scheduler.skip_rest("Cancelled, because the tests cannot run.", failure.code)
    if queue and queue.gate.ready.is_set():
        await finish_branch(context, queue)
    for text in context.state.unread_additions:
        context.warn(f"No supervisor has read this: {headline(text)}")
    if context.state.usage.cost is not None and (unpriced := context.state.unpriced_models):
        context.warn(f"The cost leaves out {listing(unpriced)}, for which no price is known.")
    if refused := [_describe_refusal(*refusal) for refusal in context.state.refusals]:
        answer = "\n".join([answer, "\nNot approved, and so not done:", *refused])
    return replace(end, answer=answer.strip(), tip=queue.tip if queue else None)


def _describe_refusal(question: ev.ApprovalAsked, answer: ev.ApprovalAnswered) -> str:
    subject = headline(" ".join(question.subject.split()), 200)
    return f"- {subject} ({answer.reason or 'You declined.'})"


async def _restore_branch(context: RunContext, scheduler: Scheduler, queue: MergeQueue) -> bool:
    """Give the branch all the work that has merged before. Return whether that succeeded."""
    if rewrite := context.state.rewrite:
        return await Replayer(context, queue, scheduler, rewrite).run()
    if lost := await lost_tasks(context, queue.repo, queue.tip):
        context.add_tasks(lost, f"redo:{len(context.state.origins)}")
        await scheduler.run()
    return True


async def _run_plans(context: RunContext, scheduler: Scheduler, queue: MergeQueue | None) -> None:
    if context.state.review is not None:  # The user has reopened the run, and no plan is due.
        await scheduler.run()
    elif queue and context.supervisor_model:
        await _run_supervisor(context, scheduler, queue)
    else:
        await _run_flow(context, scheduler)


def _has_unread_additions(context: RunContext) -> bool:
    state = context.state
    return bool(state.unread_additions and context.supervisor_model) and not state.rewrite


async def _run_flow(context: RunContext, scheduler: Scheduler) -> None:
    """A person wrote the plan, so no model plans or reviews."""
    tasks, notes = list(context.spec.tasks), context.spec.notes
    if words := await _ask_about_plan(context, describe_plan(tasks, None, notes), ev.FLOW_ORIGIN):
        cause = f"A flow has no supervisor to revise it. The user says: {words}"
        raise TaskFailed(cause, "Edit its file, and run it again.", code="declined")
    context.add_tasks(tasks, ev.FLOW_ORIGIN, notes=notes)
    await scheduler.run()


async def _run_supervisor(context: RunContext, scheduler: Scheduler, queue: MergeQueue) -> None:
    state, gate, model = context.state, queue.gate, context.supervisor_model
    assert model

    async def run_plan(plan: ev.PlanProposed) -> str | None:
        answer = state.answers.get(plan.origin)
        if answer and answer.declined and answer.seq < state.reopened:
            # The run already ended on that refusal, and has been reopened since.
            await scheduler.run()
            return None
        check = gate.chosen.command if gate.chosen else plan.check
        described = describe_plan(plan.tasks, check, plan.notes)
        if words := await _ask_about_plan(context, described, plan.origin):
            return words
        if plan.check:
            gate.choose(plan.check, BY_SUPERVISOR)
        # What was skipped gets another chance, since what it needs may be among the retries.
        tasks = {name: one.task for name, one in state.tasks.items() if one.status == "skipped"}
        tasks |= {task.id: task for task in plan.tasks}
        notes = "\n\n".join(filter(None, [state.notes, plan.notes]))
        context.add_tasks(list(tasks.values()), plan.origin, notes=notes)
        await scheduler.run()
        return None

    async def describe_outcomes(room: int) -> str:
        verdict = await reach_verdict(context, queue)
        changes = await in_thread(queue.repo.diff, gate.base, queue.tip, stat=True)
        diff = await in_thread(queue.repo.diff, gate.base, queue.tip)
        return summaries.outcomes(state, verdict, changes, queue.repo.secrets.redact(diff), room)

    # LangGraph takes a second to import, in which the baseline check can run.
    await in_thread(import_module, "agentflow.planner.graph")
    from agentflow.planner.graph import Supervisor

    planner = Planner(
        config=context.config,
        spec=context.spec,
        repo=queue.repo,
        run=state.start.run,
        tip=lambda: queue.tip,
        check=gate.chosen.command if gate.chosen else None,
        baseline=gate.await_baseline,
        memories=context.memories,
        middleware=context.middleware,
        emit=context.emit,
        ask=partial(context.questions.ask_in_words, None),
        user_said=said_to_supervisor(state),
        additions=lambda: state.additions,
        additions_read=state.additions_read,
    )
    await planner.connect(model, context.models)
    await Supervisor(planner, context.journal, run_plan, describe_outcomes).run()


async def _ask_about_plan(context: RunContext, plan: str, origin: str) -> str:
    """The user's words, if they answer in words. Raise TaskFailed if they say no."""
    await context.setup_settled.wait()
    if not context.settings.review_plan or origin in context.state.origins:
        return ""
    answer = await context.questions.ask_about_plan(f"Run this plan:\n{plan}", origin)
    if not (answer.granted or answer.text):
        raise TaskFailed("The plan was not approved.", code="declined")
    return answer.text


def _record_verdict(context: RunContext, verdict: Verdict) -> ev.RunFinished:
    context.questions.withdraw()
    for kind, tests in verdict.tests.items():
        if not set(tests) <= set(context.state.flagged_tests.get(kind, ())):
            context.emit(ev.TestsFlagged(kind=kind, tests=tests))
    if verdict.changed_tests != list(context.state.changed_tests.values()):
        context.emit(ev.TestsChanged(tests=verdict.changed_tests))
    return ev.RunFinished(
        status="failed" if verdict.problems else "succeeded",
        verified=verdict.verified,
        reason=" ".join(verdict.problems),
        code=verdict.code,
        checks=verdict.check_reports,
        caveats=verdict.caveats,
    )
