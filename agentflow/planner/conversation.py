"""The supervisor's conversation with its model: one turn to plan, and one for each review."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agentflow.agents.context_window import ContextWindow
from agentflow.agents.loop import ToolLoop
from agentflow.agents.prompting import rules
from agentflow.agents.reply_tags import extract_tag, parse_json
from agentflow.core.errors import PlanError, TaskFailed, ToolError
from agentflow.core.events import Emit
from agentflow.core.messages import Message, ToolResult, ToolSpec
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import Task, unordered_overlaps
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.state import TaskState
from agentflow.core.text import clip, listing, sections
from agentflow.core.threads import in_thread
from agentflow.git.repomap import repository_map
from agentflow.git.repository import Repository
from agentflow.planner.plan_parser import read_check, read_plan, refuse_secret_checks
from agentflow.prompts import render
from agentflow.settings.config import Config
from agentflow.store.spec import RunSpec
from agentflow.tools.agents_md import project_instructions
from agentflow.tools.commit_reader import commit_tools
from agentflow.tools.toolbox import Toolbox

HURRY_AT_CALL = 20
MAX_CALLS = 30
MAP_TOKENS = 4_000
BASELINE_WAIT_SECONDS = 30

# Takes the seconds to wait, and gives the check's result on the base if it has one by then.
Baseline = Callable[[float], Awaitable[CheckResult | None]]


@dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    check: str | None = None
    notes: str = ""


@dataclass
class _Turn:
    earlier: Mapping[str, TaskState]
    may_plan: bool = True
    baseline: Baseline | None = None  # Until the model has been told.
    plan: Plan | None = None
    told_of_overlap: bool = False


@dataclass(frozen=True, kw_only=True)
class Planner:
    config: Config
    repo: Repository
    window: ContextWindow
    tip: Callable[[], str]
    emit: Emit
    middleware: Sequence[Middleware] = ()
    messages: list[Message] = field(default_factory=list)

    async def plan(
        self, request: RunSpec, check: str | None, memories: str, baseline: Baseline | None = None
    ) -> Plan:
        """Raise TaskFailed if the model comes to no plan."""
        if check and baseline:
            check += "\nIt is running now. Any failures will be added to a later tool result."
        await self.begin(request, check, memories)
        plan = await self._converse(_Turn({}, baseline=baseline))
        assert isinstance(plan, Plan)
        return plan

    async def begin(self, request: RunSpec, check: str | None, memories: str) -> None:
        """Start the conversation afresh."""
        self.messages[:] = [
            Message("system", self._system()),
            Message("user", await self._opening(request, check, memories), images=request.images),
        ]

    async def review(
        self, outcomes: str, earlier: Mapping[str, TaskState], *, may_plan: bool
    ) -> Plan | str:
        """More tasks, or the answer."""
        choice = render("review_choice") if may_plan else "No more tasks can be added. Answer now."
        text = render("review_outcomes", outcomes=outcomes, choice=choice)
        self.messages.append(Message("user", text))
        return await self._converse(_Turn(earlier, may_plan))

    async def _converse(self, turn: _Turn) -> Plan | str:
        loop = ToolLoop(self.window, self._toolbox(turn), self.messages)
        for call in range(MAX_CALLS):
            if call == HURRY_AT_CALL:
                self.messages.append(Message("user", "You have looked long enough. Decide now."))
            text = await loop.step()
            if text is not None and turn.earlier:
                return text
            if text is not None:
                try:
                    self._take(turn, {"tasks": _listed_goals(text)})
                except PlanError as problem:
                    loop.refuse(str(problem))
            if turn.plan:
                return turn.plan
            await self._tell_baseline(turn, BASELINE_WAIT_SECONDS if call == 0 else 0)
        raise TaskFailed(f"The model decided nothing in {MAX_CALLS} calls.")

    async def _tell_baseline(self, turn: _Turn, wait: float) -> None:
        """The check runs while the model plans, so its failures come with a tool's result."""
        if turn.baseline and (result := await turn.baseline(wait)):
            turn.baseline, last = None, self.messages[-1]
            if not (result.passed or result.no_tests):
                failing = listing(result.failing, 60) or "no test is named"
                output = clip(result.output, self.window.share(0.1, 8_000))
                told = render("baseline", failing=failing, output=output)
                self.messages[-1] = replace(last, text=f"{last.text}\n\n{told}")

    def _take(self, turn: _Turn, proposal: dict[str, Any]) -> None:
        if not turn.may_plan or turn.plan:
            raise PlanError("No more tasks can be added.")
        tasks = read_plan(proposal["tasks"], self.config.settings, turn.earlier)
        if not turn.told_of_overlap and (overlaps := unordered_overlaps(tasks)):
            turn.told_of_overlap = True
            pairs = [f"- {one} and {other}: {listing(files)}" for one, other, files in overlaps]
            raise PlanError(render("plan_overlap", pairs="\n".join(pairs[:20])))
        check, notes = (proposal.get(key) or "" for key in ("check", "notes"))
        refuse_secret_checks([check, *(task.check for task in tasks)], self.config.secrets)
        turn.plan = Plan(tasks, read_check(check.strip()), notes)

    def _toolbox(self, turn: _Turn) -> Toolbox:
        async def submit(arguments: dict[str, Any]) -> ToolResult:
            try:
                self._take(turn, arguments)
            except PlanError as problem:
                raise ToolError(f"The plan was not accepted. {problem}") from None
            return ToolResult("Accepted.")

        spec = _submit_spec(list(self.config.settings.agents))
        room = self.window.result_chars
        return Toolbox(
            [*commit_tools(self.repo, self.tip, room), Tool(spec, submit, read_only=True)],
            task=None,
            emit=self.emit,
            secrets=self.config.secrets,
            middleware=self.middleware,
            max_chars=room,
        )

    def _system(self) -> str:
        settings = self.config.settings
        roles = [f"- {name}: {role.description}" for name, role in settings.agents.items()]
        reviewed = f"\n{settings.review} already reviews every change." if settings.review else ""
        instructions = project_instructions(self.config.paths.root)
        return sections(
            ("", render("supervisor", workers=settings.count)),
            ("Agents: give each task the one that fits best", "\n".join(roles) + reviewed),
            ("Excuses to accept from nobody", rules(settings)),
            ("The project's instructions", clip(instructions, self.window.share(0.1))),
            ("", settings.supervisor.prompt),
        )

    async def _opening(self, request: RunSpec, check: str | None, memories: str) -> str:
        tokens = min(MAP_TOKENS, (self.window.tokens or 10 * MAP_TOKENS) // 10)
        layout = await in_thread(repository_map, self.repo, self.tip(), request.goal, tokens)
        unknown = "None was found. If the work has tests, give their command as the plan's `check`."
        context = sections(
            ("The conversation so far", clip(request.history, self.window.share(0.2))),
            ("The repository", layout or "It is empty."),
            ("The project's check", check or unknown * (self.config.settings.check is None)),
            ("From earlier runs in this repository (may be out of date)", memories),
        )
        return render("plan_request", goal=request.goal, context=context)


def _listed_goals(text: str) -> list[Any]:
    if why := "".join(extract_tag("blocked", text)[0]):
        raise TaskFailed("The supervisor did not take the task on.", output=why)
    with suppress(ValueError):
        if isinstance(goals := parse_json(text), list):
            return goals
    raise PlanError("That is not a plan. Call submit_plan; for a question, one task will do.")


def _submit_spec(roles: list[str]) -> ToolSpec:
    text, texts = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
    task = {
        "id": {**text, "description": "Short: letters, digits and '-'."},
        "goal": text,
        "needs": {**texts, "description": "Ids of the tasks that must merge first."},
        "files": texts,
        "check": text,
        **({"agent": {**text, "enum": roles}} if roles else {}),
    }
    items = {"type": "object", "properties": task, "required": ["id", "goal"]}
    properties = {
        "tasks": {"type": "array", "items": items},
        "check": {**text, "description": "The project's test command, only if none was found."},
        "notes": {**text, "description": "What every worker must know: shared names, decisions."},
    }
    parameters = {"type": "object", "properties": properties, "required": ["tasks"]}
    return ToolSpec("submit_plan", "Give the workers these tasks.", parameters)
