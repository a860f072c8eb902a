"""Which worker gets each of the user's comments on lines."""

from collections import defaultdict
from collections.abc import Sequence

from agentflow.core.commands import LineComment
from agentflow.core.errors import InputError
from agentflow.core.events import RunReopened
from agentflow.core.plan import SUCCEEDED
from agentflow.core.text import clip
from agentflow.engine.reopen.ended_run import EndedRun
from agentflow.engine.reopen.retry import retry
from agentflow.prompts import render

_CODE_CHARS = 300


def correct(run: EndedRun, comments: Sequence[LineComment]) -> RunReopened:
    if not comments or not all(comment.text.strip() for comment in comments):
        raise InputError("A comment is empty.", code="empty_message")
    by_task = defaultdict(list)
    for comment in comments:
        by_task[_author(run, comment)].append(_describe(comment))
    texts = {
        name: render("reopen.comments", comments="\n\n".join(described))
        for name, described in by_task.items()
    }
    return retry(run, list(texts), texts)


def _author(run: EndedRun, comment: LineComment) -> str:
    """The last task that wrote the line, or else changed the file, or else succeeded."""
    if comment.task and not run.task(comment.task).task.for_each:
        return comment.task
    succeeded = [
        name
        for name, one in run.state.tasks.items()
        if one.status in SUCCEEDED and one.branch and not one.task.for_each
    ]
    line = f"\n{'-' if comment.side == 'old' else '+'}{comment.code}"
    patches = [
        (name, run.repo.diff(commit.parents[0], commit.id, [comment.path]))
        for commit in run.commits
        if (name := commit.task_of(run.id)) and name in run.state.tasks
    ]
    candidates = [
        *succeeded,
        *(name for name, patch in patches if patch),
        *(name for name, patch in patches if f"{line}\n" in patch),
    ]
    if not candidates:
        cause = f"Run {run.id} has no worker that could take these comments."
        raise InputError(cause, run.follow_up("Ask for the changes"), code="nothing_to_retry")
    return candidates[-1]


def _describe(comment: LineComment) -> str:
    return render(
        f"reopen.comment_on_{comment.side}_line",
        path=comment.path,
        line=comment.line,
        code=clip(comment.code, _CODE_CHARS),
        text=comment.text.strip(),
    )
