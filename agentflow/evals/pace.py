"""How long a run would have taken if its model had answered at a given pace.

Each model call is timed anew, and tools and checks keep their real times. The tasks are then
scheduled again, since at another pace they would finish in another order.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from agentflow.core import events as ev


@dataclass(frozen=True)
class Pace:
    seconds: float = 2.0  # For each call, before its first token.
    tokens_per_second: float = 60.0

    def gain(self, reply: ev.ModelReplied) -> float:
        """How much longer the call would have taken. It is negative if the model was slower."""
        return self.seconds + reply.usage.output_tokens / self.tokens_per_second - reply.seconds


@dataclass
class _Turn:
    work: float = 0.0
    check: float | None = None  # The merge queue's time on its result. None if it had none.


@dataclass(eq=False)
class _Job:
    needs: Sequence[str]
    started_early: bool = False  # It started on the candidates of its needs.
    turns: deque[_Turn] = field(default_factory=deque)


def paced_seconds(events: Sequence[ev.Event], pace: Pace, workers: int) -> float:
    """The supervisor and the workers take turns, so their times add up."""
    cuts, unfinished = [0], set[str | None]()
    for index, event in enumerate(events):
        was_idle = not unfinished
        if isinstance(event, ev.TasksAdded):
            unfinished |= {task.id for task in event.tasks}
        elif isinstance(event, ev.TaskFinished):
            unfinished.discard(event.task)
        if was_idle != (not unfinished):
            cuts.append(index)
    total, baseline = 0.0, _baseline_seconds(events)
    for number, (first, last) in enumerate(pairwise([*cuts, len(events) - 1])):
        part = events[first : last + 1]
        if number % 2:
            total += _schedule(_jobs(part, pace), workers, baseline - total)
        else:
            replies = (one for one in part if isinstance(one, ev.ModelReplied) and not one.task)
            total += part[-1].time - part[0].time + sum(map(pace.gain, replies))
    return round(total, 2)


def _baseline_seconds(events: Sequence[ev.Event]) -> float:
    """When the merge queue could first begin."""
    ended = events[0].time
    for event in events:
        if isinstance(event, ev.CheckStarted) and event.kind == "merge":
            break
        if isinstance(event, ev.CheckFinished) and event.kind == "baseline":
            ended = event.time
    return ended - events[0].time


def _jobs(events: Sequence[ev.Event], pace: Pace) -> dict[str, _Job]:
    jobs: dict[str, _Job] = {}
    began: dict[str, float] = {}  # The tasks that are in a turn, and since when.
    finished: set[str] = set()
    for event in events:
        name = event.task or ""
        match event:
            case ev.TasksAdded():
                jobs = {task.id: _Job(task.needs) for task in event.tasks} | jobs
            case ev.CheckFinished() if not name:
                for turn in (jobs[one].turns[-1] for one in event.tasks if one in jobs):
                    turn.check = (turn.check or 0) + event.seconds
            case ev.TaskStarted() | ev.TaskSentBack() if name not in began:
                jobs[name].started_early |= bool({*jobs[name].needs} & jobs.keys() - finished)
                jobs[name].turns.append(_Turn())
                began[name] = event.time
            case ev.ModelReplied() if name in began:
                jobs[name].turns[-1].work += pace.gain(event)
            case ev.TaskQueued() | ev.TaskFinished() if name in began:
                turn = jobs[name].turns[-1]
                turn.work += event.time - began.pop(name)
                turn.check = 0 if isinstance(event, ev.TaskQueued) else None
        if isinstance(event, ev.TaskFinished):
            finished.add(name)
    return {name: job for name, job in jobs.items() if job.turns}


def _schedule(jobs: dict[str, _Job], workers: int, queue_opens: float) -> float:
    """The time until the last task has merged. All that waits is checked as one batch."""
    now, idle = 0.0, list(jobs.values())
    working: dict[_Job, float] = {}
    queued: list[_Job] = []
    batch: list[_Job] = []
    queue_free = queue_opens

    def is_there(need: _Job, job: _Job) -> bool:
        is_candidate = len(need.turns) == 1 and need in (*queued, *batch)
        return not need.turns or (job.started_early and is_candidate)

    def end_turn(job: _Job) -> None:
        job.turns.popleft()
        idle[:0] = [job] * bool(job.turns)

    while any(job.turns for job in jobs.values()):
        for job in [*idle]:
            needs = (jobs[name] for name in job.needs if name in jobs)
            if len(working) < workers and all(is_there(need, job) for need in needs):
                idle.remove(job)
                working[job] = now + max(job.turns[0].work, 0)
        if queued and not batch and now >= queue_free:
            batch, queued = queued, []
            queue_free = now + max(job.turns[0].check or 0 for job in batch)
        now = min([*working.values(), *[queue_free] * bool(batch or queued)])
        if now >= queue_free:
            for job in batch:
                end_turn(job)
            batch = []
        for job in [job for job, end in working.items() if end <= now]:
            del working[job]
            if job.turns[0].check is None:
                end_turn(job)
            else:
                queued.append(job)
    return now
