"""An attempt's progress, rebuilt from its checkpoint, and the records that add to that."""

from collections import defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from agentflow.core.agent import Conversation
from agentflow.core.checkpoints import (
    CheckpointRecord,
    Position,
    RejectionRecord,
    RoundRecord,
    TurnRecord,
)
from agentflow.core.messages import Message
from agentflow.core.outcomes import CONFLICT_CODES, Outcome, Rejection


def position_of(position: Position) -> dict[str, Any]:
    return {one.name: copy(getattr(position, one.name)) for one in fields(Position)}


@dataclass
class AttemptState(Position):
    seen: list[str] = field(default_factory=list)  # The files read, in order.
    repairs: int = 0  # Those that count towards `max_repairs`.
    rejected_for: set[str] = field(default_factory=set)  # The codes of its rejections so far.
    has_merged: bool = False  # It was reopened after its work had merged.
    rejection: Rejection | None = None  # Set until the agent is asked to repair it.
    request: str | None = None  # What began this turn.
    # This turn's finished steps. The key "0.2" is the third role that the first role called on.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    conversations: dict[str, Conversation] = field(
        default_factory=lambda: defaultdict(Conversation)
    )
    _stored: dict[str, list[Message]] = field(default_factory=dict)
    _stored_seen: int = 0

    @classmethod
    def replay(cls, records: Iterable[CheckpointRecord]) -> Self:
        state = cls()
        for record in records:
            state._apply(record)
        state._stored = {role: [*one.messages] for role, one in state.conversations.items()}
        state._stored_seen = len(state.seen)
        return state

    @property
    def rounds(self) -> int:
        return sum(conversation.rounds for conversation in self.conversations.values())

    @property
    def new_tasks(self) -> list[str | dict[str, Any]]:
        """What any of the task's roles has asked for."""
        asked: list[str | dict[str, Any]] = []
        for conversation in self.conversations.values():
            asked += [task for task in conversation.new_tasks if task not in asked]
        return asked

    def reject(self, rejection: Rejection) -> RejectionRecord:
        # A further conflict means that another task has merged first, which is no fault of its own.
        lost_race = rejection.code in CONFLICT_CODES and self.rejected_for & {*CONFLICT_CODES}
        counts = not (lost_race or rejection.code == "need_changed")
        self.rejection, self.repairs = rejection, self.repairs + counts
        self.rejected_for.add(rejection.code)
        self.has_merged |= rejection.after_merge
        if rejection.reopened:
            self.repairs, self.rejected_for = 0, set()
            for conversation in self.conversations.values():
                conversation.open = False
        if rejection.of_new_tasks or rejection.after_merge:
            for conversation in self.conversations.values():
                conversation.new_tasks = []
        return RejectionRecord(rejection)

    def begin_turn(self, request: str) -> TurnRecord:
        self.rejection, self.request, self.outcomes = None, request, {}
        return TurnRecord(request=request, **position_of(self))

    def round_record(self, role: str, step: str | None = None) -> RoundRecord:
        """What is new in the role's conversation, and the outcome of `step`."""
        conversation = self.conversations[role]
        pairs = zip(self._stored.get(role, ()), conversation.messages, strict=False)
        same = [stored is message for stored, message in pairs]
        kept = same.index(False) if False in same else len(same)
        self._stored[role] = [*conversation.messages]
        seen, self._stored_seen = self.seen[self._stored_seen :], len(self.seen)
        return RoundRecord(
            role=role,
            kept=kept,
            conversation=replace(conversation, messages=conversation.messages[kept:]),
            seen=seen,
            outcomes={step: self.outcomes[step]} if step else {},
            **position_of(self),
        )

    def _apply(self, record: CheckpointRecord) -> None:
        if isinstance(record, Position):
            vars(self).update(position_of(record))
        match record:
            case RejectionRecord():
                self.reject(record.rejection)
            case TurnRecord():
                self.begin_turn(record.request)
            case RoundRecord(role=role, conversation=new):
                messages = self.conversations[role].messages
                messages[record.kept :] = new.messages
                self.conversations[role] = replace(new, messages=messages, tools=[*new.tools])
                self.seen += record.seen
                self.outcomes |= record.outcomes
