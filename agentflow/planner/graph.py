"""The supervisor's graph: plan, work, review, and round again until there is an answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.text import listing
from agentflow.planner.checkpoint import restore, save_and_emit
from agentflow.planner.conversation import Plan, Planner
from agentflow.store.journal import Journal

MAX_PLANS = 4  # The first, and three from reviews. Those that the user sent back do not count.


class GraphState(TypedDict, total=False):
    plan: ev.PlanProposed | None
    feedback: str | None  # What the user said of the plan, instead of approving it.
    answer: str | None


@dataclass(frozen=True)
class Supervisor:
    """Each decision is an event, so a resumed graph takes its state from the journal."""

    planner: Planner
    journal: Journal
    # Both are in `engine/run.py`. `run_plan` has the scheduler run a plan's tasks to their end,
    # unless the user answers the plan in words. Then it returns those.
    run_plan: Callable[[ev.PlanProposed], Awaitable[str | None]]
    describe_outcomes: Callable[[int], Awaitable[str]]  # In about this many characters.

    async def run(self) -> None:
        """Work until the journal has the answer. Raise TaskFailed if no plan is made."""
        graph = StateGraph(GraphState)
        graph.add_node("plan", self._plan).add_node("work", self._work)
        graph.add_node("review", self._review)
        graph.add_conditional_edges(START, lambda state: "work" if state["plan"] else "plan")
        graph.add_conditional_edges("work", lambda state: "plan" if state["feedback"] else "review")
        for node in ("plan", "review"):
            graph.add_conditional_edges(node, lambda s: "work" if s["answer"] is None else END)
        await restore(self.planner, self.journal)
        await graph.compile().ainvoke(GraphState(plan=self.journal.state.proposal))

    async def _plan(self, state: GraphState) -> GraphState:
        run, feedback = self.journal.state, state.get("feedback")
        if not feedback:
            return self._record(await self.planner.plan())
        if not run.tasks:
            return self._record(await self.planner.revise(feedback, {}))
        decided = await self._decide(lambda: self.planner.revise(feedback, run.tasks))
        if decided["answer"] is not None and (plan := state["plan"]):
            names = listing([task.id for task in plan.tasks])
            self._warn(f"Not done: {names}. You sent that plan back, and no other was made.")
        return decided

    async def _work(self, state: GraphState) -> GraphState:
        assert state["plan"]
        return {"feedback": await self.run_plan(state["plan"])}

    async def _review(self, state: GraphState) -> GraphState:
        run = self.journal.state
        if state["plan"] and state["plan"].unplanned and not run.additions:
            return self._record("")

        async def review() -> Plan | str:
            outcomes = await self.describe_outcomes(self.planner.window.share(0.3, 200_000))
            may_plan = len(run.plans_run) < MAX_PLANS + len(run.additions)
            return await self.planner.review(outcomes, run.tasks, may_plan=may_plan)

        return await self._decide(review)

    async def _decide(self, ask_model: Callable[[], Awaitable[Plan | str]]) -> GraphState:
        """Ask the model, after tasks have run. If it fails, their work still gets its verdict."""
        if (answer := self.journal.state.review) is not None:  # It came before an interruption.
            return {"answer": answer}
        try:
            return self._record(await ask_model())
        except TaskFailed as failure:
            self._warn(f"The supervisor wrote no review. {failure}")
            return self._record("")

    def _warn(self, text: str) -> None:
        self.journal.emit(ev.Remark(text=text, level="warning"))

    def _record(self, decision: Plan | str) -> GraphState:
        run, read = self.journal.state, self.planner.additions_read
        if isinstance(decision, str):
            self.journal.emit(ev.ReviewFinished(answer=decision, additions_read=read))
            return {"answer": decision}
        number = run.proposal.number + 1 if run.proposal else 1
        plan = ev.PlanProposed(number=number, additions_read=read, **vars(decision))
        save_and_emit(self.planner, self.journal, plan)
        return {"plan": run.proposal, "answer": None}
