"""What an agent is given, and what it must do."""

import json
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentflow.core.events import Event
from agentflow.core.messages import Image, Message
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """What a worker knows of the run beyond its own task."""

    run: str
    goal: str = ""
    plan: str = ""
    notes: str = ""
    check: str | None = None
    failing: str = ""  # The tests that fail where the task starts, if that is known by then.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    # By task id. It has every task that this one builds on, and may have others.
    earlier: Mapping[str, Outcome] = field(default_factory=dict)
    memories: str = ""
    images: tuple[Image, ...] = ()


@dataclass
class Conversation:
    """One role's side of one task, across all its turns. It is stored at each checkpoint."""

    messages: list[Message] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # Those that `find_tools` made callable.
    rounds: int = 0
    earlier_rounds: int = 0  # Those before this turn, which has a limit of its own.
    open: bool = False  # Whether `messages` has this turn's request already.
    output: Any = None
    new_tasks: list[str | dict[str, Any]] = field(default_factory=list)
    tests_changed: str = ""

    def carry(self, outcome: Outcome) -> Outcome:
        """What the tags of an earlier turn held stands until the role gives others."""
        self.output = self.output if outcome.output is None else outcome.output
        self.new_tasks = outcome.new_tasks or self.new_tasks
        self.tests_changed = outcome.tests_changed or self.tests_changed
        return Outcome(outcome.summary, self.output, self.new_tasks, self.tests_changed)


class TaskSession(Protocol):
    """The folder that a task is done in, and the way to the rest of the run."""

    @property
    def task(self) -> Task: ...

    @property
    def briefing(self) -> RunInfo: ...

    @property
    def shell(self) -> Shell: ...

    def emit(self, event: Event) -> None: ...

    async def approve(self, subject: str) -> bool: ...

    async def install(self, force: bool = False) -> CommandResult | None:
        """Run the set-up command, if there is one and this folder needs it."""

    def saw(self, path: str) -> None:
        """Note that the agent has read this file, so that it is told when the file changes."""

    def wrote(self, path: str | None = None) -> None:
        """Note that this file may have changed. With no path, any file may have."""

    def writing(self) -> AbstractAsyncContextManager[None]:
        """Surrounds a program that writes files for the agent, and does not say which."""

    async def notices(self) -> list[str]:
        """Tell the others what has changed here, and take what is new from them and the user."""

    async def checkpoint(self, role: str) -> None:
        """Commit the folder and store the role's conversation. A resume starts from here."""

    async def end_round(self, role: str) -> None:
        """Checkpoint, and bring the folder up to the run's branch if that is clean."""

    async def ask(self, role: str, request: str | None) -> Outcome:
        """Give another role a turn in this folder. A resume does not repeat a finished turn."""

    async def review(self, role: str, work: Outcome) -> Outcome:
        """Like `ask`, but the role is shown the work so far and is to judge it."""


@dataclass(frozen=True)
class Turn:
    desk: TaskSession
    role: str
    conversation: Conversation
    # None if the task itself is all there is to do. Else a failed check, a conflict or the words
    # of another role. It can come with a role's first turn too, when `conversation` is empty.
    request: str | None = None
    reviewing: Outcome | None = None  # Set if the role is to judge this work, and not to do it.


class Agent(Protocol):
    async def work(self, job: Turn) -> Outcome:
        """Take one turn, up to a final reply. Raise TaskFailed if the task cannot be done."""


def task_text(task: Task) -> str:
    """The task as any agent is told it."""
    lines = [f"Task {task.id}: {task.goal}"]
    if task.files:
        lines.append(f"Files to change: {', '.join(task.files)}")
    if task.check:
        lines.append(f"This must pass when you finish: {task.check}")
    if task.input is not None:
        lines.append(f"Input: {json.dumps(task.input, ensure_ascii=False)}")
    return "\n\n".join(lines)
