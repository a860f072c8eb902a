"""One small request to an external agent, to show that it starts and is logged in."""

import asyncio
from dataclasses import replace
from pathlib import Path
from time import monotonic

from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.external import external_agent
from agentflow.agents.external_model import ModelContext
from agentflow.core.errors import TaskFailed
from agentflow.core.events import ignore
from agentflow.core.messages import Message, Usage
from agentflow.models.budget import RunBudget
from agentflow.models.probe import PROBE_SECONDS, REQUEST, ProbeResult
from agentflow.process import temporary_folder
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.schema import Role


async def probe_agent(role: Role, config: Config, *, send: bool) -> tuple[str, ProbeResult | None]:
    """What confines it, and how it answered if it was asked. Raise AgentflowError if it fails."""
    agent = external_agent(role, config, None)
    if not isinstance(agent, AcpProgram):
        return agent.require(), None
    if role.sandbox:
        agent = replace(agent, sandbox=create_sandbox(config).for_agents)
    return agent.require(), await _ask_in_empty_folder(agent) if send else None


async def _ask_in_empty_folder(program: AcpProgram) -> ProbeResult:
    title, started = program.preset.title, monotonic()
    request = replace(REQUEST, messages=(Message("system", ""), *REQUEST.messages))
    with temporary_folder() as private:
        (folder := Path(private, "work")).mkdir()
        budget = RunBudget(program.config.settings, Usage())
        model = await program.model(ModelContext(folder, Path(private, "state"), ignore, budget))
        try:
            async with asyncio.timeout(2 * PROBE_SECONDS):  # It has to start, too.
                reply = await model.reply(request)
            return ProbeResult(title, monotonic() - started, bool(reply.message.calls))
        except TimeoutError:
            cause, cure = f"{title} did not answer in time.", "See that it works on its own."
            raise TaskFailed(cause, cure, code="agent_hung") from None
        finally:
            await model.close()
