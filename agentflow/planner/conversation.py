"""The supervisor's conversation with its model: one turn to plan, and one for each review."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agentflow.agents.context_window import OPENING, ContextWindow
from agentflow.agents.external import ExternalAgent, require_external
from agentflow.agents.prompting import describe_folder, guardrails
from agentflow.agents.registry import planning_role
from agentflow.agents.reply_tags import extract_tag, parse_json
from agentflow.agents.tool_loop import ToolLoop
from agentflow.core.errors import PlanError, TaskFailed, ToolError
from agentflow.core.events import Emit, Event, Remark, ToolFinished
from agentflow.core.messages import Message, ToolResult
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import Task, outline
from agentflow.core.protocols import Middleware, Model, Tool
from agentflow.core.state import TaskState
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.git.repomap import repository_map
from agentflow.git.repository import Repository
from agentflow.memory.store import Memories
from agentflow.models.registry import ModelRegistry
from agentflow.planner.edited_plan import parse_edited_plan
from agentflow.planner.external import ExternalPlanner, closing_external
from agentflow.planner.plan_parser import (
    parse_check,
    parse_plan,
    refuse_secret_checks,
    submit_plan_spec,
)
from agentflow.prompts import render, render_sections
from agentflow.settings.config import Config
from agentflow.settings.schema import Role
from agentflow.store.spec import RunSpec
from agentflow.tools.agents_md import project_instructions
from agentflow.tools.ask import AskQuestion, ask_tool
from agentflow.tools.commit_reader import commit_tools
from agentflow.tools.toolbox import Toolbox

HURRY_AT_CALL = 20
MAX_CALLS = 30
MAX_REFUSED_PLANS = 2
MAP_TOKENS = 4_000
LEAST_MAP_TOKENS = 600
BASELINE_WAIT_SECONDS = 30
_CANNOT_PLAN = ("no_plan", "unusable_replies", "repeated_calls")


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    check: str | None = None
    notes: str = ""
    unplanned: bool = False  # As in PlanProposed.


@dataclass
class _Decision:
    """What the supervisor may decide in one turn, and what it has decided so far."""

    earlier: Mapping[str, TaskState]
    may_plan: bool = True
    plan: Plan | None = None
    most_refusals: float = math.inf
    refusals: int = 0


def supervisor_model(config: Config, models: ModelRegistry) -> Model | ExternalAgent:
    if role := planning_role(config.settings):
        return require_external(role, config)
    return models.get(config.settings.supervisor.model)


@dataclass(kw_only=True)
class Planner:
    config: Config
    spec: RunSpec
    repo: Repository
    run: str
    tip: Callable[[], str]
    check: str | None
    # It takes the seconds to wait, and gives the check's result on the base if there is one.
    baseline: Callable[[float], Awaitable[CheckResult | None]] | None = None
    memories: Memories
    middleware: Sequence[Middleware]
    emit: Emit
    ask: AskQuestion
    user_said: str = ""  # What the user told an earlier conversation, which a kill has ended.
    additions: Callable[[], Sequence[str]] = tuple  # What the user has added to the request.
    additions_read: int = 0
    messages: list[Message] = field(default_factory=list)

    async def connect(self, model: Model | ExternalAgent, models: ModelRegistry) -> None:
        summary_model = self.config.settings.summary_model
        if isinstance(model, ExternalAgent):
            model = ExternalPlanner(model, self.repo, self.run, self.tip, self.emit, models.budget)
            summary_model = None
        summariser = models.get(summary_model) if summary_model else model
        self.window = await ContextWindow.of(model, summariser, None, self.emit)

    async def plan(self) -> Plan:
        """If the model cannot plan, the request is one task. Raise TaskFailed if it will not."""
        running = bool(self.check and self.baseline)
        check = f"{self.check}\n{render('planner.check_running')}" if running else self.check
        await self.begin(check, await self.memories.recall(self.spec.goal))
        try:
            decision = _Decision({}, most_refusals=MAX_REFUSED_PLANS)
            plan = await self._decide(decision, add_baseline=running)
        except TaskFailed as failure:
            if failure.code not in _CANNOT_PLAN:
                raise
            self.emit(Remark(text=f"{failure} The request runs as one task."))
            return self._as_one_task()
        assert isinstance(plan, Plan)
        return plan

    def _as_one_task(self) -> Plan:
        history = clip(self.spec.history, self.window.share(0.1))
        tasks = [Task(id="request", goal=self.spec.goal)]
        self.messages[OPENING:], self.additions_read = [Message("assistant", outline(tasks))], 0
        return Plan(tasks, notes=history, unplanned=True)

    async def begin(self, check: str | None, memories: str = "") -> None:
        """Start the conversation afresh."""
        # Each of the supervisor's calls pays for the map, and a short request needs little of it.
        wanted = LEAST_MAP_TOKENS + 10 * len(self.spec.goal + self.spec.history)
        tokens = min(wanted, MAP_TOKENS, (self.window.tokens or 10 * MAP_TOKENS) // 10)
        layout = await in_thread(repository_map, self.repo, self.tip(), self.spec.goal, tokens)
        history = clip(self.spec.history, self.window.share(0.2))
        context = render_sections(
            "plan_context",
            history=history and f"{history}\n\n{render('planner.follow_up')}",
            user_said=self.user_said,
            repository=layout or render("planner.empty_repository"),
            folder=describe_folder(self.spec.subfolder),
            check=check or render("planner.no_check") * (self.config.settings.check is None),
            memories=memories,
        )
        request = render("plan_request", goal=self.spec.goal, context=context)
        self.messages[:] = [
            Message("system", self._system()),
            Message("user", request, images=self.spec.images),
        ]

    async def revise(self, words: str, earlier: Mapping[str, TaskState]) -> Plan | str:
        """Another plan in place of the last. Once tasks have run, an answer will do too."""
        with suppress(PlanError):  # The model can fix a plan that cannot be run.
            if edited := parse_edited_plan(words):
                self._accept(decision := _Decision(earlier), edited)
                self.messages.append(Message("user", render("planner.edited", plan=words)))
                assert decision.plan
                return decision.plan
        self.messages.append(Message("user", render("planner.revise", text=words)))
        return await self._decide(_Decision(earlier))

    async def review(
        self, outcomes: str, earlier: Mapping[str, TaskState], *, may_plan: bool
    ) -> Plan | str:
        """More tasks, or the answer."""
        choice = render("review_choice" if may_plan else "planner.no_more_plans")
        text = render("review_outcomes", outcomes=outcomes, choice=choice)
        self.messages.append(Message("user", text))
        return await self._decide(_Decision(earlier, may_plan))

    async def _decide(self, decision: _Decision, *, add_baseline: bool = False) -> Plan | str:
        async with closing_external(self.window.model):
            return await self._converse(decision, add_baseline)

    async def _converse(self, decision: _Decision, add_baseline: bool) -> Plan | str:
        loop = ToolLoop(self.window, self._toolbox(decision), self.messages)
        for call in range(MAX_CALLS):
            if call == HURRY_AT_CALL:
                self.messages.append(Message("user", render("planner.hurry")))
            if added := self.additions()[self.additions_read :]:
                self.additions_read += len(added)
                self.messages.append(
                    Message("user", render("planner.addition", text="\n\n".join(added)))
                )
            text = await loop.step()
            if text is not None and decision.earlier:
                return text
            if text is not None:
                try:
                    self._accept(decision, {"tasks": _listed_goals(text)})
                except PlanError as problem:
                    decision.refusals += 1
                    loop.refuse(str(problem))
            if decision.plan:
                return decision.plan
            if decision.refusals >= decision.most_refusals:
                raise TaskFailed("The model made no plan that can be run.", code="no_plan")
            wait = BASELINE_WAIT_SECONDS if call == 0 else 0
            if add_baseline and self.baseline and (result := await self.baseline(wait)):
                add_baseline = False
                self._add_failures(result)
        raise TaskFailed(f"The model decided nothing in {MAX_CALLS} calls.", code="no_plan")

    def _add_failures(self, baseline: CheckResult) -> None:
        """The check runs while the model plans, so its failures come with a tool's result."""
        if not baseline.green:
            failing = listing(baseline.failing, 60) or "no test is named"
            output = clip(baseline.output, self.window.share(0.1, 8_000))
            last, text = self.messages[-1], render("baseline", failing=failing, output=output)
            self.messages[-1] = replace(last, text=f"{last.text}\n\n{text}")

    def _accept(self, decision: _Decision, proposal: dict[str, Any]) -> None:
        if not decision.may_plan or decision.plan:
            raise PlanError("No more tasks can be added.", code="too_many_plans")
        tasks = parse_plan(proposal["tasks"], self.config.settings, decision.earlier)
        check, notes = (proposal.get(key) or "" for key in ("check", "notes"))
        refuse_secret_checks([check, *(task.check for task in tasks)], self.config.secrets)
        decision.plan = Plan(tasks, parse_check(check.strip()), notes)

    def _toolbox(self, decision: _Decision) -> Toolbox:
        async def submit(arguments: dict[str, Any]) -> ToolResult:
            try:
                self._accept(decision, arguments)
            except PlanError as problem:
                cause = f"The plan was not accepted. {problem}"
                raise ToolError(cause, code=problem.code) from None
            return ToolResult("Accepted.")

        def emit(event: Event) -> None:
            # A call of a tool that only workers have, such as `edit`, counts as a refused plan.
            if isinstance(event, ToolFinished) and event.failed:
                decision.refusals += event.name == spec.name or event.code == "unknown_tool"
            self.emit(event)

        spec = submit_plan_spec(list(self.config.settings.agents))
        room = self.window.result_chars
        reading = commit_tools(self.repo, self.tip, room)
        return Toolbox(
            [*reading, ask_tool(self.ask), Tool(spec, submit, read_only=True)],
            task=None,
            emit=emit,
            secrets=self.config.secrets,
            middleware=self.middleware,
            max_chars=room,
        )

    def _system(self) -> str:
        settings = self.config.settings
        agents = [_describe_role(name, role) for name, role in settings.agents.items()]
        agents += [render("planner.reviewer", role=settings.review)] if settings.review else []
        return render_sections(
            "supervisor_system",
            duties=render("supervisor", workers=settings.count, tasks=settings.max_tasks),
            agents="\n".join(agents),
            guardrails=guardrails(settings),
            instructions=clip(project_instructions(self.config.paths.root), self.window.share(0.1)),
            own_prompt=settings.supervisor.prompt,
        )


def _describe_role(name: str, role: Role) -> str:
    line = f"- {name}: {role.description}"
    if role.tools is None:
        return line
    return f"{line} {render('planner.role_tools', tools=', '.join(role.tools) or 'none')}"


def _listed_goals(text: str) -> list[Any]:
    """A model that cannot call tools may reply with a JSON list."""
    if why := "".join(extract_tag("blocked", text)[0]):
        raise TaskFailed("The supervisor did not take the task on.", output=why, code="blocked")
    with suppress(ValueError):
        if isinstance(goals := parse_json(text), list):
            return goals
    raise PlanError(render("planner.not_a_plan"))
