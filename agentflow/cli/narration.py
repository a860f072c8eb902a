"""Events as lines that a person reads: in the live view, in a pipe and in `logs`."""

from dataclasses import asdict, dataclass
from enum import IntEnum

from agentflow.cli.output import say
from agentflow.cli.words import clock, colour, count
from agentflow.core import events as ev
from agentflow.core.evidence import describe_changed_tests
from agentflow.core.text import headline, listing

_WIDE = 200
_CHECK_NAMES = {
    "setup": "set-up",
    "repeat": "repeat",
    "old_tests": "old tests on the code",
    "old_code": "new tests on the old code",
    "empty": "check with no code",
}


class Level(IntEnum):
    NEWS = 0  # What the live view's table cannot show.
    PROGRESS = 1
    STEPS = 2
    EVERYTHING = 3


@dataclass(frozen=True)
class Line:
    level: Level
    who: str
    text: str
    style: str = ""
    body: str = ""  # Shown only at Level.EVERYTHING.


def narrate(event: ev.Event, level: Level) -> list[Line]:
    lines = _of_run(event) or _of_plan(event) or _of_task(event) or _of_step(event)
    return [line for line in lines if line.level <= level]


def print_event(event: ev.Event, started: float, level: Level, *, err: bool = False) -> None:
    for line in narrate(event, level):
        lead = f"{clock(event.time - started):>5}  "
        body = line.body if level == Level.EVERYTHING else ""
        first, *rest = f"{line.text}\n{body}".strip().split("\n")
        say((lead, "dim"), (f"{line.who:<10}  ", "bold"), (first, line.style), err=err)
        for more in rest:
            say((f"{'':<{len(lead) + 12}}{more}", line.style), err=err)


def _of_run(event: ev.Event) -> list[Line]:
    match event:
        case ev.RunStarted():
            facts = [event.run, event.model, count(event.workers, "worker")]
            lines = [Line(Level.NEWS, "run", " · ".join(filter(None, facts)))]
            goal = headline(event.goal, _WIDE)
            return [*lines, Line(Level.NEWS, "goal", goal)] if goal else lines
        case ev.RunResumed():
            return [Line(Level.NEWS, "run", "resumed")]
        case ev.RunFinished():
            outcome = f"{event.status}. {event.reason}" if event.reason else event.status
            return [Line(Level.STEPS, "run", outcome, colour(event.status), event.answer)]
        case ev.CheckChosen():
            return [Line(Level.NEWS, "check", f"{event.command}  ({event.source})")]
        case ev.Remark(level="warning"):
            return [Line(Level.NEWS, event.task or "warning", event.text, "yellow")]
        case ev.Remark(topic="sandbox"):
            return [Line(Level.NEWS, "sandbox", event.text.removeprefix("Sandbox: "))]
        case ev.Remark():
            return [Line(Level.NEWS, event.task or "note", event.text)]
        case ev.TestsFlagged():
            tests = f"{event.kind.replace('_', ' ')}: {listing(event.tests, 3)}"
            return [
                Line(
                    Level.PROGRESS,
                    event.task or "tests",
                    tests,
                    "" if event.kind == "proving" else "yellow",
                )
            ]
        case ev.TestsChanged(task=str(task)):
            changed = describe_changed_tests(map(asdict, event.tests), most=3)
            return [Line(Level.NEWS, task, text, "yellow") for text in changed]
    return []


def _of_plan(event: ev.Event) -> list[Line]:
    match event:
        case ev.TasksAdded():
            names = listing([task.id for task in event.tasks], 6)
            goals = "\n".join(f"{task.id}: {task.goal}" for task in event.tasks)
            added = f"{'added ' if event.task else ''}{count(len(event.tasks), 'task')}: {names}"
            return [Line(Level.NEWS, event.task or "plan", added, body=goals)]
        case ev.ApprovalAsked():
            asked = f"waits for `agentflow approve`: {event.subject}"
            return [Line(Level.NEWS, event.task or "plan", asked, "yellow")]
        case ev.ApprovalAnswered(withdrawn=False):
            answer = f"{'approved' if event.granted else 'declined'} {event.reason}"
            return [Line(Level.NEWS, event.task or "plan", answer.strip())]
    return []


def _of_task(event: ev.Event) -> list[Line]:
    who = event.task or "supervisor"
    match event:
        case ev.TaskStarted():
            return [
                Line(Level.PROGRESS, who, f"started as {event.agent}" if event.agent else "started")
            ]
        case ev.TaskQueued():
            return [Line(Level.STEPS, who, "joined the merge queue")]
        case ev.TaskSentBack():
            return [Line(Level.NEWS, who, f"sent back: {event.reason}", "yellow", event.evidence)]
        case ev.TaskFinished():
            outcome = f"{event.status}: {headline(event.summary, _WIDE)}".removesuffix(": ")
            return [Line(Level.PROGRESS, who, outcome, colour(event.status))]
        case ev.NotePosted():
            kind = "from you" if event.to else "note"
            return [Line(Level.NEWS, event.to or who, f"{kind}: {headline(event.text, _WIDE)}")]
        case ev.NoticeSent(kind="collision"):
            gist, _, lines = event.text.partition(". ")
            return [Line(Level.NEWS, who, f"told: {headline(gist, _WIDE)}", "magenta", lines)]
        case ev.NoticeSent():
            first, _, rest = event.text.partition("\n")
            return [Line(Level.STEPS, who, f"told: {first}", body=rest)]
        case ev.CheckFinished():
            return [_of_check(event)]
    return []


def _of_check(event: ev.CheckFinished) -> Line:
    what = _CHECK_NAMES.get(event.kind, f"{event.kind} check")
    of = f" of {listing(event.tasks, 5)}" if event.tasks else ""
    verdict = f"{what}{of} {'passed' if event.passed else 'failed'} in {event.seconds:.1f} s"
    # These say something only together with other runs, and the last two are meant to fail.
    if event.kind in ("repeat", "old_code", "empty"):
        return Line(Level.STEPS, "check", verdict, "dim", event.output)
    style = "" if event.passed else "yellow"
    return Line(Level.PROGRESS, event.task or "check", verdict, style, event.output)


def _of_step(event: ev.Event) -> list[Line]:
    who = event.task or "supervisor"
    match event:
        case ev.ModelReplied() if event.text.strip():
            return [Line(Level.STEPS, who, event.text, "italic")]
        case ev.ToolStarted():
            return [Line(Level.STEPS, who, f"{event.name} {event.brief}", "cyan", event.arguments)]
        case ev.ToolFinished(failed=True):
            first, _, rest = event.output.strip().partition("\n")
            return [Line(Level.STEPS, who, f"{event.name} failed: {first}", "yellow", rest)]
        case ev.ToolFinished():
            took = f"{event.name} took {event.seconds:.1f} s"
            return [Line(Level.EVERYTHING, who, took, "dim", event.output)]
        case ev.RoundFinished():
            return [Line(Level.EVERYTHING, who, f"finished round {event.round}", "dim")]
        case ev.HistoryCompacted():
            return [Line(Level.STEPS, who, f"summarised {count(event.messages, 'message')}", "dim")]
    return []
