"""An attempt's turns: work, own check, review, and repair, until there is something to deliver."""

from dataclasses import replace

from agentflow.agents.reply_tags import requested_changes
from agentflow.checks.compare import failures
from agentflow.checks.run import run_check
from agentflow.checks.runner import run_with_events
from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.executor import Rejection, Suspects, TaskResult
from agentflow.core.outcomes import CheckResult, Outcome
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.executors.local.session import LocalSession
from agentflow.prompts import render
from agentflow.settings.schema import Settings

_LAST_EVIDENCE_CHARS = 2_000
_CONFLICT_CHARS = 8_000


async def run_attempt(desk: LocalSession, settings: Settings) -> TaskResult:
    progress, files = desk.progress, desk.place.files
    suspects: Suspects = {}
    while True:
        if progress.fault:
            await _begin_repair(desk, progress.fault, settings.max_repairs)
        outcome = await desk.ask(desk.order.role, progress.request)
        if await desk.user_spoke():
            await desk.begin_turn("\n\n".join(await desk.notices()))
            continue
        fault = await _own_check(desk, settings, suspects) or _left_out(desk)
        changed = await in_thread(files.changed) if files else []
        if files and desk.task.files and not changed and not files.uncommittable:
            saved = listing(files.uncommitted.saved.paths)
            what = f"changed only {saved}, which git does not take" if saved else "changed nothing"
            raise TaskFailed(f"It was to change {listing(desk.task.files)}, and {what}.")
        if settings.review and changed and not fault:
            fault = await _review(desk, settings.review, outcome)
        if not fault:
            outcome = replace(outcome, new_tasks=progress.new_tasks)
            return TaskResult(outcome, progress.commit, changed, progress.repairs, suspects)
        await desk.link.save(progress.add_fault(fault))


async def _begin_repair(desk: LocalSession, fault: Rejection, max_repairs: int) -> None:
    if desk.progress.repairs > max_repairs:
        cause = f"Not accepted after {max_repairs} repairs: {fault.reason}."
        raise TaskFailed(f"{cause}\n{clip(fault.evidence, _LAST_EVIDENCE_CHARS)}")
    evidence = fault.evidence
    if (conflicts := await desk.take_in_tip()) and (files := desk.place.files):
        hunks = clip(await in_thread(files.marked_lines, conflicts), _CONFLICT_CHARS)
        evidence += "\n\n" + render("repair_conflict", files=listing(conflicts, 50), hunks=hunks)
    desk.emit(ev.TaskSentBack(task=desk.task.id, reason=fault.reason, evidence=evidence.strip()))
    await desk.begin_turn(render("repair", reason=fault.reason, evidence=evidence.strip()))


async def _own_check(
    desk: LocalSession, settings: Settings, suspects: Suspects
) -> Rejection | None:
    """A failure gets a second run. What passes only then is left to the gate, in `suspects`."""
    command, files = desk.task.check, desk.place.files
    if not command:
        return None
    await desk.install()
    await desk.snapshot()
    # What a check writes is undone, but files that could not be committed must stay.
    if files and files.uncommittable:
        return None

    async def run() -> CheckResult:
        result = await run_check(desk.shell, command, timeout=settings.check_timeout)
        if files:
            await in_thread(files.discard_uncommitted)
        return result

    start = ev.CheckStarted(task=desk.task.id, kind="task", command=command)
    first = await run_with_events(run, desk.emit, start)
    if first.passed:
        return None
    if first.timed_out or not (await run_with_events(run, desk.emit, replace(start))).passed:
        return Rejection(f"its own check fails (`{command}`)", first.output)
    suspects[command] = [*suspects.get(command, ()), *failures(first)]
    return None


def _left_out(desk: LocalSession) -> Rejection | None:
    uncommittable = desk.place.files.uncommittable if desk.place.files else {}
    reasons = "\n".join(f"- {path}: {why}" for path, why in uncommittable.items())
    return Rejection("some of its files cannot be committed", reasons) if uncommittable else None


async def _review(desk: LocalSession, role: str, outcome: Outcome) -> Rejection | None:
    wanted = requested_changes(await desk.review(role, outcome))
    return None if wanted is None else Rejection(f"{role} sent it back", wanted)
