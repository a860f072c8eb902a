"""One small request, to show that the model can be used."""

from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class ProbeResult:
    name: str
    seconds: float
    called_tool: bool
    window: int | None = None

    def __str__(self) -> str:
        tools = "called a tool" if self.called_tool else "did not call the tool that it was given"
        window = f" Its context window is {self.window:,} tokens." if self.window else ""
        return f"{self.name} answered in {self.seconds:.1f} s and {tools}.{window}"


async def probe(config: Config) -> ProbeResult:
    """Raise AgentflowError if the model does not answer."""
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
    return ProbeResult(reply.model, monotonic() - started, bool(reply.message.calls), window)
