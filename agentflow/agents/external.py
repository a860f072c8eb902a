"""Creates the external coding agent of a role, which works on tasks or plans them."""

from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.aider import Aider
from agentflow.sandbox.factory import Sandbox, create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.schema import Role

ExternalAgent = AcpProgram | Aider

# The presets that do not speak ACP. Each has a class of its own.
_WITHOUT_ACP: dict[str, type[ExternalAgent]] = {Aider.name: Aider}


def external_agent(role: Role, config: Config, sandbox: Sandbox | None) -> ExternalAgent:
    agent_class = _WITHOUT_ACP.get(role.preset or "", AcpProgram)
    return agent_class(role, config, sandbox.for_agents if sandbox and role.sandbox else None)


def require_external(role: Role, config: Config) -> ExternalAgent:
    """Create the agent for use outside a task. Raise InputError if it cannot work here."""
    agent = external_agent(role, config, create_sandbox(config) if role.sandbox else None)
    agent.require()
    return agent
