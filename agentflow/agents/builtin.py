"""The built-in worker: a model with tools, in rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from agentflow.agents import prompting
from agentflow.agents.context_window import RECENT, ContextWindow
from agentflow.agents.loop import ToolLoop
from agentflow.agents.reply_tags import read_outcome
from agentflow.core.agent import TaskSession, Turn
from agentflow.core.commands import Answer
from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.events import NotePosted
from agentflow.core.messages import Message, ToolResult, ToolSpec
from agentflow.core.outcomes import Outcome
from agentflow.core.protocols import Middleware, Tool
from agentflow.core.text import clip, sections
from agentflow.models.registry import ModelRegistry
from agentflow.prompts import render
from agentflow.settings.config import Config
from agentflow.settings.cross_validation import BUILT_IN_TOOLS
from agentflow.settings.schema import Role
from agentflow.tools.agents_md import project_instructions
from agentflow.tools.files import file_tools
from agentflow.tools.mcp.finder import FIND_TOOLS
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.shell import shell_tools
from agentflow.tools.skills import find_skills, skill_tool
from agentflow.tools.toolbox import Toolbox

TOOL_NAMES = (*BUILT_IN_TOOLS, "skill", FIND_TOOLS)
_NOTE_CHARS = 2_000
_NOTE = ToolSpec(
    "note",
    "Tell the other workers something they must know, such as a name you chose. Nobody replies.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)
_FILE_WRITERS = ("write", "edit")
_FOR_REVIEWERS = ["read", "grep", "bash"]


@dataclass(frozen=True)
class AgentDependencies:
    """What the built-in workers of one run share."""

    config: Config
    models: ModelRegistry
    hub: McpHub
    tools: Sequence[Tool]  # The user's own.
    middleware: Sequence[Middleware]
    network_note: str  # What commands can reach. Empty where the network is open.


@dataclass(frozen=True)
class BuiltinAgent:
    role: Role
    equipment: AgentDependencies

    async def work(self, job: Turn) -> Outcome:
        desk, conversation = job.desk, job.conversation
        settings, models = self.equipment.config.settings, self.equipment.models
        model = models.get(self.role.model)
        summariser = models.get(settings.summary_model) if settings.summary_model else model
        window = await ContextWindow.of(model, summariser, desk.task.id, desk.emit)
        allowed = _FOR_REVIEWERS if job.reviewing and self.role.tools is None else self.role.tools
        toolbox = self._toolbox(job, allowed, window)

        def add(tool: Tool) -> None:
            toolbox.add(_watched(tool, desk))
            if tool.spec.name not in conversation.tools:
                conversation.tools.append(tool.spec.name)

        servers = self.equipment.hub.for_worker(desk.shell, add, allowed)
        try:
            if servers.find_tools:
                toolbox.add(servers.find_tools)
            await servers.preload([*settings.mcp.preload, *self.role.preload, *conversation.tools])
            if not conversation.open:
                conversation.messages += self._begin_turn(job, window)
                conversation.open, conversation.earlier_rounds = True, conversation.rounds
            return await self._rounds(job, ToolLoop(window, toolbox, conversation.messages))
        finally:
            await servers.close()

    async def _rounds(self, job: Turn, loop: ToolLoop) -> Outcome:
        settings, conversation = self.equipment.config.settings, job.conversation
        max_rounds = self.role.max_rounds or settings.max_rounds
        await loop.run_unanswered()
        while conversation.rounds - conversation.earlier_rounds < max_rounds:
            for _ in range(self.role.iterations or settings.iterations):
                if notices := await job.desk.notices():
                    conversation.messages.append(Message("user", "\n\n".join(notices)))
                if (final := await loop.step()) is None:
                    continue
                try:
                    outcome = read_outcome(final)
                except PlanError as problem:
                    loop.refuse(f"{problem} Send your reply again.")
                else:
                    conversation.rounds += 1
                    return outcome
            conversation.rounds += 1
            await job.desk.end_round(job.role)
        raise TaskFailed(f"It was not finished after {max_rounds} rounds.", "See --max-rounds.")

    def _begin_turn(self, job: Turn, window: ContextWindow) -> list[Message]:
        if job.conversation.messages:
            return [Message("user", clip(job.request or "Go on.", window.share(RECENT / 2)))]
        return [
            Message("system", self._system(job, window)),
            Message("user", prompting.opening(job), images=job.desk.briefing.images),
        ]

    def _system(self, job: Turn, window: ContextWindow) -> str:
        desk, settings = job.desk, self.equipment.config.settings
        if job.reviewing:
            duties = render("reviewer")
        elif desk.task.in_place:
            duties = render("worker", place="work in the user's own folder", environment="")
        else:
            offline = f" {self.equipment.network_note}".rstrip()
            environment = render("worker_in_worktree", offline=offline) + "\n"
            duties = render("worker", place="your own git worktree", environment=environment)
        instructions = project_instructions(desk.shell.folder)
        return sections(
            ("", duties),
            ("Excuses to resist", prompting.rules(settings)),
            ("The project's instructions", clip(instructions, window.share(0.1))),
            ("", clip(prompting.shared_context(desk.briefing), window.share(0.15, 120_000))),
            ("Your role", self.role.prompt),
        )

    def _toolbox(self, job: Turn, allowed: Sequence[str] | None, window: ContextWindow) -> Toolbox:
        desk, config = job.desk, self.equipment.config
        offline = bool(self.equipment.network_note) and not desk.task.in_place
        room = window.result_chars
        tools = [
            *file_tools(
                desk.shell.folder,
                saw=desk.saw,
                wrote=desk.wrote,
                max_chars=room,
                secrets=config.secrets,
                in_place=desk.task.in_place,
            ),
            *shell_tools(desk.shell, desk.install, offline=offline),
            _note_tool(desk),
            *self.equipment.tools,
        ]
        if allowed is not None:
            tools = [t for t in tools if any(fnmatchcase(t.spec.name, name) for name in allowed)]
        if skills := find_skills(desk.shell.folder, config.paths.user_settings, self.role.skills):
            tools.append(skill_tool(skills, room))

        async def ask_user(subject: str) -> Answer:
            await desk.checkpoint(job.role)  # So that a resume asks about this very call.
            return Answer(await desk.approve(subject))

        return Toolbox(
            [_watched(tool, desk) for tool in tools],
            task=desk.task.id,
            emit=desk.emit,
            secrets=config.secrets,
            ask_user=ask_user,
            needs_approval=config.settings.tools_to_approve,
            middleware=self.equipment.middleware,
            max_chars=room,
        )


def _watched(tool: Tool, desk: TaskSession) -> Tool:
    """The file tools say what they write. Any other that can write may have changed anything."""
    if tool.read_only or tool.spec.name in _FILE_WRITERS:
        return tool

    async def run(arguments: dict[str, Any]) -> ToolResult:
        if tool.spec.name in BUILT_IN_TOOLS:
            desk.wrote()
            return await tool.run(arguments)
        async with desk.writing():  # It may be a file tool, such as an MCP server's.
            return await tool.run(arguments)

    return replace(tool, run=run)


def _note_tool(desk: TaskSession) -> Tool:
    async def run(arguments: dict[str, Any]) -> ToolResult:
        desk.emit(NotePosted(task=desk.task.id, text=clip(arguments["text"], _NOTE_CHARS)))
        return ToolResult("Posted.")

    return Tool(_NOTE, run, read_only=True)
