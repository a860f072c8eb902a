"""Has the model design a team, for a client that waits or one that watches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError
from agentflow.core.threads import in_thread
from agentflow.flows.team_drafts import DESIGN_TRIES, draft_team
from agentflow.server.responses import error_body
from agentflow.server.service import Service
from agentflow.server.team_form import team_form
from agentflow.settings.layers import SETTINGS_FILE, without_notes
from agentflow.settings.schema import Settings
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.validation import validate
from agentflow.store.codec import to_json

_designing: set[asyncio.Task[str]] = set()  # The event loop would not keep a cancelled one alive.


async def design(service: Service, description: str, emit: ev.Emit = ev.ignore) -> str:
    return await draft_team(await in_thread(service.config), description, emit)


async def design_updates(service: Service, description: str) -> AsyncIterator[str]:
    """Yield `status` updates, and then a `team` or a `problem`. Disconnecting stops the model."""
    events: asyncio.Queue[ev.Event | None] = asyncio.Queue()
    # In a task of its own, it can still close its connections once the client has gone.
    work = asyncio.create_task(design(service, description, events.put_nowait))
    _designing.add(work)
    work.add_done_callback(_designing.discard)
    work.add_done_callback(lambda _: events.put_nowait(None))
    try:
        tries = 0
        while event := await events.get():
            tries += isinstance(event, ev.ModelStarted)
            if status := _status(event, tries):
                yield to_json({"status": status})
        yield to_json(_result(work))
    finally:
        work.cancel()


def _status(event: ev.Event, tries: int) -> str | None:
    match event:
        case ev.ModelStarted() if tries > 1:
            return f"That draft was not valid. Asking again: try {tries} of {DESIGN_TRIES}."
        case ev.ModelStarted():
            return f"Asking {event.model}…"
        case ev.TextStreamed():
            return "The model is writing the team…"
        case ev.Remark():
            return f"{event.text} Trying again…" if event.topic == "outage" else event.text
    return None


def _result(work: asyncio.Task[str]) -> dict[str, Any]:
    try:
        document = without_notes(parse_yaml(work.result(), SETTINGS_FILE))
    except AgentflowError as error:
        return {"problem": error_body(error)}
    return {"team": team_form(validate(Settings, document)).model_dump()}
