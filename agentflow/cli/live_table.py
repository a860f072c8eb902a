"""The live view: a row for each task that fits, and a line of totals."""

from collections import Counter

from rich.text import Text

from agentflow.cli.format import clock, colour, compact, format_usage, mark
from agentflow.cli.output import text
from agentflow.core import events as ev
from agentflow.core.actions import THINKING
from agentflow.core.plan import SETTLED, SUCCEEDED
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import headline, listing

FRAMES_A_SECOND = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_URGENCY = (
    *("running", "failed", "interrupted", "pending"),
    *("skipped", "merged", "answered", "dropped"),
)
_OTHER_LINES = 6
_WIDEST_NAME = 20
_WIDEST_TITLE = 28
_WIDEST_TEXT = 200
_BAR = 16


class LiveTable:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self._rounds: dict[str, int] = {}  # The round in progress. The state counts finished ones.
        self._steps: dict[str, str] = {}  # The last tool call, since most end too soon to be seen.

    def apply(self, event: ev.Event) -> None:
        self.state.apply(event)
        if not (task := self.state.tasks.get(event.task or "")):
            return
        if isinstance(event, ev.ModelStarted):
            self._rounds[task.task.id] = task.rounds + 1
        elif isinstance(event, ev.ToolStarted | ev.TaskSentBack):
            self._steps[task.task.id] = task.action

    def frame(self, now: float, height: int) -> Text:
        # The columns are padded by hand, since laying out a Rich table is several times slower.
        spinner = _spinner(now)
        shown, hidden = _choose(list(self.state.tasks.values()), max(height - _OTHER_LINES, 1))
        lines = [text()]
        if shown:
            width = min(max(len("Task"), *(len(task.task.id) for task in shown)), _WIDEST_NAME)
            figures = _figures("Round", "Tokens", "Time")
            lines.append(text((f"  {'Task':<{width}}  {'State':<8}{figures}Doing", "dim")))
            lines += [self._row(task, now, width, spinner) for task in shown]
            if others := Counter(task.status for task in hidden):
                counts = ", ".join(f"{number} {status}" for status, number in others.items())
                lines.append(text((f"  … and {counts}", "dim")))
            lines.append(text())
        lines.append(text((f"{spinner} ", "cyan"), self._totals(now)))
        return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)

    def brief_frame(self, now: float, height: int, label: str) -> Text:
        """For one run of several: its totals, and the running tasks that fit under them."""
        state, spinner = self.state, _spinner(now)
        title = f"{label}{headline(state.start.goal, _WIDEST_TITLE):<{_WIDEST_TITLE}}  "
        if state.status != "running":
            lines = [text(mark(state.status), " ", title, (state.status, colour(state.status)))]
        elif state.action or state.usage.requests or state.tasks:
            lines = [text((f"{spinner} ", "cyan"), (title, "bold"), self._totals(now))]
        else:
            lines = [text(mark("pending"), " ", title, ("waits", "dim"))]
        running = [task for task in state.tasks.values() if task.status == "running"]
        lines += [text("  ", self._row(task, now, _WIDEST_NAME, spinner)) for task in running]
        return Text("\n", no_wrap=True, overflow="ellipsis").join(lines[: max(height, 1)])

    def _row(self, task: TaskState, now: float, width: int, spinner: str) -> Text:
        running, style = task.status == "running", colour(task.status)
        figures = _figures(
            str(self._rounds.get(task.task.id, task.rounds) or ""),
            compact(task.usage.tokens) if task.usage.requests else "",
            "" if task.started is None else clock(task.seconds(self.state.clock(now)) or 0),
        )
        return text(
            (spinner, style) if running else mark(task.status),
            (f" {headline(task.task.id, width):<{width}}  ", "bold" if running else ""),
            ("paused  " if task.status == "interrupted" else f"{task.status:<8}", style),
            (figures, "dim"),
            self._doing(task),
        )

    def _doing(self, task: TaskState) -> Text:
        if task.settled:
            return text((headline(task.summary, _WIDEST_TEXT), "dim"))
        if task.action == THINKING and (step := self._steps.get(task.task.id)):
            return text(headline(step, _WIDEST_TEXT), (f" · {THINKING}", "dim"))
        if task.action:
            return text(headline(task.action, _WIDEST_TEXT))
        if self.state.rewrite:
            return text(("waits to merge again", "dim"))
        needs = [self.state.tasks[need] for need in task.task.needs]
        awaited = [need.task.id for need in needs if not need.settled]
        return text((f"waits for {listing(awaited, 3)}" if awaited else "", "dim"))

    def _totals(self, now: float) -> Text:
        state = self.state
        facts = " · ".join([*format_usage(state.usage), clock(state.clock(now))])
        progress = _progress(state) if state.tasks else "Planning"
        return text(progress, (f"  {facts}  ", "dim"), headline(state.action, _WIDEST_TEXT))


def _choose(tasks: list[TaskState], room: int) -> tuple[list[TaskState], list[TaskState]]:
    """The tasks to show, in the plan's order, and the rest."""
    ranked = sorted(tasks, key=lambda task: _URGENCY.index(task.status))
    chosen = {task.task.id for task in ranked[:room]}
    return [task for task in tasks if task.task.id in chosen], ranked[room:]


def _figures(rounds: str, tokens: str, time: str) -> str:
    return f" {rounds:>5} {tokens:>7} {time:>5}  "


def _progress(state: RunState) -> Text:
    statuses = [task.status for task in state.tasks.values() if task.status != "dropped"]
    done = sum(status in SETTLED for status in statuses)
    good = _BAR * sum(status in SUCCEEDED for status in statuses) // (len(statuses) or 1)
    filled = _BAR * done // (len(statuses) or 1)
    bar = (("━" * good, "green"), ("━" * (filled - good), "red"), ("─" * (_BAR - filled), "dim"))
    return text(*bar, f" {done}/{len(statuses)}")


def _spinner(now: float) -> str:
    return _SPINNER[int(now * FRAMES_A_SECOND) % len(_SPINNER)]
