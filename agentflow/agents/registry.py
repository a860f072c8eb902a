"""Turns a role into the agent that plays it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from agentflow.agents.acp.agent import AcpAgent
from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.builtin import BuiltinAgent
from agentflow.agents.command import CommandAgent
from agentflow.agents.composite import GroupAgent, HandoffAgent, LoopAgent
from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.external import external_agent
from agentflow.compat.agentork.agent import AgentOrkAgent
from agentflow.core.agent import Agent
from agentflow.core.errors import InputError
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.settings.cross_validation import PRESETS
from agentflow.settings.schema import BUILTIN, Role, Settings


def _external(role: Role, dependencies: AgentDependencies) -> Agent:
    agent = external_agent(role, dependencies.config, dependencies.sandbox)
    return AcpAgent(agent, dependencies) if isinstance(agent, AcpProgram) else agent


# A role's kind is the one of `settings.schema.ROLE_KINDS` that it sets.
AGENT_KINDS: dict[str, Callable[[Role, AgentDependencies], Agent]] = {
    "builtin": BuiltinAgent,
    "command": CommandAgent,
    "loop": LoopAgent,
    "handoff": HandoffAgent,
    "group": GroupAgent,
    "preset": _external,
    "acp": _external,
    "agentork": lambda role, dependencies: AgentOrkAgent(role, dependencies.config),
}
COMMAND_KINDS = ("command", "agentork")  # No model takes part.
ANY_TASK = Task(id="any", goal="")  # It names no role, and so gets the default ones.


def create_agent(role: Role, dependencies: AgentDependencies) -> Agent:
    return AGENT_KINDS[role.kind](role, dependencies)


def find_role(settings: Settings, name: str) -> Role:
    """The role of that name, or else the preset. The empty name is the built-in agent."""
    if name in settings.agents:
        return settings.agents[name]
    if name in PRESETS:
        return Role(preset=name)
    if name in ("", BUILTIN):
        return Role()
    cure = f"The roles are: {listing(list(settings.agents)) or 'none'}."
    raise InputError(f"There is no role {name!r}.", cure, code="unknown_role")


def attempt_roles(settings: Settings, task: Task) -> list[str]:
    """The role of each of the task's attempts. One that the task names outranks the run's list."""
    own = task.agent or settings.agent or ""
    attempts = 1 if task.in_place else task.attempts or settings.attempts
    if isinstance(attempts, int):
        return [own] * attempts
    return [own] if task.agent and not task.attempts else attempts


def task_roles(settings: Settings, task: Task = ANY_TASK) -> dict[str, Role]:
    """The roles that work on the task, by the names that users see. By default, on any task."""
    return {name or BUILTIN: find_role(settings, name) for name in attempt_roles(settings, task)}


def planning_role(settings: Settings) -> Role | None:
    """The external agent that plans, if no model does. The default agent needs no other key."""
    if settings.supervisor.agent:
        return find_role(settings, settings.supervisor.agent)
    default = find_role(settings, settings.agent or attempt_roles(settings, ANY_TASK)[0])
    return default if default.external and not settings.supervisor.model else None


def expand_roles(settings: Settings, names: Iterable[str]) -> Iterator[Role]:
    """These roles, and all that they are made of."""
    for name in names:
        role = find_role(settings, name)
        yield role
        yield from expand_roles(settings, role.members)


def roles_in_use(settings: Settings, tasks: Sequence[Task] = ()) -> Iterator[Role]:
    """Every role that may get work. With no tasks given, that is all, the default one first."""
    names = [name for task in tasks or [ANY_TASK] for name in attempt_roles(settings, task)]
    names += [] if tasks else settings.agents
    return expand_roles(settings, dict.fromkeys([*names, *filter(None, [settings.review])]))


def reads_notices(settings: Settings, name: str) -> bool:
    """A plain command reads no notices, so giving it another turn would only repeat its work."""
    return not any(role.kind in COMMAND_KINDS for role in expand_roles(settings, [name]))
