"""An ACP agent as a worker or a reviewer. It acts as the model in the built-in agent's loop."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import cast

from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.builtin import BuiltinAgent
from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.external_model import ExternalModel, ModelContext
from agentflow.core.agent import Turn
from agentflow.core.errors import AgentflowError, TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.threads import uninterrupted

# An ACP agent mostly calls one tool at a time, while a model's reply holds several calls.
_ROUNDS_FACTOR = 5
_CHECKPOINT_SECONDS = 20


@dataclass(frozen=True)
class AcpAgent:
    program: AcpProgram
    dependencies: AgentDependencies

    async def take_turn(self, turn: Turn) -> Outcome:
        role, model = self.program.role, await self._model(turn)
        rounds = role.max_rounds or self.dependencies.config.settings.max_rounds * _ROUNDS_FACTOR
        worker = role.model_copy(update={"max_rounds": rounds})
        try:
            return await BuiltinAgent(worker, self.dependencies, model).take_turn(turn)
        except BaseException as error:
            await model.close()
            if not isinstance(error, TaskFailed):  # The session checkpoints a failed task.
                await uninterrupted(_checkpoint(turn))
            raise

    async def _model(self, turn: Turn) -> ExternalModel:
        """One program takes all of a role's turns in an attempt, so that it remembers them."""
        session, program = turn.session, self.program
        if turn.role not in session.programs:
            context = ModelContext(
                session.shell.folder,
                session.state_folder / turn.role,
                session.emit,
                self.dependencies.models.budget,
                session.writing if program.preset.has_own_tools else nullcontext,
            )
            program = replace(program, sandbox=None) if session.task.in_place else program
            session.programs[turn.role] = await program.model(context)
        return cast(ExternalModel, session.programs[turn.role])


async def _checkpoint(turn: Turn) -> None:
    """A resume loads a session that remembers all its edits, so the files must keep them too."""
    with suppress(AgentflowError, OSError):
        async with asyncio.timeout(_CHECKPOINT_SECONDS):
            await turn.session.checkpoint(turn.role)
