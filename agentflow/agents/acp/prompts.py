"""The text of an ACP agent's prompts, made from the conversation that we store."""

from collections.abc import Sequence

from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.external_model import ModelContext, conversation_text
from agentflow.agents.presets import SERVER
from agentflow.core.messages import Message, ModelRequest
from agentflow.core.text import clip
from agentflow.prompts import render, render_sections
from agentflow.tools.agents_md import instruction_file

_HISTORY_CHARS = 100_000


def first_prompt(program: AcpProgram, context: ModelContext, request: ModelRequest) -> str:
    """For a new session. It holds the whole conversation, if that began in another."""
    preset, root = program.preset, program.config.paths.root
    system, first, *later = request.messages
    names = ", ".join(f"`{spec.name}`" for spec in request.tools)
    own = render("acp.own_tools" if preset.has_own_tools else "acp.no_own_tools")
    history = clip(conversation_text(later), _HISTORY_CHARS)
    return render_sections(
        "acp",
        request=first.text,
        duties=system.text,
        instructions=preset.instructions
        and instruction_file(root, context.folder, preset.instructions),
        tools=render("acp.tools", server=SERVER, names=names, own=own),
        history=history and render("acp.history", history=history),
    )


def later_prompt(news: Sequence[Message]) -> str:
    # A result must not begin a prompt, where a slash would make it one of the agent's commands.
    if any(message.role == "tool" for message in news):
        return conversation_text(news)
    return "\n\n".join(message.text for message in news)


def resuming_prompt(template: str, messages: Sequence[Message]) -> str:
    """It repeats the last reply, whose calls the results that follow it answer."""
    news = since_last_reply(messages)
    return render(template, news=conversation_text(messages[-len(news) - 1 :]))


def since_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    return messages[replies[-1] + 1 :] if replies else messages
