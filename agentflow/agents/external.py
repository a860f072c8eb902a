"""Another coding agent, which plays a role or plans."""

from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.aider import Aider
from agentflow.sandbox.factory import Sandbox, create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.schema import Role

ExternalAgent = AcpProgram | Aider


def external_agent(role: Role, config: Config, sandbox: Sandbox | None) -> ExternalAgent:
    if role.preset == "aider":
        return Aider(role, config)
    return AcpProgram(role, config, sandbox.for_agents if sandbox and role.sandbox else None)


def require_external(role: Role, config: Config) -> ExternalAgent:
    """For use outside a task. Raise InputError if it cannot work here."""
    confined = role.sandbox and role.preset != "aider"
    agent = external_agent(role, config, create_sandbox(config) if confined else None)
    agent.require()
    return agent
