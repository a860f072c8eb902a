"""Chooses where a run's work is done, and refuses what could not be done there."""

import resource
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.external import external_agent
from agentflow.agents.registry import roles_in_use
from agentflow.core.events import Emit, Remark
from agentflow.core.executor import Executor
from agentflow.core.protocols import Middleware, Tool
from agentflow.executors.local.executor import LocalExecutor
from agentflow.executors.temporal import policy
from agentflow.git.repository import Repository
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.store.spec import RunSpec
from agentflow.tools.skills import find_skills


def create_executor(
    config: Config,
    spec: RunSpec,
    repo: Repository | None,
    models: ModelRegistry,
    emit: Emit,
    tools: Sequence[Tool],
    middleware: Sequence[Middleware],
) -> Executor:
    _raise_open_file_limit(config.settings.count)
    if config.settings.temporal or config.settings.remote:
        policy.require_portable(config.settings, spec.tasks, has_code=bool(tools or middleware))
        assert repo
        policy.refuse_lfs(repo)
        policy.require_temporal()
        from agentflow.executors.temporal.executor import RemoteExecutor

        return RemoteExecutor(config, repo, models.budget, emit)
    sandbox = None if spec.in_place else create_sandbox(config)
    if sandbox:
        emit(Remark(text=sandbox.summary, topic="sandbox" if sandbox.enabled else None))
    dependencies = AgentDependencies(config, models, emit, sandbox, tools, middleware)
    _require_agents(dependencies, spec)
    return LocalExecutor(dependencies, repo, Path(spec.folder))


def _require_agents(dependencies: AgentDependencies, spec: RunSpec) -> None:
    """A missing key, skill or program is found now, and not when its task starts."""
    config, confinements, warnings = dependencies.config, [], []
    for role in roles_in_use(config.settings, spec.tasks):
        if role.external:
            agent = external_agent(role, config, dependencies.sandbox)
            confinements.append(agent.require())
            if spec.images and agent.image_warning:
                warnings.append(agent.image_warning)
        elif role.kind == "builtin":
            dependencies.models.get(role.model)
            dependencies.models.get(config.settings.summary_model or role.model)
        if role.skills:
            find_skills(config.paths.root, config.paths.user_settings, role.skills)
    if in_place := [task for task in spec.tasks if task.in_place]:
        unconfined = (role for role in roles_in_use(config.settings, in_place) if role.external)
        confinements += [external_agent(role, config, None).require() for role in unconfined]
    for text in dict.fromkeys(confinements):
        dependencies.emit(Remark(text=text))
    for text in dict.fromkeys(warnings):
        dependencies.emit(Remark(text=text, level="warning"))


def _raise_open_file_limit(workers: int) -> None:
    """An install opens hundreds of files, and the usual soft limit is only 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1024 + 256 * workers
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a ceiling below an unlimited `hard`.
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
