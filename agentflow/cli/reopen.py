"""`retry`, `drop` and `rebase`."""

from typing import Annotated

from agentflow.cli.context import run_and_tasks
from agentflow.cli.error_handler import UsageError
from agentflow.cli.inputs import read_given
from agentflow.cli.options import (
    RUN_HELP,
    RunArgument,
    RunOptions,
    argument,
    option,
    with_run_options,
)
from agentflow.cli.start import start_and_show
from agentflow.core.commands import Drop, Rebase, Retry


@with_run_options
def retry(
    options: RunOptions,
    names: Annotated[
        list[str] | None,
        argument("RUN TASK...", "Default: all failed tasks of the newest run."),
    ] = None,
    text: Annotated[
        str | None, option("TEXT", "A hint, or a merged task's correction.", "-t", "--text")
    ] = None,
) -> None:
    """Each task continues its conversation, from its worktree as it is now. So you can first fix
    things by hand, in the folder that `agentflow open RUN TASK` prints."""
    run, tasks = run_and_tasks(names or [])
    start_and_show(Retry(run, tuple(tasks), None if text is None else read_given(text)), options)


@with_run_options
def drop(
    options: RunOptions,
    run: Annotated[str, argument("RUN", RUN_HELP)],
    task: Annotated[str | None, argument("TASK", "The task to remove. Required.")] = None,
) -> None:
    """Tasks that depend on it are removed too. What remains is tested again, and the removed work
    is kept under a git ref."""
    if task is None:
        cure = f"For example: agentflow drop RUN {run}. `agentflow status` lists the runs."
        raise UsageError("drop needs both the run and the task.", cure)
    start_and_show(Drop(run, task), options)


@with_run_options
def rebase(
    options: RunOptions,
    run: RunArgument = None,
    onto: Annotated[str | None, option("REF", "The new base. Default: HEAD.")] = None,
) -> None:
    """Each commit is merged and checked again. A conflict goes to the worker that wrote it."""
    start_and_show(Rebase(run, onto), options)
