"""Turns each `ReopenCommand` into the one event that reopens a run.

Bad input is refused here, before anything has changed.
"""

from agentflow.core.commands import Correct, Drop, Rebase, ReopenCommand, Retry, TakeIn
from agentflow.core.events import RunReopened
from agentflow.engine.reopen.correct import correct
from agentflow.engine.reopen.drop import drop
from agentflow.engine.reopen.ended_run import EndedRun
from agentflow.engine.reopen.rebase import rebase
from agentflow.engine.reopen.retry import retry
from agentflow.engine.reopen.take_in import take_in


def reopening_event(run: EndedRun, command: ReopenCommand) -> RunReopened | None:
    """None if a rebase has nothing to do."""
    match command:
        case Retry():
            return retry(run, command.tasks, command.text)
        case Correct():
            return correct(run, command.comments)
        case Drop():
            return drop(run, command.task)
        case Rebase():
            return rebase(run, command.onto)
        case TakeIn():
            return take_in(run, command)
