"""The supervisor's graph: plan, work, review, and round again until there is an answer."""

import json
import sqlite3
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.messages import Message
from agentflow.core.plan import SETTLED
from agentflow.core.threads import in_thread
from agentflow.engine import summaries
from agentflow.engine.context import RunContext
from agentflow.engine.gate import BY_SUPERVISOR
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.scheduler import Schedule
from agentflow.engine.verdict import reach_verdict
from agentflow.planner.conversation import Plan, Planner
from agentflow.store.codec import FORMAT, decode_message, decode_task, require_format, to_json
from agentflow.store.runs import damage_warning

MAX_PLANS = 4  # The first, and three from reviews.


class State(TypedDict, total=False):
    """What the model has decided. How the tasks stand is in the journal and in git."""

    format: int
    messages: list[dict[str, Any]]
    plans: int
    plan: dict[str, Any]
    answer: str | None


@dataclass(frozen=True)
class Supervisor:
    """A node can run again after a crash, so each finds out what it has done already."""

    context: RunContext
    planner: Planner
    schedule: Schedule
    queue: MergeQueue

    async def run(self) -> str:
        """Return the answer. Raise TaskFailed if there is no plan to work on."""
        graph = StateGraph(State)
        graph.add_node("plan", self._plan).add_node("work", self._work)
        graph.add_node("review", self._review)
        graph.add_conditional_edges(START, _first_node, ["plan", "work"])
        graph.add_edge("plan", "work").add_edge("work", "review")
        graph.add_conditional_edges("review", _after_review, ["work", END])
        run = self.context.journal.run
        thread: RunnableConfig = {"configurable": {"thread_id": run.id}}
        try:
            stored = await _read_state(run.graph_file, thread)
            if stored is None or stored.get("plans", 0) < self._plans_in_journal():
                self.context.warn(damage_warning(run.graph_file, "The plan is in the journal too."))
                _set_aside(run.graph_file)
                stored = {}
            start = await self._starting_state(stored)
            async with AsyncSqliteSaver.from_conn_string(str(run.graph_file)) as saver:
                compiled = graph.compile(checkpointer=saver)
                end = await compiled.ainvoke(start, thread, durability="sync")
        except sqlite3.DatabaseError as error:
            raise RunHalted(f"The supervisor's checkpoint cannot be stored: {error}.") from error
        return str(end["answer"])

    async def _starting_state(self, stored: State) -> State | None:
        """None goes on from the checkpoint, which is right unless it or the journal lost steps."""
        state, plans = self.context.state, self._plans_in_journal()
        if plans and not stored:
            check = state.check.command if state.check else None
            await self.planner.begin(self.context.request, check, "")
            self.planner.messages.append(
                Message("assistant", summaries.outline(state.plan.values()))
            )
            return {"format": FORMAT, **self._decided({"plans": plans - 1}, Plan([]))}
        if "plan" not in stored:
            return State(format=FORMAT, plans=0)
        unsettled = any(task.status not in SETTLED for task in state.tasks.values())
        return State(format=FORMAT, answer=None) if unsettled or plans < stored["plans"] else None

    def _plans_in_journal(self) -> int:
        origins = self.context.state.origins
        return max((n for n in range(1, MAX_PLANS + 1) if f"plan-{n}" in origins), default=0)

    async def _plan(self, state: State) -> State:
        context, gate = self.context, self.queue.gate
        check = gate.chosen.command if gate.chosen else None
        baseline = gate.await_baseline if check else None
        memories = await context.memories.recall(context.request.goal)
        plan = await self.planner.plan(context.request, check, memories, baseline)
        return self._decided(state, plan)

    async def _work(self, state: State) -> State:
        context, origin = self.context, f"plan-{state['plans']}"
        tasks = [decode_task(task) for task in state["plan"]["tasks"]]
        known = {*context.state.tasks, *(task.id for task in tasks)}
        # A damaged journal may have lost an earlier plan, whose tasks have all ended.
        tasks = [replace(t, needs=tuple(filter(known.__contains__, t.needs))) for t in tasks]
        if context.settings.review_plan:
            await context.approvals.require_plan(summaries.outline(tasks), origin)
        if check := state["plan"]["check"]:
            self.queue.gate.choose(check, BY_SUPERVISOR)
        # What was skipped gets another chance, since what it needs may be among the retries.
        skipped = {n: one.task for n, one in context.state.tasks.items() if one.status == "skipped"}
        tasks = list({**skipped, **{task.id: task for task in tasks}}.values())
        notes = "\n\n".join(filter(None, [context.state.notes, state["plan"]["notes"]]))
        self.schedule.add(tasks, origin, notes=notes)
        await self.schedule.run()
        return {}

    async def _review(self, state: State) -> State:
        context, queue = self.context, self.queue
        verdict = await reach_verdict(context, queue)
        changes = await in_thread(self.planner.repo.diff, queue.gate.base, queue.tip, stat=True)
        room = self.planner.window.share(0.3, 200_000)
        outcomes = summaries.outcomes(context.state, verdict, changes, room)
        self.planner.messages[:] = map(decode_message, state["messages"])
        try:
            may_plan = state["plans"] < MAX_PLANS
            decision = await self.planner.review(outcomes, context.state.tasks, may_plan=may_plan)
        except TaskFailed as failure:
            context.warn(f"The supervisor wrote no review. {failure}")
            decision = summaries.plain_answer(context.state)
        return {"answer": decision} if isinstance(decision, str) else self._decided(state, decision)

    def _decided(self, state: State, plan: Plan) -> State:
        decided = {"plan": plan, "messages": self.planner.messages, "plans": state["plans"] + 1}
        update: State = json.loads(self.context.config.secrets.redact_json(to_json(decided)))
        return update


async def _read_state(path: Path, thread: RunnableConfig) -> State | None:
    """What the last checkpoint holds, or None if the file is damaged."""
    try:
        async with AsyncSqliteSaver.from_conn_string(str(path)) as saver:
            async with saver.conn.execute("PRAGMA quick_check") as problems:
                if tuple(await problems.fetchone() or ()) != ("ok",):
                    return None
            checkpoint = await saver.aget(thread)
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return None
        raise
    except (ValueError, TypeError, NotImplementedError):  # A row that cannot be decoded.
        return None
    values = checkpoint["channel_values"] if checkpoint else {}
    require_format(values.get("format", FORMAT))
    return cast(State, values)


def _set_aside(database: Path) -> None:
    for file in database.parent.glob(f"{database.name}*"):
        file.replace(file.with_name(f"damaged-{file.name}"))


def _first_node(state: State) -> str:
    return "work" if "plan" in state else "plan"


def _after_review(state: State) -> str:
    return "work" if state.get("answer") is None else END
