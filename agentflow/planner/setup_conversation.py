"""The `setup` conversation, in which a model looks for commands that run a project's tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agentflow.agents.context_window import ContextWindow
from agentflow.agents.external import ExternalAgent
from agentflow.agents.reply_tags import extract_tag
from agentflow.agents.tool_loop import ToolLoop
from agentflow.checks.diagnosis import Problem, test_files, tests_ran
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
from agentflow.planner.external import ExternalPlanner
from agentflow.prompts import render, render_sections
from agentflow.settings.config import Config
from agentflow.tools.arguments import declare
from agentflow.tools.commit_reader import commit_tools
from agentflow.tools.toolbox import Toolbox

MAX_TRIES = 8
MAX_CALLS = 20
TRY_SETUP = declare("try_setup", render("setup.tool"), {"setup": "string", "check": "string"})
_CI_FOLDERS = (".github/workflows/", ".circleci/", ".devcontainer/")


@dataclass
class Conclusion:
    commands: tuple[str, str] | None = None  # The last set-up and check that ran the tests.
    go_on: bool | None = None  # None if the model did not say.
    words: str = ""


@dataclass(kw_only=True)
class SetupConversation:
    config: Config
    runner: CheckRunner
    run: str
    commit: str
    files: ProjectFiles
    passing: int  # Commands under which fewer tests pass are not adopted.
    middleware: Sequence[Middleware]
    emit: Emit

    def __post_init__(self) -> None:
        self._conclusion = Conclusion()
        self._tries = 0

    async def hold(
        self, model: Model | ExternalAgent, problems: list[Problem], **facts: str
    ) -> Conclusion:
        """`facts` are the user's request, the set-up and the check."""
        repo, conclusion = self.runner.repo, self._conclusion
        if isinstance(model, ExternalAgent):
            commit = partial(str, self.commit)
            model = ExternalPlanner(model, repo, self.run, commit, self.emit, TRY_SETUP.name, "try")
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
            Message("user", self._request(problems, facts, window.share(0.15, 8_000))),
        ]
        try:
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
            if conclusion.commands or conclusion.go_on is not None or reminded:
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
            self._conclusion.commands = setup, check
        text = render(
            "setup.tried",
            output=result.output.rstrip(),
            counts=describe_counts(result.counts),
            verdict=refusal or render("setup.adopted"),
            left=MAX_TRIES - self._tries,
        )
        return ToolResult(text)

    async def _refusal(self, request: CheckRequest, result: CheckResult) -> str:
        """Why the commands are not adopted."""
        if result.setup_error or result.timed_out:
            return render("setup.not_finished")
        if (result.counts or {}).get("passed", 0) < self.passing:
            return render("setup.fewer_pass", count=self.passing)
        if result.tests is None and result.passed:
            # With only an exit status, a check that passes without the tests has not run them.
            repo = self.runner.repo
            nothing, tests = await in_thread(repo.empty_root), test_files(self.files)
            bare = await in_thread(repo.commit_with, self.commit, nothing, tests, {})
            if not (await self.runner.trial(replace(request, commit=bare, trial=False))).passed:
                return ""
        return "" if tests_ran(result) else render("setup.no_test_ran")

    def _system(self) -> str:
        sandbox = self.config.settings.sandbox
        closed = sandbox.enabled and not sandbox.network
        opened = listing(sandbox.allow) or "none"
        network = render("setup.closed", hosts=opened) if closed else render("setup.open")
        return render("setup", tries=MAX_TRIES, network=network)

    def _request(self, problems: list[Problem], facts: dict[str, str], room: int) -> str:
        paths = sorted(self.files.files)
        top = dict.fromkeys("".join(path.partition("/")[:2]) for path in paths)
        return render_sections(
            "setup",
            task=f"Task setup: {' '.join(problem.cause for problem in problems)}",
            output=clip("\n\n".join(problem.output for problem in problems), room).strip(),
            files=listing([*top, *(path for path in paths if path.startswith(_CI_FOLDERS))], 150),
            **{name: clip(text, room // 2) for name, text in facts.items()},
        )
