"""How far an attempt has come, as its checkpoint tells, and the records that advance it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agentflow.core.agent import Conversation
from agentflow.core.checkpoints import Saved
from agentflow.core.executor import Record, Rejection
from agentflow.core.messages import Message
from agentflow.core.outcomes import Outcome
from agentflow.store.codec import decode_message


def fault_record(fault: Rejection) -> Record:
    return {"kind": "fault", "fault": fault}


@dataclass
class AttemptState:
    commit: str | None = None
    base: str | None = None  # The commit of the run's branch that `commit` has merged.
    saved: Saved | None = None  # The work that `commit` lacks.
    large_commit: str | None = None  # The commit that added large files, to deliver them.
    moves: int = 0  # How often saved files have stayed behind on another machine.
    edited: bool = False  # Whether the user has had a hand in the files.
    unread: list[str] = field(default_factory=list)  # Notices that cannot be worked out again.
    heard: int = 0
    seen: list[str] = field(default_factory=list)  # The files read, in order.
    repairs: int = 0
    fault: Rejection | None = None  # Found, and not yet put to the agent.
    request: str | None = None  # What began this turn.
    # This turn's finished steps. "0.2" is the third role that the turn's first role asked.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    conversations: dict[str, Conversation] = field(
        default_factory=lambda: defaultdict(Conversation)
    )
    _stored: dict[str, list[Message]] = field(default_factory=dict)
    _stored_seen: int = 0

    @classmethod
    def of(cls, records: Iterable[Record]) -> "AttemptState":
        progress = cls()
        for record in records:
            progress._read(record)
        progress._stored = {role: [*c.messages] for role, c in progress.conversations.items()}
        progress._stored_seen = len(progress.seen)
        return progress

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

    def add_fault(self, fault: Rejection) -> Record:
        self.fault, self.repairs = fault, self.repairs + 1
        if fault.of_new_tasks:
            for conversation in self.conversations.values():
                conversation.new_tasks = []
        return fault_record(fault)

    def begin_turn(self, request: str) -> Record:
        self.fault, self.request, self.outcomes = None, request, {}
        return {"kind": "turn", "request": request, **self._position()}

    def store(self, role: str, step: str | None = None) -> Record:
        """A record of what is new in the role's conversation, and of the outcome of `step`."""
        conversation = self.conversations[role]
        pairs = zip(self._stored.get(role, ()), conversation.messages, strict=False)
        same = [stored is message for stored, message in pairs]
        kept = same.index(False) if False in same else len(same)
        self._stored[role] = [*conversation.messages]
        seen, self._stored_seen = self.seen[self._stored_seen :], len(self.seen)
        return {
            "kind": "round",
            "role": role,
            "kept": kept,
            "seen": seen,
            "conversation": {**vars(conversation), "messages": conversation.messages[kept:]},
            "outcomes": {step: self.outcomes[step]} if step else {},
            **self._position(),
        }

    def store_position(self) -> Record:
        """A record of a change to the files between two turns."""
        return {"kind": "position", **self._position()}

    def _position(self) -> dict[str, Any]:
        return {
            "commit": self.commit,
            "base": self.base,
            "heard": self.heard,
            "saved": self.saved and vars(self.saved),
            "large_commit": self.large_commit,
            "moves": self.moves,
            "edited": self.edited,
            "unread": [*self.unread],
        }

    def _read(self, record: Record) -> None:
        if record["kind"] == "fault":
            self.add_fault(Rejection(**record["fault"]))
            return
        self.commit, self.base, self.heard = record["commit"], record["base"], record["heard"]
        self.saved = Saved(**record["saved"]) if record.get("saved") else None
        self.large_commit, self.edited = record.get("large_commit"), record.get("edited", False)
        self.unread, self.moves = [*record.get("unread", ())], record.get("moves", 0)
        if record["kind"] == "position":
            return
        if record["kind"] == "turn":
            self.begin_turn(record["request"])
            return
        stored = record["conversation"]
        messages = self.conversations[record["role"]].messages
        messages[record["kept"] :] = map(decode_message, stored["messages"])
        self.conversations[record["role"]] = Conversation(
            **{**stored, "messages": messages, "tools": [*stored["tools"]]}
        )
        self.seen += record["seen"]
        self.outcomes |= {step: Outcome(**fields) for step, fields in record["outcomes"].items()}
