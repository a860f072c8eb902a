"""The runs that share one pull request: a first run, and all that follow it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.plan import SUCCEEDED
from agentflow.core.pull_requests import Feedback, Head
from agentflow.core.state import RunState
from agentflow.store.runs import RunStore, StoredRun


@dataclass(frozen=True)
class RelatedRuns:
    all: list[RunState]  # Oldest first, like `chain`.
    chain: list[RunState]  # The run in question, after those that it builds on.

    @classmethod
    def of(cls, store: RunStore, run: StoredRun) -> "RelatedRuns":
        stored, follows = {one.id: one for one in store.all()}, {}
        for name, one in stored.items():
            with suppress(InputError):  # A later version stored it.
                follows[name] = one.start().follows

        def chain(name: str) -> list[str]:
            earlier = follows.get(name)
            return [*chain(earlier), name] if earlier and earlier in follows else [name]

        own = chain(run.id)
        states = {name: stored[name].state() for name in follows if chain(name)[0] == own[0]}
        by_age = sorted(states.values(), key=lambda state: state.start.time)
        return cls(by_age, [states[name] for name in own])

    @property
    def published(self) -> ev.PullRequestOpened | None:
        events = (run.published for run in self.all if run.published)
        return max(events, key=lambda event: event.time, default=None)

    @property
    def heads(self) -> list[Head]:
        """The commits that this run's result has contained, oldest first.

        What an earlier run did after its follow-up began is left out.
        """
        heads = []
        for run, later in zip(self.chain, [*self.chain[1:], None], strict=True):
            if run.start.pr_head:
                heads.append(Head(run.start.pr_head, run.start.time, on_forge=True, taken_in=True))
            heads += [head for head in run.heads if not later or head.time < later.start.time]
        return heads

    @property
    def answered(self) -> set[str]:
        return {key for run in self.all for key in run.answered}

    def feedback_done(self) -> Iterator[tuple[RunState, Feedback]]:
        for run in self.chain:
            answer, items = run.end.answer if run.end else "", run.start.feedback
            # If the model used none of the labels, nothing shows which items it skipped. The run
            # then counts for all of them, unless a task was dropped.
            is_whole = not any(run.tasks_for(one) or one.paragraph_in(answer) for one in items)
            is_whole &= all(task.status != "dropped" for task in run.tasks.values())
            for item in items:
                if tasks := run.tasks_for(item):
                    is_done = all(run.tasks[name].status in SUCCEEDED for name in tasks)
                else:
                    is_covered = is_whole or bool(item.paragraph_in(answer))
                    is_done = run.status == "succeeded" and is_covered
                if is_done:
                    yield run, item
