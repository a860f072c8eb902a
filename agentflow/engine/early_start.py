"""Which tasks may start on work that the merge queue is still checking."""

from agentflow.agents.registry import attempt_roles, expand_roles, reads_notices
from agentflow.core.plan import Task
from agentflow.core.templating import references
from agentflow.engine.context import RunContext


def needs_approval(context: RunContext, task: Task) -> bool:
    roles = expand_roles(context.settings, attempt_roles(context.settings, task))
    return task.approval or (not task.for_each and any(role.approval for role in roles))


def may_build_on_candidates(context: RunContext, task: Task) -> bool:
    """A candidate may be refused, so the task must be one that can be corrected or thrown away."""
    if task.in_place or task.for_each or needs_approval(context, task):
        return False
    roles = attempt_roles(context.settings, task)
    return len(roles) == 1 and reads_notices(context.settings, roles[0])


def may_start_early(context: RunContext, task: Task) -> bool:
    """Whether it may start before its needs have merged.

    It may not if it refers to their output, which a repair could still change.
    """
    needs = [need.task for need in context.state.needs_of(task) if not need.settled]
    fields = [task.goal, task.check, task.input, list(task.files)]
    return (
        may_build_on_candidates(context, task)
        and all(need.on_error == "stop" and _has_one_attempt(context, need) for need in needs)
        and not (context.spec.tasks and any(one.startswith("tasks") for one in references(fields)))
    )


def _has_one_attempt(context: RunContext, task: Task) -> bool:
    return len(attempt_roles(context.settings, task)) == 1
