"""Has the supervisor plan, and runs nothing."""

from contextlib import suppress
from secrets import token_hex

from agentflow.checks.detect import find_check
from agentflow.core.commands import Answer
from agentflow.core.events import Emit, Remark, ignore
from agentflow.core.threads import in_thread
from agentflow.engine.context import Extensions
from agentflow.engine.start import base_commit
from agentflow.git.repository import Repository
from agentflow.memory.store import Memories
from agentflow.planner.conversation import Plan, Planner, supervisor_model
from agentflow.settings.config import Config
from agentflow.store.spec import RunSpec


async def plan_only(config: Config, spec: RunSpec, extensions: Extensions, emit: Emit) -> Plan:
    repo = Repository.open(config.paths, config.environ, config.secrets)
    models = extensions.models(config, emit, middleware=extensions.middleware)
    model, check = supervisor_model(config, models), config.settings.check
    commit = base_commit(repo, config, ignore)
    if check is None and (found := await in_thread(find_check, repo, commit, spec.subfolder)):
        check = found.command

    async def assume(question: str, assumption: str) -> Answer:
        emit(Remark(text=f"The supervisor asks: {question} It assumes: {assumption}"))
        return Answer(granted=True)

    planner = Planner(
        config=config,
        spec=spec,
        repo=repo,
        run=f"plan-{token_hex(4)}",
        tip=lambda: commit,
        check=check or None,
        memories=Memories(config, emit),
        middleware=extensions.middleware,
        emit=emit,
        ask=assume,
    )
    planner.memories.prepare()
    try:
        await planner.connect(model, models)
        return await planner.plan()
    finally:
        with suppress(OSError):  # An external planner's checkout was in it.
            config.paths.worktrees_of(planner.run).rmdir()
        await planner.memories.close()
        await models.close()
