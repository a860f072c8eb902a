"""Events as lines that a person reads: in the live view, in a pipe and in `logs`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from itertools import chain

from agentflow.cli.format import clock, colour, count, settings_lines
from agentflow.cli.output import say
from agentflow.core import events as ev
from agentflow.core.evidence import describe_changed_tests
from agentflow.core.text import headline, listing

_WIDE = 200
_CHECK_NAMES = {
    "setup": "setup",
    "trial": "try",
    "repeat": "repeat",
    "old_tests": "old tests on the code",
    "old_code": "new tests on the old code",
    "empty": "check with no code",
}


class Level(IntEnum):
    NOTICE = 0  # What the live view's table cannot show.
    PROGRESS = 1
    STEPS = 2
    EVERYTHING = 3


@dataclass(frozen=True)
class LogLine:
    level: Level
    who: str
    text: str
    style: str = ""
    body: str = ""  # Shown only at Level.EVERYTHING.


def format_event(event: ev.Event, level: Level) -> list[LogLine]:
    lines = chain(*(of(event) for of in (_of_run, _of_result, _of_plan, _of_task, _of_step)))
    named = (replace(one, who="setup") if one.who == ev.SETUP_TASK else one for one in lines)
    return [line for line in named if line.level <= level]


def print_event(
    event: ev.Event, started: float, level: Level, *, err: bool = False, label: str = ""
) -> None:
    for line in format_event(event, level):
        lead = f"{clock(event.time - started):>5}  {label}"
        body = line.body if level == Level.EVERYTHING else ""
        first, *rest = f"{line.text}\n{body}".strip().split("\n")
        say((lead, "dim"), (f"{line.who:<10}  ", "bold"), (first, line.style), err=err)
        for more in rest:
            say((f"{'':<{len(lead) + 12}}{more}", line.style), err=err)


def print_remark(event: ev.Event) -> None:
    """A listener for work that is done outside a run."""
    if isinstance(event, ev.Remark):
        say((event.text, "yellow" if event.level == "warning" else ""), err=True)


def _of_run(event: ev.Event) -> Iterator[LogLine]:
    match event:
        case ev.RunStarted():
            facts = [event.run, event.model, count(event.workers, "worker")]
            yield LogLine(Level.NOTICE, "run", " · ".join(filter(None, facts)))
            if goal := headline(event.goal, _WIDE):
                yield LogLine(Level.NOTICE, "goal", goal)
        case ev.RunResumed():
            yield LogLine(Level.NOTICE, "run", "resumed")
        case ev.RunFinished():
            outcome = f"{event.status}. {event.reason}" if event.reason else event.status
            yield LogLine(Level.STEPS, "run", outcome, colour(event.status), event.answer)
        case ev.CheckChosen():
            yield LogLine(Level.NOTICE, "check", f"{event.command}  ({event.source})")
        case ev.Remark(level="warning"):
            yield LogLine(Level.NOTICE, event.task or "warning", event.text, "yellow")
        case ev.Remark(topic="sandbox"):
            yield LogLine(Level.NOTICE, "sandbox", event.text.removeprefix("Sandbox: "))
        case ev.Remark():
            yield LogLine(Level.NOTICE, event.task or "note", event.text)
        case ev.TestsFlagged():
            tests = f"{event.kind.replace('_', ' ')}: {listing(event.tests, 3)}"
            style = "" if event.kind == "proving" else "yellow"
            yield LogLine(Level.PROGRESS, event.task or "tests", tests, style)
        case ev.TestsChanged(task=str(task)):
            for text in describe_changed_tests(map(asdict, event.tests), most=3):
                yield LogLine(Level.NOTICE, task, text, "yellow")


def _of_result(event: ev.Event) -> Iterator[LogLine]:
    match event:
        case ev.RunReopened(pr_head=str(head)):
            yield LogLine(Level.NOTICE, "run", f"taking in {head[:12]}, which someone else pushed")
        case ev.RunReopened(base=str(base)):
            yield LogLine(Level.NOTICE, "run", f"rebasing onto {base[:12]}")
        case ev.RunReopened():
            names = listing([*event.dropped] or [one.task for one in event.tasks])
            doing = f"{'dropping' if event.dropped else 'retrying'} {names}"
            yield LogLine(Level.NOTICE, "run", doing.strip())
        case ev.CommitReplayed():
            yield LogLine(Level.PROGRESS, event.task or "commit", "merged again", "green")
        case ev.PullRequestOpened():
            yield LogLine(Level.NOTICE, "run", event.summary)
        case ev.FeedbackAnswered():
            yield LogLine(Level.NOTICE, "run", f"answered {event.address}")


def _of_plan(event: ev.Event) -> Iterator[LogLine]:
    who = event.task or "plan"
    match event:
        case ev.TasksAdded():
            names = listing([task.id for task in event.tasks], 6)
            goals = "\n".join(f"{task.id}: {task.goal}" for task in event.tasks)
            added = f"{'added ' if event.task else ''}{count(len(event.tasks), 'task')}: {names}"
            yield LogLine(Level.NOTICE, who, added, body=goals)
        case ev.SetupDecided():
            note = "Remembered from an earlier run:" if event.remembered else event.note
            lines = [note, *settings_lines(event.settings)]
            yield LogLine(Level.NOTICE, "setup", "\n".join(filter(None, lines)) or "It stays.")
        case ev.ApprovalAsked(assumption=str(assumption)):
            asked = f"waits for `agentflow answer`: {event.subject}\nOtherwise: {assumption}"
            yield LogLine(Level.NOTICE, who, asked, "yellow")
        case ev.AssumptionMade():
            assumed = f"asked: {event.question}\nassumes: {event.assumption}"
            yield LogLine(Level.NOTICE, who, assumed, "yellow")
        case ev.ApprovalAsked():
            asked = f"waits for `agentflow approve`: {event.subject}"
            yield LogLine(Level.NOTICE, who, asked, "yellow")
        case ev.ApprovalAnswered() if event.text:
            yield LogLine(
                Level.NOTICE, who, f"answered: {headline(event.text, _WIDE)}", body=event.text
            )
        case ev.ApprovalAnswered(withdrawn=False):
            answer = f"{'approved' if event.granted else 'declined'} {event.reason}"
            yield LogLine(Level.NOTICE, who, answer.strip())


def _of_task(event: ev.Event) -> Iterator[LogLine]:
    who = event.task or "supervisor"
    match event:
        case ev.TaskStarted():
            started = f"started as {event.agent}" if event.agent else "started"
            yield LogLine(Level.PROGRESS, who, started)
        case ev.TaskQueued():
            yield LogLine(Level.STEPS, who, "joined the merge queue")
        case ev.TaskSentBack():
            yield LogLine(Level.NOTICE, who, f"sent back: {event.reason}", "yellow", event.evidence)
        case ev.TaskFinished():
            outcome = f"{event.status}: {headline(event.summary, _WIDE)}".removesuffix(": ")
            yield LogLine(Level.PROGRESS, who, outcome, colour(event.status))
        case ev.NotePosted(to=ev.SUPERVISOR):
            yield LogLine(Level.NOTICE, "plan", f"from you: {headline(event.text, _WIDE)}")
        case ev.NotePosted():
            kind = "from you" if event.to else "note"
            yield LogLine(Level.NOTICE, event.to or who, f"{kind}: {headline(event.text, _WIDE)}")
        case ev.NoticeSent(kind="collision"):
            gist, _, lines = event.text.partition(". ")
            yield LogLine(Level.NOTICE, who, f"told: {headline(gist, _WIDE)}", "magenta", lines)
        case ev.NoticeSent():
            first, _, rest = event.text.partition("\n")
            yield LogLine(Level.STEPS, who, f"told: {first}", body=rest)
        case ev.CheckFinished():
            yield _of_check(event)


def _of_check(event: ev.CheckFinished) -> LogLine:
    what = _CHECK_NAMES.get(event.kind, f"{event.kind} check")
    of = f" of {listing(event.tasks, 5)}" if event.tasks else ""
    verdict = f"{what}{of} {'passed' if event.passed else 'failed'} in {event.seconds:.1f} s"
    # These say something only together with other runs, and the last two are meant to fail.
    if event.kind in ("repeat", "old_code", "empty"):
        return LogLine(Level.STEPS, "check", verdict, "dim", event.output)
    style = "" if event.passed else "yellow"
    return LogLine(Level.PROGRESS, event.task or "check", verdict, style, event.output)


def _of_step(event: ev.Event) -> Iterator[LogLine]:
    who = event.task or "supervisor"
    match event:
        case ev.ModelReplied() if event.text.strip():
            yield LogLine(Level.STEPS, who, event.text, "italic")
        case ev.ToolStarted():
            yield LogLine(Level.STEPS, who, f"{event.name} {event.brief}", "cyan", event.arguments)
        case ev.ToolFinished(failed=True):
            first, _, rest = event.output.strip().partition("\n")
            yield LogLine(Level.STEPS, who, f"{event.name} failed: {first}", "yellow", rest)
        case ev.ToolFinished():
            took = f"{event.name} took {event.seconds:.1f} s"
            yield LogLine(Level.EVERYTHING, who, took, "dim", event.output)
        case ev.RoundFinished():
            yield LogLine(Level.EVERYTHING, who, f"finished round {event.round}", "dim")
        case ev.HistoryCompacted():
            yield LogLine(Level.STEPS, who, f"summarised {count(event.messages, 'message')}", "dim")
