"""Which worker gets each of the user's comments on lines."""

from collections import defaultdict
from collections.abc import Sequence

from agentflow.agents.registry import reads_notices
from agentflow.core.commands import LineComment
from agentflow.core.errors import InputError
from agentflow.core.events import RunReopened
from agentflow.core.plan import SUCCEEDED
from agentflow.core.state import TaskState
from agentflow.core.text import clip
from agentflow.engine.reopen.ended_run import EndedRun
from agentflow.engine.reopen.retry import retry
from agentflow.git.blame import blame
from agentflow.git.commits import Commit
from agentflow.prompts import render
from agentflow.settings.schema import Settings

_CODE_CHARS = 300


def correct(run: EndedRun, comments: Sequence[LineComment]) -> RunReopened:
    if not comments or not all(comment.text.strip() for comment in comments):
        raise InputError("A comment is empty.", code="empty_message")
    able = {
        name: one
        for name, one in run.state.tasks.items()
        if one.branch and one.status in (*SUCCEEDED, "failed")
        if takes_words(run.context.settings, one)
    }
    by_task = defaultdict(list)
    for comment in comments:
        by_task[_reader(run, comment, able)].append(_describe(comment))
    texts = {
        name: render("reopen.comments", comments="\n\n".join(described))
        for name, described in by_task.items()
    }
    return retry(run, list(texts), texts)


def takes_words(settings: Settings, task: TaskState) -> bool:
    """Whether it has a worker that can read a correction. A command would only run again."""
    return not task.task.for_each and reads_notices(settings, task.agent or task.task.agent or "")


def _reader(run: EndedRun, comment: LineComment, able: dict[str, TaskState]) -> str:
    """The task whose diff it was, or the best one to ask about that line."""
    if comment.task and run.task(comment.task).task.id in able:
        return comment.task
    own = [(commit, name) for commit in run.commits if (name := commit.task_of(run.id)) in able]
    if author := _nearest_author(run, comment, own):
        return author
    for commit, name in reversed(own):
        if comment.path in run.repo.changed_files(commit.parents[0], commit.id):
            return name
    if succeeded := [name for name, one in able.items() if one.status in SUCCEEDED]:
        return succeeded[-1]
    cause = f"Run {run.id} has no worker that could read these comments."
    raise InputError(cause, run.follow_up("Ask for the changes"), code="nothing_to_retry")


def _nearest_author(
    run: EndedRun, comment: LineComment, own: list[tuple[Commit, str]]
) -> str | None:
    """Who wrote or removed the line, or else the nearest line that any of them did."""
    is_old = comment.side == "old"
    authors = {commit.parents[0] if is_old else commit.id: name for commit, name in own}
    span = f"{run.state.start.base}..{run.tip}"
    lines = blame(run.repo.git, span, comment.path, reverse=is_old)
    # The diff was against the user's branch, where the line may have another number.
    code = comment.code[:_CODE_CHARS]
    same = (at for at, (_, text) in enumerate(lines) if text[:_CODE_CHARS] == code)
    place = min(same, key=lambda at: abs(at + 1 - comment.line), default=comment.line - 1)
    near = sorted(range(len(lines)), key=lambda at: abs(at - place))
    return next(filter(None, (authors.get(lines[at][0]) for at in near)), None)


def _describe(comment: LineComment) -> str:
    return render(
        f"reopen.comment_on_{comment.side}_line",
        path=comment.path,
        line=comment.line,
        code=clip(comment.code, _CODE_CHARS),
        text=comment.text.strip(),
    )
