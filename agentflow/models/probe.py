"""One small request, to show that the model can be used."""

from dataclasses import replace
from time import monotonic

from agentflow.core.events import ignore
from agentflow.core.messages import Message, ModelRequest, ToolSpec
from agentflow.models.registry import ModelRegistry
from agentflow.prompts import render
from agentflow.settings.config import Config

PROBE_SECONDS = 60
REQUEST = ModelRequest(
    (Message("user", render("models.probe_request")),),
    (ToolSpec("ready", render("models.probe_tool"), {"type": "object", "properties": {}}),),
)


async def probe(config: Config) -> str:
    """Describe in one line how the model answered. Raise AgentflowError if it did not."""
    timeout = min(config.settings.request_timeout, PROBE_SECONDS)
    settings = config.settings.model_copy(update={"outage_timeout": 0, "request_timeout": timeout})
    models = ModelRegistry(replace(config, settings=settings), ignore)
    try:
        model = models.get()
        await model.limits()  # This loads the client, which must not be timed.
        started = monotonic()
        reply = await model.reply(REQUEST)
        window = (await model.limits()).context_window
    finally:
        await models.close()
    tools = "called a tool" if reply.message.calls else "did not call the tool that it was given"
    size = f"{window:,} tokens" if window else "not known"
    return f"{reply.model} answered in {monotonic() - started:.1f} s and {tools}. Window: {size}."
