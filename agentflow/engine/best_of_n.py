"""Does a task several ways at once, and merges the best."""

from agentflow.core.errors import TaskFailed
from agentflow.core.task_groups import task_group
from agentflow.engine.attempt import Attempt


async def merge_best(attempts: list[Attempt]) -> Attempt:
    """Raise TaskFailed if no attempt can be merged."""
    failures: list[TaskFailed] = []
    scores: dict[Attempt, tuple[float, ...]] = {}

    async def work(attempt: Attempt) -> None:
        try:
            scores[attempt] = await attempt.work_and_score()
        except TaskFailed as failure:
            failures.append(failure)

    attempts[0].announce()
    async with task_group() as group:
        for attempt in attempts:
            group.create_task(work(attempt))
    finished = [attempt for attempt in attempts if attempt in scores]
    # An attempt that changed nothing breaks no test, so it must not beat one that did the work.
    finished = [one for one in finished if one.result and one.result.changed] or finished
    for attempt in sorted(finished, key=scores.__getitem__, reverse=True):
        try:
            return await attempt.run()
        except TaskFailed as failure:
            failures.insert(0, failure)
    raise failures[0]
