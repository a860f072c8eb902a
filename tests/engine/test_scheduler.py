"""What runs follows from the run's state, and from nothing else."""

import random
from dataclasses import replace

import pytest

from agentflow.core import events as ev
from agentflow.core.plan import Task
from agentflow.core.state import RunState
from agentflow.engine.scheduler import ready_tasks
from tests.support.runs import Cues, run_flow, task, write


def empty_state():
    place = dict.fromkeys(["base", "branch", "model"])
    return RunState(ev.RunStarted(format=0, run="r", goal="", folder="", workers=1, **place))


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_endings_runs_each_task_after_its_needs_and_within_its_limit(seed):
    dice, state, limit = random.Random(seed), empty_state(), seed % 3 + 1
    tasks = [Task(id="whole", goal="", limit=limit)]
    for number in range(15):
        needs = [one.id for one in tasks[1:] if not one.parent and dice.random() < 0.2]
        part = Task(id=f"t{number}", goal="", parent="whole")
        tasks.append(part if dice.random() < 0.4 else replace(part, parent=None, needs=(*needs,)))
    state.apply(ev.TasksAdded(tasks=tasks, origin="flow"))
    ended = set()

    while ready := [one.task for one in ready_tasks(state)]:
        waiting = [one for one in tasks if one.id not in ended]
        free = [one for one in waiting if not one.parent and ended.issuperset(one.needs)]
        assert set(ready) == {*free, *[one for one in waiting if one.parent][:limit]}
        ended.add(name := dice.choice(ready).id)
        state.apply(ev.TaskFinished(task=name, status=dice.choice(["merged", "failed"])))

    assert ended == {one.id for one in tasks}


def test_a_change_of_plan_reaches_tasks_that_wait_and_tasks_that_run(repo):
    class ChangingThePlan(Cues):
        def __call__(self, event):
            super().__call__(event)
            if isinstance(event, ev.RoundFinished) and "change" not in self.run.state.origins:
                plan = self.run.state.plan
                tasks = [replace(plan[name], goal=f"New {name}.") for name in "ab"]
                self.context.add_tasks(tasks, "change")

        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "run" and value:
                self.context = value._context

    def first_reply(request):
        return write("new" if "Task a: New a." in request.text else "old", "")

    script = {"a": [first_reply, "Done."], "b": ["Done."]}
    tasks = [task("a"), task("b", needs=["a"])]

    ran = run_flow(repo, tasks, script, cues=ChangingThePlan(), iterations=1)

    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "new"])
    assert [request.last.split("\n")[0] for request in ran.asked("b")] == ["Task b: New b."]
    assert ran.show("old", f"{ran.report['branch']}-a") == ""
