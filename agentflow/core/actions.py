"""The few words that say what a task is doing now, such as `checking: pytest`."""

from agentflow.core import events as ev
from agentflow.core.text import headline

THINKING = "thinking"  # The action of a task that waits for its model.


def action_of(event: ev.Event) -> str | None:
    """What the event's task is doing now, in a few words, or None if the event does not say."""
    match event:
        case ev.ModelStarted():
            return THINKING
        case ev.ToolStarted():
            return f"{event.name} {event.brief}".strip()
        case ev.CheckStarted():
            is_setup = event.kind == "setup"  # Its command is long, and mostly our own script.
            return "installing dependencies" if is_setup else f"checking: {event.command}"
        case ev.TaskQueued():
            return "in the merge queue"
        case ev.TaskSentBack():
            return f"repairing: {event.reason}"
        case ev.ApprovalAsked():
            wanted = "approval" if event.assumption is None else "an answer"
            return f"waiting for {wanted}: {headline(event.subject)}"
        case ev.ReviewFinished():
            return "finishing"
        case ev.ApprovalAnswered():
            return ""
        case ev.TaskFinished() | ev.CheckFinished() | ev.TasksAdded() | ev.RunFinished():
            return ""
    return None
