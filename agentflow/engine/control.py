"""Carries out the commands that are sent to a live run."""

import asyncio
from typing import assert_never

from agentflow.core.commands import Answer, Send, Stop
from agentflow.core.errors import RunHalted
from agentflow.core.events import NotePosted
from agentflow.engine.context import RunContext
from agentflow.store.runs import POLL_SECONDS


async def handle_commands(context: RunContext) -> None:
    """Raise RunHalted when the run is told to stop."""
    while True:
        stopped = False
        for command in context.journal.run.commands.take():
            match command:
                case Send():
                    context.emit(NotePosted(text=command.text, to=command.task))
                case Answer():
                    context.questions.answer(command)
                case Stop():
                    stopped = True
                case _:
                    assert_never(command)
        if stopped:
            raise RunHalted("It was stopped.", code="stopped")
        await asyncio.sleep(POLL_SECONDS)
