"""Puts together what an agent is told before it starts."""

import json

from agentflow.core.agent import RunInfo, Turn
from agentflow.core.messages import Message
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import Task
from agentflow.core.text import clip
from agentflow.prompts import render, render_sections
from agentflow.settings.schema import Role, Settings

_NEEDS_CHARS = 12_000
_EARLIER_CHARS = 20_000


def guardrails(settings: Settings) -> str:
    own = [f'- "{rule.excuse}" {rule.rebuttal}' for rule in settings.guardrails]
    return "\n".join([render("guardrails"), *own])


def describe_run(info: RunInfo) -> str:
    """It is the same for every worker, so that a provider can cache it."""
    return render_sections(
        "run",
        earlier_goals=clip("\n\n".join(info.earlier_goals), _EARLIER_CHARS),
        goal=info.goal,
        user_said=info.user_said,
        folder=describe_folder(info.folder),
        plan=info.plan,
        notes=info.notes,
        check=info.check,
        commit_subjects="\n".join(info.commit_subjects),
    )


def describe_folder(folder: str) -> str:
    return render("planner.folder", folder=folder) if folder else ""


def describe_outcome(outcome: Outcome) -> str:
    if outcome.output is None:
        return outcome.summary
    return f"{outcome.summary}\nOutput: {json.dumps(outcome.output, ensure_ascii=False)}"


def first_message(turn: Turn, files: str = "") -> str:
    task, info = _describe_task(turn.session.task), turn.session.run_info
    if turn.reviewing:
        return render_sections("review", request=turn.request, task=task)
    room = max(_NEEDS_CHARS // (len(info.needs) or 1), 200)
    needs = [f"## {name}\n{clip(describe_outcome(one), room)}" for name, one in info.needs.items()]
    return render_sections(
        "task",
        task=task,
        needs="\n".join(needs),
        failing=info.failing,
        memories=info.memories,
        files=files,
        request=turn.request,
    )


async def program_prompt(
    turn: Turn, role: Role, settings: Settings, duties: str = "", instructions: str = ""
) -> str:
    """All in one text, for a program that remembers nothing from one turn to the next."""
    return render_sections(
        "program",
        task=first_message(turn),
        last_reply=last_summary(turn),
        notices="\n\n".join(await turn.session.notices()),
        role=role.prompt,
        run=describe_run(turn.session.run_info),
        duties=duties,
        instructions=instructions,
        guardrails=guardrails(settings),
    )


def last_summary(turn: Turn) -> str | None:
    return turn.conversation.messages[-1].text if turn.conversation.messages else None


def keep_summary(turn: Turn, outcome: Outcome) -> None:
    """Keep a program's summary for its next turn."""
    turn.conversation.messages.append(Message("assistant", outcome.summary))
    turn.conversation.rounds += 1


def _describe_task(task: Task) -> str:
    lines = [render("agent.task", id=task.id, goal=task.goal)]
    if task.files:
        lines.append(render("agent.task_files", files=", ".join(task.files)))
    if task.check:
        lines.append(render("agent.task_check", check=task.check))
    if task.input is not None:
        lines.append(render("agent.task_input", input=json.dumps(task.input, ensure_ascii=False)))
    return "\n\n".join(lines)
