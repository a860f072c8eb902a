"""An attempt's turns: work, own check, review and repair, until there is a result."""

from dataclasses import replace

from agentflow.agents.reply_tags import requested_changes
from agentflow.checks.compare import failures
from agentflow.checks.run import run_check
from agentflow.checks.runner import run_with_events
from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import CheckResult, Outcome, Rejection, Suspects
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.ecosystems.prose import is_prose
from agentflow.executors.local.session import LocalSession
from agentflow.git.lock_files import abandoned_locks
from agentflow.prompts import render
from agentflow.settings.schema import Settings

_LAST_EVIDENCE_CHARS = 2_000
_CONFLICT_CHARS = 8_000


async def run_turns(session: LocalSession, settings: Settings) -> TaskResult:
    state, tracker, task = session.state, session.tracker, session.task
    suspects: Suspects = {}
    while True:
        if state.rejection:
            await _begin_repair(session, state.rejection, settings)
        outcome = await session.run_turn(session.role, state.request)
        if await session.has_urgent_notices():
            await session.begin_turn("\n\n".join(await session.notices()))
            continue
        rejection = await _put_back_lock_files(session)
        await _update_lock_files(session)
        rejection = rejection or await _run_own_check(session, settings, suspects)
        rejection = rejection or _uncommittable(session)
        changed = await in_thread(tracker.changed) if tracker else []
        must_change = task.files and not state.has_merged
        if tracker and must_change and not changed and not tracker.uncommittable:
            saved = listing(tracker.uncommitted.saved.paths)
            what = f"changed only {saved}, which git does not take" if saved else "changed nothing"
            cause = f"It was to change {listing(task.files)}, and {what}."
            raise TaskFailed(cause, code="nothing_changed")
        if settings.review and changed and not rejection:
            rejection = await _review(session, settings.review, outcome)
        if not rejection:
            await session.commit_large_files()
            outcome = replace(outcome, new_tasks=state.new_tasks)
            base = tracker.base if tracker else None
            return TaskResult(outcome, state.commit, changed, state.repairs, suspects, base)
        await session.engine.save(state.reject(rejection))


async def _begin_repair(session: LocalSession, rejection: Rejection, settings: Settings) -> None:
    reason, evidence, code = rejection.reason, rejection.evidence, rejection.code
    if session.state.repairs > settings.max_repairs:
        cause = f"Not accepted after {settings.max_repairs} repairs: {reason}."
        raise TaskFailed(f"{cause}\n{clip(evidence, _LAST_EVIDENCE_CHARS)}", code=code)
    locks = []
    if session.tracker and settings.setup is not False and code != "lock_conflict":
        locks = await in_thread(session.tracker.generated_locks)
    conflicts = await session.merge_run_branch(
        locks, lambda path: rejection.keeps_additions or is_prose(path)
    )
    if conflicts and session.tracker:
        hunks = clip(await in_thread(session.tracker.marked_lines, conflicts), _CONFLICT_CHARS)
        evidence += "\n\n" + render("repair_conflict", files=listing(conflicts, 50), hunks=hunks)
    if locks and code == "conflict":
        evidence += "\n\n" + render("git.locks_remade", files=listing(locks))
    evidence = evidence.strip()
    session.emit(ev.TaskSentBack(task=session.task.id, reason=reason, evidence=evidence, code=code))
    prompt = code if code in ("retry", "correction") else "repair"
    await session.begin_turn(render(prompt, reason=reason, evidence=evidence))


async def _put_back_lock_files(session: LocalSession) -> Rejection | None:
    """Workers often delete a lock file that is in their way. A second deletion is accepted."""
    if not (tracker := session.tracker) or "lock_deleted" in session.state.rejected_for:
        return None
    changed = await in_thread(tracker.changed)
    if not (locks := abandoned_locks(tracker.worktree.path, changed, session.task.files)):
        return None
    await in_thread(tracker.put_back, locks)
    evidence = render("git.locks_put_back")
    return Rejection(f"it deletes {listing(locks)}", evidence, code="lock_deleted")


async def _update_lock_files(session: LocalSession) -> None:
    """Run the setup to update lock files, in case the worker ran no command that started it."""
    if not (tracker := session.tracker):
        return
    if await in_thread(tracker.has_changed_locked_manifest):
        await session.install()
        await session.commit()


async def _run_own_check(
    session: LocalSession, settings: Settings, suspects: Suspects
) -> Rejection | None:
    """A failed check is run again. Tests that pass only then go to the gate in `suspects`."""
    command, tracker = session.task.check, session.tracker
    if not command:
        return None
    await session.install()
    await session.commit()
    # What a check writes is undone, but files that could not be committed must stay.
    if tracker and tracker.uncommittable:
        return None

    async def run() -> CheckResult:
        result = await run_check(session.shell, command, timeout=settings.check_timeout)
        if tracker:
            await in_thread(tracker.discard_uncommitted)
        return result

    start = ev.CheckStarted(task=session.task.id, kind="task", command=command)
    first = await run_with_events(run, session.emit, start)
    if first.passed:
        return None
    if await session.has_new_setup():
        return await _run_own_check(session, settings, suspects)
    if first.timed_out or not (await run_with_events(run, session.emit, replace(start))).passed:
        reason = f"its own check fails (`{command}`)"
        return Rejection(reason, first.output, code="own_check_failed")
    suspects[command] = [*suspects.get(command, ()), *failures(first)]
    return None


def _uncommittable(session: LocalSession) -> Rejection | None:
    if not (session.tracker and session.tracker.uncommittable):
        return None
    reasons = "\n".join(f"- {path}: {why}" for path, why in session.tracker.uncommittable.items())
    return Rejection("some of its files cannot be committed", reasons, code="uncommittable")


async def _review(session: LocalSession, role: str, outcome: Outcome) -> Rejection | None:
    wanted = requested_changes(await session.review(role, outcome))
    return None if wanted is None else Rejection(f"{role} sent it back", wanted, code="not_passed")
