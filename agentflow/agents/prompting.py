"""What an agent is told before it starts."""

import json

from agentflow.core.agent import RunInfo, Turn, task_text
from agentflow.core.messages import Message
from agentflow.core.outcomes import Outcome
from agentflow.core.text import clip, sections
from agentflow.settings.guardrails import BUILT_IN_GUARDRAILS
from agentflow.settings.schema import Role, Settings

_EARLIER_CHARS = 12_000


def rules(settings: Settings) -> str:
    own = [(rule.excuse, rule.rebuttal) for rule in settings.guardrails]
    return "\n".join(f'- "{excuse}" {answer}' for excuse, answer in [*BUILT_IN_GUARDRAILS, *own])


def shared_context(briefing: RunInfo) -> str:
    """What is the same for every worker, so that a provider can cache it."""
    return sections(
        ("The overall goal", briefing.goal),
        ("The plan", briefing.plan),
        ("Notes from the supervisor", briefing.notes),
        ("The project's check", briefing.check),
    )


def opening(job: Turn) -> str:
    """The first message of a role's conversation."""
    task, briefing = job.desk.task, job.desk.briefing
    if job.reviewing:
        return sections(("", job.request), ("What was asked", task_text(task)))
    needed = [name for name in task.needs if name in briefing.earlier]
    room = max(_EARLIER_CHARS // (len(needed) or 1), 200)
    earlier = [f"## {name}\n{clip(account(briefing.earlier[name]), room)}" for name in needed]
    return sections(
        ("", task_text(task)),
        ("Finished tasks that yours builds on", "\n".join(earlier)),
        ("Tests that fail already, before your change", briefing.failing),
        ("From earlier runs in this repository (may be out of date)", briefing.memories),
        ("", job.request),
    )


async def whole_prompt(job: Turn, role: Role, settings: Settings, duties: str = "") -> str:
    """All in one text, for a program that remembers nothing from one turn to the next."""
    notices = await job.desk.notices()
    return sections(
        ("", opening(job)),
        ("What you said last time (your files are as you left them)", last_summary(job)),
        ("News", "\n\n".join(notices)),
        ("Your role", role.prompt),
        ("", shared_context(job.desk.briefing)),
        ("How to work", duties),
        ("Excuses to resist", rules(settings)),
    )


def last_summary(job: Turn) -> str | None:
    return job.conversation.messages[-1].text if job.conversation.messages else None


def end_turn(job: Turn, outcome: Outcome) -> None:
    """Keep a program's summary for its next turn."""
    job.conversation.messages.append(Message("assistant", outcome.summary))
    job.conversation.rounds += 1


def account(outcome: Outcome) -> str:
    if outcome.output is None:
        return outcome.summary
    return f"{outcome.summary}\nOutput: {json.dumps(outcome.output, ensure_ascii=False)}"
