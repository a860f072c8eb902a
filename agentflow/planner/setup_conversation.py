"""The `setup` conversation, in which a model looks for commands that run a project's tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentflow.agents.context_window import ContextWindow
from agentflow.agents.external import ExternalAgent
from agentflow.agents.reply_tags import extract_tag
from agentflow.agents.tool_loop import ToolLoop
from agentflow.checks.diagnosis import (
    Problem,
    describe_causes,
    runs_its_tests,
    tests_ran,
    with_broken_tests,
)
from agentflow.checks.runner import CheckRunner
from agentflow.core.errors import TaskFailed, ToolError
from agentflow.core.events import SETUP_TASK, Emit
from agentflow.core.evidence import describe_counts
from agentflow.core.executor import CheckRequest
from agentflow.core.messages import Message, ToolResult
from agentflow.core.outcomes import CheckResult
from agentflow.core.protocols import Middleware, Model, Tool
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.models.budget import RunBudget
from agentflow.planner.external import ExternalPlanner, closing_external
from agentflow.prompts import render, render_sections
from agentflow.settings.config import Config
from agentflow.tools.arguments import declare
from agentflow.tools.commit_reader import commit_tools
from agentflow.tools.toolbox import Toolbox

MAX_TRIES = 8
MAX_CALLS = 20
TRY_SETUP = declare("try_setup", render("setup.tool"), {"setup": "string", "check": "string"})
_CI_FOLDERS = (".github/workflows/", ".circleci/", ".devcontainer/")


@dataclass(frozen=True)
class Trial:
    setup: str
    check: str
    result: CheckResult


@dataclass
class Conclusion:
    adopted: Trial | None = None  # The last that ran the tests.
    go_on: bool | None = None  # None if the model did not say.
    words: str = ""


@dataclass(kw_only=True)
class SetupConversation:
    config: Config
    runner: CheckRunner
    run: str
    commit: str
    files: ProjectFiles
    before: Mapping[str, CheckResult]  # The results of the checks so far, by command.
    middleware: Sequence[Middleware]
    emit: Emit
    budget: RunBudget

    def __post_init__(self) -> None:
        self._conclusion = Conclusion()
        self._tries = 0

    async def hold(
        self, model: Model | ExternalAgent, problems: list[Problem], goal: str
    ) -> Conclusion:
        repo, conclusion = self.runner.repo, self._conclusion
        if isinstance(model, ExternalAgent):
            model = ExternalPlanner(
                model, repo, self.run, lambda: self.commit, self.emit, self.budget
            )
        window = await ContextWindow.of(model, model, SETUP_TASK, self.emit)
        toolbox = Toolbox(
            [
                *commit_tools(repo, lambda: self.commit, window.result_chars),
                Tool(TRY_SETUP, self._try),
            ],
            task=SETUP_TASK,
            emit=self.emit,
            secrets=self.config.secrets,
            middleware=self.middleware,
            max_chars=window.result_chars,
        )
        messages = [
            Message("system", self._system()),
            Message("user", self._request(problems, goal, window.share(0.15, 8_000))),
        ]
        try:
            async with closing_external(model):
                await self._converse(ToolLoop(window, toolbox, messages), messages)
        except TaskFailed as failure:
            conclusion.words = str(failure)
        return conclusion

    async def _converse(self, loop: ToolLoop, messages: list[Message]) -> None:
        conclusion, reminded = self._conclusion, False
        for call in range(MAX_CALLS):
            if call == MAX_CALLS - 2:
                messages.append(Message("user", render("setup.hurry")))
            if (text := await loop.step()) is None:
                continue
            blocked, text = extract_tag("blocked", text)
            go_on, text = extract_tag("go_on", text)
            conclusion.words = " ".join(blocked or go_on) or text or conclusion.words
            conclusion.go_on = False if blocked else True if go_on else None
            if conclusion.adopted or conclusion.go_on is not None or reminded:
                return
            reminded = True
            loop.refuse(render("setup.conclude"))

    async def _try(self, arguments: dict[str, Any]) -> ToolResult:
        setup, check = arguments["setup"].strip(), arguments["check"].strip()
        both = f"{setup}\n{check}"
        if not check or "\0" in both or self.config.secrets.redact(both) != both:
            raise ToolError(render("setup.bad_commands"), code="bad_arguments")
        if self._tries == MAX_TRIES:
            raise ToolError(render("setup.no_tries_left"), code="no_tries_left")
        self._tries += 1
        request = CheckRequest(self.commit, check, setup=setup, trial=True)
        result = await self.runner.trial(request)
        refusal = await self._refusal(request, result)
        if not refusal:
            self._conclusion.adopted = Trial(setup, check, result)
        text = render(
            "setup.tried",
            output=result.output.rstrip(),
            outcome="passes" if result.passed else "fails",
            counts=describe_counts(result.counts),
            verdict=refusal or render("setup.adopted"),
            left=MAX_TRIES - self._tries,
        )
        return ToolResult(text)

    async def _refusal(self, request: CheckRequest, result: CheckResult) -> str:
        """Why the commands are not adopted."""
        if result.setup_error or result.timed_out:
            return render("setup.setup_failed" if result.setup_error else "setup.timed_out")
        working = {c: one for c, one in self.before.items() if runs_its_tests(c, one, self.files)}
        passing = sum(len(one.passing) for c, one in self.before.items() if c not in working)
        if len(result.passing) < passing:
            return render("setup.fewer_pass", count=passing)
        if not (tests_ran(result) or await self._reads_the_tests(request, result)):
            return render("setup.no_test_ran")
        if request.setup == self.runner.setup:  # Only a new setup can break the other checks.
            return ""
        for command, before in working.items():
            after = await self.runner.trial(replace(request, command=command, trial=False))
            if before.green > after.green or len(after.passing) < len(before.passing):
                return render("setup.breaks_other", command=command)
        return ""

    async def _reads_the_tests(self, request: CheckRequest, result: CheckResult) -> bool:
        """With only an exit status, a check that passes with broken tests has not run them."""
        if result.tests is not None or not result.passed:
            return False
        broken = await in_thread(with_broken_tests, self.runner.repo, self.commit)
        return not (await self.runner.trial(replace(request, commit=broken, trial=False))).passed

    def _system(self) -> str:
        sandbox = self.config.settings.sandbox
        closed = sandbox.enabled and not sandbox.network
        opened = listing(sandbox.allow) or "none"
        network = render("setup.closed", hosts=opened) if closed else render("setup.open")
        seconds = f"{self.config.settings.check_timeout:g}"
        return render("setup", tries=MAX_TRIES, network=network, seconds=seconds)

    def _request(self, problems: list[Problem], goal: str, room: int) -> str:
        paths = sorted(self.files.files)
        top = dict.fromkeys("".join(path.partition("/")[:2]) for path in paths)
        setups = (line for one in self.before.values() for line in one.setup_commands)
        facts = {
            "goal": goal or render("setup.no_goal"),
            "setup": "\n".join(dict.fromkeys(setups)) or render("setup.none"),
            "check": " && ".join(self.before) or render("setup.none"),
        }
        return render_sections(
            "setup",
            task=f"Task setup: {describe_causes(problems)}",
            output=clip("\n\n".join(problem.output for problem in problems), room).strip(),
            files=listing([*top, *(path for path in paths if path.startswith(_CI_FOLDERS))], 150),
            **{name: clip(text, room // 2) for name, text in facts.items()},
        )
