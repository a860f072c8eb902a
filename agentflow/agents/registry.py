"""Turns a role's name into the agent that plays it."""

from collections.abc import Iterable, Iterator

from agentflow.agents.builtin import AgentDependencies, BuiltinAgent
from agentflow.agents.command import CommandAgent
from agentflow.agents.composite import GenerateAndVerify, Group, Handoff
from agentflow.agents.external import ExternalAgent
from agentflow.agents.presets import PRESETS
from agentflow.compat.agentork.agent import StageAgent
from agentflow.compat.agentork.nodes import Stage
from agentflow.core.agent import Agent
from agentflow.core.errors import InputError
from agentflow.core.text import listing
from agentflow.settings.schema import Role, Settings


def find_role(settings: Settings, name: str) -> Role:
    """The role of that name, or else the preset. The empty name is the built-in worker."""
    if name in PRESETS and name not in settings.agents:
        return Role(preset=name)
    if name and name not in settings.agents:
        cure = f"The roles are: {listing(list(settings.agents)) or 'none'}."
        raise InputError(f"There is no role {name!r}.", cure)
    return settings.agents[name] if name else Role()


def create_agent(name: str, equipment: AgentDependencies) -> Agent:
    settings = equipment.config.settings
    role = find_role(settings, name)
    members = {member: find_role(settings, member).description for member in role.members}
    if role.loop:
        return GenerateAndVerify(role.loop.generate, role.loop.verify, role.max_turns)
    if role.handoff:
        return Handoff(members, role.max_turns)
    if role.group:
        return Group(members, role.max_turns)
    if role.command:
        return CommandAgent(role, equipment.config)
    if role.preset:
        return ExternalAgent(role, equipment.config)
    if role.agentork:
        return StageAgent(Stage.model_validate(role.agentork), equipment.config)
    return BuiltinAgent(role, equipment)


def expand_roles(settings: Settings, names: Iterable[str]) -> Iterator[Role]:
    """These roles, and all that they are made of."""
    for name in names:
        role = find_role(settings, name)
        yield role
        yield from expand_roles(settings, role.members)
