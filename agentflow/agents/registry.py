"""Turns a role into the agent that plays it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from agentflow.agents.builtin import BuiltinAgent
from agentflow.agents.command import CommandAgent
from agentflow.agents.composite import GroupAgent, HandoffAgent, LoopAgent
from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.external import ExternalAgent
from agentflow.agents.presets import PRESETS
from agentflow.compat.agentork.agent import AgentOrkAgent
from agentflow.core.agent import Agent
from agentflow.core.errors import InputError
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.settings.schema import Role, Settings

# A role's kind is the one of `settings.schema.ROLE_KINDS` that it sets.
AGENT_KINDS: dict[str, Callable[[Role, AgentDependencies], Agent]] = {
    "builtin": BuiltinAgent,
    "command": CommandAgent,
    "loop": LoopAgent,
    "handoff": HandoffAgent,
    "group": GroupAgent,
    "preset": lambda role, dependencies: ExternalAgent(role, dependencies.config),
    "agentork": lambda role, dependencies: AgentOrkAgent(role, dependencies.config),
}
COMMAND_KINDS = ("command", "agentork")  # No model takes part.


def create_agent(role: Role, dependencies: AgentDependencies) -> Agent:
    return AGENT_KINDS[role.kind](role, dependencies)


def find_role(settings: Settings, name: str) -> Role:
    """The role of that name, or else the preset. The empty name is the built-in agent."""
    if name in PRESETS and name not in settings.agents:
        return Role(preset=name)
    if name and name not in settings.agents:
        cure = f"The roles are: {listing(list(settings.agents)) or 'none'}."
        raise InputError(f"There is no role {name!r}.", cure, code="unknown_role")
    return settings.agents[name] if name else Role()


def expand_roles(settings: Settings, names: Iterable[str]) -> Iterator[Role]:
    """These roles, and all that they are made of."""
    for name in names:
        role = find_role(settings, name)
        yield role
        yield from expand_roles(settings, role.members)


def roles_in_use(settings: Settings, tasks: Sequence[Task] = ()) -> Iterator[Role]:
    """Every role that may get work. With no tasks given, that is all, the default one first."""
    default = settings.agent or ""
    names = [task.agent or default for task in tasks] or [default, *settings.agents]
    return expand_roles(settings, dict.fromkeys([*names, *filter(None, [settings.review])]))


def reads_notices(settings: Settings, name: str) -> bool:
    """A plain command reads none, so another turn would only do its work twice."""
    return not any(role.kind in COMMAND_KINDS for role in expand_roles(settings, [name]))
