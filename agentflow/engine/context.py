"""What every part of a live run can reach."""

from dataclasses import dataclass

from agentflow.core import events as ev
from agentflow.core.executor import Executor
from agentflow.core.state import RunState
from agentflow.engine.questions import Approvals
from agentflow.git.repository import Repository
from agentflow.memory.store import Memories
from agentflow.settings.config import Config
from agentflow.settings.schema import Settings
from agentflow.store.journal import Journal
from agentflow.store.spec import RunSpec


@dataclass(frozen=True)
class RunContext:
    config: Config
    request: RunSpec
    journal: Journal
    executor: Executor
    approvals: Approvals
    memories: Memories
    repo: Repository | None  # None if every task runs in place.

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def state(self) -> RunState:
        return self.journal.state

    def emit(self, event: ev.Event) -> None:
        self.journal.emit(event)

    def warn(self, text: str) -> None:
        if text not in self.state.warnings:
            self.emit(ev.Remark(text=text, level="warning"))
