"""The built-in agent: a model with tools, in rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from agentflow.agents import listed_files, prompting
from agentflow.agents.context_window import RECENT, ContextWindow
from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.reply_tags import read_outcome
from agentflow.agents.tool_loop import ToolLoop
from agentflow.core.agent import TaskSession, Turn
from agentflow.core.commands import Answer
from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.messages import Message, ToolResult, unanswered_calls
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Model, Tool
from agentflow.core.text import clip
from agentflow.prompts import render, render_sections
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.schema import Role
from agentflow.tools.agents_md import project_instructions
from agentflow.tools.ask import ask_tool
from agentflow.tools.files import file_tools
from agentflow.tools.note import note_tool
from agentflow.tools.shell import shell_tools
from agentflow.tools.skills import find_skills, skill_tool
from agentflow.tools.toolbox import Toolbox

_FILE_WRITERS = ("write", "edit")
_FOR_REVIEWERS = ["read", "grep", "bash"]


@dataclass(frozen=True)
class BuiltinAgent:
    role: Role
    dependencies: AgentDependencies
    external: Model | None = None  # An external agent, in the place of the role's model.

    async def take_turn(self, turn: Turn) -> Outcome:
        session, conversation = turn.session, turn.conversation
        settings, models = self.dependencies.config.settings, self.dependencies.models
        model = summariser = self.external or models.get(self.role.model)
        if settings.summary_model and not self.external:
            summariser = models.get(settings.summary_model)
        window = await ContextWindow.of(model, summariser, session.task.id, session.emit)
        allowed = _FOR_REVIEWERS if turn.reviewing and self.role.tools is None else self.role.tools
        toolbox = self._toolbox(turn, allowed, window)

        def add(tool: Tool) -> None:
            tool = _track_writes(tool, session)
            if self._is_offline(session):
                ask_user = partial(_ask_user, turn) if session.run_info.can_ask else None
                tool = self.dependencies.mcp.limit_hosts(tool, ask_user)
            toolbox.add(tool)
            if tool.spec.name not in conversation.tools:
                conversation.tools.append(tool.spec.name)

        servers = self.dependencies.mcp.for_worker(session.shell, add, allowed)
        try:
            if servers.find_tools and not self.external:  # An external agent cannot gain tools.
                toolbox.add(servers.find_tools)
            await servers.preload([*settings.mcp.preload, *self.role.preload, *conversation.tools])
            if not conversation.open:
                conversation.messages += await self._begin_turn(turn, window, toolbox)
                conversation.open, conversation.earlier_rounds = True, conversation.rounds
            return await self._run_rounds(turn, ToolLoop(window, toolbox, conversation.messages))
        finally:
            await servers.close()

    async def _run_rounds(self, turn: Turn, loop: ToolLoop) -> Outcome:
        settings, conversation = self.dependencies.config.settings, turn.conversation
        max_rounds = self.role.max_rounds or settings.max_rounds
        await loop.run_unanswered()
        while conversation.rounds - conversation.earlier_rounds < max_rounds:
            for _ in range(self.role.iterations or settings.iterations):
                if notices := await turn.session.notices():
                    conversation.messages.append(Message("user", "\n\n".join(notices)))
                if (final := await loop.step()) is None:
                    continue
                try:
                    outcome = read_outcome(final)
                except PlanError as problem:
                    loop.refuse(render("agent.bad_tag", problem=problem))
                else:
                    conversation.rounds += 1
                    return outcome
            conversation.rounds += 1
            await turn.session.end_round(turn.role)
        cause = f"It was not finished after {max_rounds} rounds."
        raise TaskFailed(cause, "See --max-rounds.", code="too_many_rounds")

    async def _begin_turn(
        self, turn: Turn, window: ContextWindow, toolbox: Toolbox
    ) -> list[Message]:
        if turn.conversation.messages:
            request = turn.request or render("agent.go_on")
            # A failed turn may have left calls without results, which providers refuse.
            left = unanswered_calls(turn.conversation.messages)
            return [
                *(Message("tool", render("agent.not_run"), call_id=call.id) for call in left),
                Message("user", clip(request, window.share(RECENT / 2))),
            ]
        session, files = turn.session, ""
        if toolbox.runs_unasked("read") and not turn.reviewing:
            room = window.share(0.15, listed_files.MAX_CHARS)
            files = await listed_files.show(toolbox, session.shell.folder, session.task, room)
        return [
            Message("system", self._system(turn, window, toolbox)),
            Message("user", prompting.first_message(turn, files), images=session.run_info.images),
        ]

    def _system(self, turn: Turn, window: ContextWindow, toolbox: Toolbox) -> str:
        session, settings = turn.session, self.dependencies.config.settings
        instructions = project_instructions(self._checkout(session), session.shell.folder)
        return render_sections(
            "worker_system",
            duties=render("reviewer") if turn.reviewing else self._duties(session.task, toolbox),
            guardrails=prompting.guardrails(settings),
            instructions=clip(instructions, window.share(0.1)),
            run=clip(prompting.describe_run(session.run_info), window.share(0.15, 120_000)),
            role=self.role.prompt,
        )

    def _duties(self, task: Task, toolbox: Toolbox) -> str:
        """A worker is told only of the tools that it has."""
        names = {spec.name for spec in toolbox.specs}
        tips = {
            name: f" {render(f'agent.use_{name}')}" if name in names else ""
            for name in ("note", "edit", "install")
        }
        tips["tests"] = render("agent.use_bash" if "bash" in names else "agent.no_bash")
        if task.in_place:
            return render("worker", place=render("agent.in_place"), environment="", **tips)
        offline = f" {self._network_note}".rstrip()
        shell = "\n" + render("worker_shell", offline=offline) if "bash" in names else ""
        environment = render("worker_in_worktree", shell=shell, **tips) + "\n"
        return render("worker", place=render("agent.in_worktree"), environment=environment, **tips)

    def _checkout(self, session: TaskSession) -> Path:
        return (
            session.shell.folder if session.task.in_place else self.dependencies.config.paths.root
        )

    @property
    def _network_note(self) -> str:
        """What commands can reach. It is empty where the network is open."""
        return self.dependencies.sandbox.network_note if self.dependencies.sandbox else ""

    def _is_offline(self, session: TaskSession) -> bool:
        return bool(self._network_note) and not session.task.in_place

    def _toolbox(self, turn: Turn, allowed: Sequence[str] | None, window: ContextWindow) -> Toolbox:
        session, config = turn.session, self.dependencies.config
        ask_user, room = partial(_ask_user, turn), window.result_chars

        def is_allowed(tool: str) -> bool:
            return allowed is None or any(fnmatchcase(tool, name) for name in allowed)

        tools = [
            *file_tools(
                session.shell.folder,
                saw=session.mark_read,
                wrote=session.mark_written,
                max_chars=room,
                secrets=config.secrets,
                in_place=session.task.in_place,
                checkout=self._checkout(session),
            ),
            *shell_tools(
                session.shell,
                session.install,
                offline=self._is_offline(session),
                in_place=session.task.in_place,
                can_install=is_allowed("install"),
            ),
            note_tool(session.task.id, session.emit),
            ask_tool(ask_user),
            *self.dependencies.user_tools,
        ]
        tools = [tool for tool in tools if is_allowed(tool.spec.name)]
        if skills := find_skills(
            session.shell.folder, config.paths.user_settings, self.role.skills
        ):
            tools.append(skill_tool(skills, room))

        return Toolbox(
            [_track_writes(tool, session) for tool in tools],
            task=session.task.id,
            emit=session.emit,
            secrets=config.secrets,
            ask_user=ask_user,
            needs_approval=config.settings.tools_to_approve,
            middleware=self.dependencies.middleware,
            max_chars=room,
        )


async def _ask_user(turn: Turn, subject: str, assumption: str | None = None) -> Answer:
    await turn.session.checkpoint(turn.role)  # So that a resume asks about this very call.
    return await turn.session.ask_user(subject, assumption)


def _track_writes(tool: Tool, session: TaskSession) -> Tool:
    """The file tools say what they write. Any other that can write may have changed anything."""
    if tool.read_only or tool.spec.name in _FILE_WRITERS:
        return tool

    async def run(arguments: dict[str, Any]) -> ToolResult:
        if tool.spec.name in BUILT_IN_TOOLS:
            session.mark_written()
            return await tool.run(arguments)
        async with session.writing():  # It may be a file tool, such as an MCP server's.
            return await tool.run(arguments)

    return replace(tool, run=run)
