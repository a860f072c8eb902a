"""A run's time at a stated pace does not depend on how fast its model really was."""

import pytest

from agentflow.core import events as ev
from agentflow.core.messages import Usage
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import Task
from agentflow.evals.pace import Pace, paced_seconds


class Journal:
    """Its tasks take turns in real time, as if one slow reader answered them all."""

    def __init__(self, model_seconds):
        self.events, self.now, self.model_seconds = [], 0, model_seconds
        self.add(ev.Remark(text="Start."))

    def add(self, event, after=0):
        self.now += after
        event.time = self.now
        self.events.append(event)

    def call(self, task, tokens):
        usage, took = Usage(output_tokens=tokens), self.model_seconds
        self.add(ev.ModelReplied(task=task, model="m", text="", usage=usage, seconds=took), took)

    def plan(self, **needs):
        self.call(None, 60)
        tasks = [Task(id=name, goal=name, needs=needed) for name, needed in needs.items()]
        self.add(ev.TasksAdded(tasks=tasks, origin="plan-1"))

    def turn(self, begin, tokens):
        """One call, a second of tools, and a check of five seconds."""
        self.add(begin)
        self.call(begin.task, tokens)
        self.add(ev.TaskQueued(task=begin.task, commit="c", outcome=Outcome("")), 1)
        facts = {"command": "", "passed": True, "output": "", "seconds": 5}
        self.add(ev.CheckFinished(kind="merge", tasks=(begin.task,), **facts), 5)

    def task(self, name, tokens, repair=None):
        self.turn(ev.TaskStarted(task=name), tokens)
        if repair:
            self.turn(ev.TaskSentBack(task=name, reason="", evidence=""), repair)
        self.add(ev.TaskFinished(task=name, status="merged"))

    def seconds(self, workers):
        self.call(None, 120)
        return paced_seconds(self.events, Pace(), workers)


PLAN_AND_REVIEW = 3 + 4


@pytest.mark.parametrize("model_seconds", [0, 1, 300])
@pytest.mark.parametrize(
    ("needs", "workers", "repair", "expected"),
    [
        ((), 2, None, 23 + 5),
        ((), 1, None, 13 + 23 + 5),
        (("a",), 2, None, 13 + 5 + 23 + 5),
        ((), 2, 1_200, 13 + 5 + 23 + 5),
    ],
    ids=["at once", "one worker", "a chain", "a repair"],
)
def test_the_time_follows_the_critical_path(model_seconds, needs, workers, repair, expected):
    journal = Journal(model_seconds)
    journal.plan(a=(), b=needs)
    journal.task("a", 600, repair)
    journal.task("b", 1_200)
    assert journal.seconds(workers) == PLAN_AND_REVIEW + expected


def test_tasks_that_wait_together_share_a_check_which_waits_for_the_baseline():
    journal = Journal(100)
    facts = {"command": "", "passed": True, "output": "", "seconds": 50}
    journal.events.append(ev.CheckFinished(kind="baseline", time=50, **facts))
    journal.plan(a=(), b=())
    journal.task("a", 60)
    journal.task("b", 600)
    assert journal.seconds(2) == 50 + 5 + 4
