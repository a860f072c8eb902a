"""The supervisor's conversation, as of its last plan. If lost, it is rebuilt from the journal."""

import json
from contextlib import suppress
from dataclasses import dataclass

from agentflow.core import events as ev
from agentflow.core.messages import Message
from agentflow.core.plan import outline
from agentflow.planner.conversation import Planner
from agentflow.store.codec import to_json, validate
from agentflow.store.journal import Journal
from agentflow.store.lines import replace_text
from agentflow.store.migrations import GRAPH_DATABASE, read_graph_database
from agentflow.store.runs import damage_warning


@dataclass(frozen=True)
class SupervisorCheckpoint:
    messages: list[Message]
    plan: ev.PlanProposed  # The journal may not have it yet.
    answer: str | None = None  # Only formats 1 and 2 have it here.


def save_and_emit(planner: Planner, journal: Journal, plan: ev.PlanProposed) -> None:
    """The file comes first, so that the journal never has a plan that the conversation lacks."""
    text = to_json(SupervisorCheckpoint(planner.messages, plan))
    replace_text(journal.run.supervisor_file, planner.config.secrets.redact_json(text))
    journal.emit(plan)


async def restore(planner: Planner, journal: Journal) -> None:
    """Give the planner its conversation back, and the journal any decision that it lacks."""
    state, path = journal.state, journal.run.supervisor_file
    latest = max([*state.plans_run, state.proposal.number if state.proposal else 0])
    stored = None
    with suppress(OSError, ValueError):
        if not path.exists() and (database := path.with_name(GRAPH_DATABASE)).exists():
            fields = read_graph_database(path := database)
        else:
            fields = json.loads(path.read_bytes())
        stored = validate(SupervisorCheckpoint, fields)
    if latest and not (stored and stored.plan.number >= latest):
        text = damage_warning(path, "The plan is in the journal too.")
        journal.emit(ev.Remark(text=text, level="warning"))
        stored = await _rebuild(planner, journal, latest)
    if not stored:
        return
    planner.messages[:] = stored.messages
    if not state.proposal or state.proposal.number < stored.plan.number:
        journal.emit(stored.plan)
    if stored.answer is not None and all(task.settled for task in state.tasks.values()):
        journal.emit(ev.ReviewFinished(answer=stored.answer))


async def _rebuild(planner: Planner, journal: Journal, number: int) -> SupervisorCheckpoint:
    state = journal.state
    tasks = state.plan | {
        task.id: task for task in (state.proposal.tasks if state.proposal else [])
    }
    await planner.begin(state.check.command if state.check else None)
    messages = [*planner.messages, Message("assistant", outline(tasks.values()))]
    return SupervisorCheckpoint(messages, ev.PlanProposed(number=number, tasks=[]))
