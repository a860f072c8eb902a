"""`send`, `approve`, `answer` and `stop`: commands for a run in another process."""

from typing import Annotated

from agentflow.cli.context import runs
from agentflow.cli.error_handler import UsageError
from agentflow.cli.options import RUN_HELP, RunArgument, argument, flag
from agentflow.cli.output import say
from agentflow.cli.results import show_next
from agentflow.core.commands import Send
from agentflow.store.runs import StoredRun


def send(
    run: Annotated[str, argument("RUN", RUN_HELP)],
    task: Annotated[str, argument("TASK", "The worker's task, or `supervisor`.")],
    text: Annotated[str, argument("TEXT", "The message.")],
) -> None:
    """A message to `supervisor` is added to the run's request."""
    runs().find(run).send(task, text)
    say(Send(task, text).receipt)


def approve(
    run: RunArgument = None,
    decline: Annotated[bool, flag("--decline", "Decline instead.")] = False,
) -> None:
    """This answers the oldest waiting question. `agentflow status RUN` shows them all. If an
    agent asked the question, approving it accepts the agent's assumption."""
    stored = runs().find(run)
    asked = stored.approve(not decline)
    say(("Declined: ", "yellow") if decline else ("Approved: ", "green"), asked.subject)
    _suggest_resume(stored)


def answer(
    given: Annotated[
        list[str], argument("[RUN] TEXT", "The run (default: the newest), and your answer.")
    ],
) -> None:
    """This answers the oldest waiting question. For a plan, the text says how to revise it. Text
    other than a plain yes approves nothing."""
    *run, text = given
    if len(run) > 1:
        raise UsageError(f"Unexpected argument {text!r}.", 'Quote the whole answer: "TEXT".')
    if not run and any(_names_run(text, one.id) for one in runs().all()):
        raise UsageError("The answer is missing.", f'Write agentflow answer {text} "TEXT".')
    stored = runs().find(*run)
    say(("Answered: ", "green"), stored.answer(text).subject)
    _suggest_resume(stored)


def _names_run(text: str, run: str) -> bool:
    """A short number, such as 2, is taken for an answer and not for the start of an id."""
    return run.endswith(f"-{text}") or (len(text) >= len("YYYYMMDD") and run.startswith(text))


def _suggest_resume(stored: StoredRun) -> None:
    if not stored.live:
        say(f"The run is not live. `agentflow resume {stored.id}` continues with this answer.")


def stop(run: RunArgument = None) -> None:
    """The command returns once the run has saved its work."""
    stored = runs().find(run)
    stored.stop()
    stored.wait_until_stopped()
    report = stored.report()
    say(f"Run {stored.id} has stopped: {report['status']}.")
    show_next(report)
