"""What an agent is given, and what it must do."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from agentflow.core.commands import Answer
from agentflow.core.events import Event
from agentflow.core.messages import Image, Message
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.state import TaskState


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """What a worker knows of the run beyond its own task."""

    run: str
    goal: str = ""
    earlier_goals: tuple[str, ...] = ()  # Of the runs that this one follows, oldest first.
    user_said: str = ""  # What the user has since told the supervisor.
    commit_subjects: tuple[str, ...] = ()  # The repository's latest, as examples of its style.
    plan: str = ""
    notes: str = ""
    folder: str = ""  # The subfolder in which the run was started.
    check: str | None = None
    setup: str = ""  # The setup command that the `setup` conversation has found.
    failing: str = ""  # The tests that fail where the task starts, if that is known by then.
    inputs: Mapping[str, Any] = field(default_factory=dict)
    needs: Mapping[str, Outcome] = field(default_factory=dict)  # By the needed task's id.
    memories: str = ""
    can_ask: bool = False  # Whether an agent's question waits for the user.
    images: tuple[Image, ...] = ()


@dataclass
class Conversation:
    """One role's side of one task, across all its turns. It is stored at each checkpoint."""

    messages: list[Message] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # Those that `find_tools` made callable.
    rounds: int = 0
    earlier_rounds: int = 0  # They do not count against this turn's limit of rounds.
    open: bool = False  # Whether `messages` has this turn's request already.
    output: Any = None
    new_tasks: list[str | dict[str, Any]] = field(default_factory=list)
    tests_changed: str = ""
    commit_message: str = ""

    def with_earlier_tags(self, outcome: Outcome) -> Outcome:
        """What a reply's tags said stays in force until a later reply has the same tag."""
        self.output = self.output if outcome.output is None else outcome.output
        self.new_tasks = outcome.new_tasks or self.new_tasks
        self.tests_changed = outcome.tests_changed or self.tests_changed
        self.commit_message = outcome.commit_message or self.commit_message
        return Outcome(
            outcome.summary, self.output, self.new_tasks, self.tests_changed, self.commit_message
        )


class Closable(Protocol):
    async def close(self) -> None: ...


class TaskSession(Protocol):
    """The folder that a task is done in, and the agent's access to the rest of the run."""

    task: Task
    run_info: RunInfo
    shell: Shell
    # External agents by role. They keep running between turns, until the attempt ends.
    programs: dict[str, Closable]

    @property
    def state_folder(self) -> Path:
        """For an agent's own files. It lasts through a resume, and commands cannot read it."""

    def emit(self, event: Event) -> None: ...

    async def ask_user(self, subject: str, assumption: str | None = None) -> Answer:
        """Ask for approval, or for an answer if `assumption` is given.

        In the second case, `granted` means that the agent is to go on with its assumption.
        """

    async def install(self, force: bool = False) -> CommandResult | None:
        """Run the setup command, if there is one and this folder needs it."""

    def mark_read(self, path: str) -> None:
        """Note that the agent has read this file, so that it is told when the file changes."""

    def mark_written(self, path: str | None = None) -> None:
        """Note that this file may have changed. With no path, any file may have."""

    def writing(self) -> AbstractAsyncContextManager[None]:
        """Surround a program that writes files for the agent, and does not say which."""

    async def notices(self) -> list[str]:
        """Tell the run what has changed here, and take what is new from others and the user."""

    async def checkpoint(self, role: str) -> None:
        """Commit the folder and store the role's conversation. A resume starts from here."""

    async def end_round(self, role: str) -> None:
        """Checkpoint, and merge the run's branch into the folder if nothing conflicts."""

    async def run_turn(self, role: str, request: str | None) -> Outcome:
        """Give another role a turn in this folder. A resume does not repeat a finished turn."""

    async def review(self, role: str, work: Outcome) -> Outcome:
        """Like `run_turn`, but the role is shown the work so far and is to judge it."""

    async def run_parts(self, parts: Sequence[Task], name: str) -> list[TaskState]:
        """Have the scheduler run these parts of the task. A `name` is run only once."""


@dataclass(frozen=True)
class Turn:
    session: TaskSession
    role: str
    conversation: Conversation
    # None if the task itself is all there is to do. Otherwise it holds a failed check, a conflict
    # or another role's words. A role's first turn can have one too.
    request: str | None = None
    reviewing: Outcome | None = None  # Set if the role is to judge this work, and not to do it.


class Agent(Protocol):
    async def take_turn(self, turn: Turn) -> Outcome:
        """Work up to a final reply. Raise TaskFailed if the task cannot be done."""
