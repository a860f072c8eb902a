"""The records of a run's journal. Every view of a run is computed from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from agentflow.core.errors import Limit
from agentflow.core.messages import Usage
from agentflow.core.outcomes import ChangedTest, Outcome
from agentflow.core.plan import Task, TaskStatus
from agentflow.core.pull_requests import DraftReason, Feedback, IssueLink
from agentflow.core.reopening import Reopening, Rewrite

RunStatus = Literal["running", "succeeded", "failed", "interrupted"]
CheckKind = Literal[
    "setup",
    "baseline",
    "trial",
    "task",
    "hook",
    "merge",
    "final",
    "repeat",
    "old_tests",
    "old_code",
    "empty",
]
TestFlag = Literal["already_failing", "flaky", "rewritten", "proving", "removed", "skipped"]
SETUP_TASK = "_setup"  # In the events of the `setup` conversation. No task's id starts so.
SUPERVISOR = "_supervisor"  # The `to` of what the user adds to the request.
FLOW_ORIGIN = "flow"  # The `origin` of a flow's own tasks, and the id of the question about them.
NoticeKind = Literal["note", "user", "collision", "merged"]


@dataclass(kw_only=True)
class Event:
    """`task` is None for the supervisor and the merge queue. The journal sets `seq` and `time`."""

    task: str | None = None
    seq: int = 0
    time: float = 0.0


Emit = Callable[[Event], None]


def ignore(_: object) -> None:
    """A listener for work that is done outside a run, and so has no journal."""


@dataclass(kw_only=True)
class RunStarted(Event):
    format: int
    run: str
    goal: str
    folder: str
    base: str | None  # None, like `branch`, for a flow that runs wholly in place.
    branch: str | None
    model: str | None
    workers: int
    follows: str | None = None
    own_branch: str | None = None  # The name that `branch` would have, if the user has named it.
    started_on: str | None = None  # The user's branch.
    issue: IssueLink | None = None
    feedback: list[Feedback] = field(default_factory=list)
    pull_request: str | None = None  # That of the run that it follows.
    pr_head: str | None = None  # Set if `base` is where someone else has moved that pull request.

    def task_branch(self, attempt: str) -> str:
        return f"{self.own_branch or self.branch}-{attempt}"

    def attempt_of(self, task_branch: str) -> str:
        return task_branch.removeprefix(self.task_branch(""))


@dataclass(kw_only=True)
class RunResumed(Event):
    pass


@dataclass(kw_only=True)
class RunReopened(Event):
    """The effect of a `ReopenCommand`. It is one event, so that a kill leaves all or none of it."""

    tasks: list[Reopening] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)  # Each task's new summary.
    rewrite: Rewrite | None = None
    base: str | None = None  # The new one, for a rebase.
    skips_review: bool = False  # The tasks' summaries take the place of the supervisor's answer.
    pr_head: str | None = None  # The pull request's last commit, if the rewrite takes that in.

    @property
    def rewrite_name(self) -> str:
        """What messages call its `rewrite`."""
        if self.pr_head:
            return "pull request update"
        return "drop" if self.dropped else "rebase"


@dataclass(kw_only=True)
class CommitReplayed(Event):
    """The next commit of the rewrite has merged again, and the branch is at `tip`."""

    tip: str


@dataclass(kw_only=True)
class ReplayRefused(Event):
    """The next commit of the rewrite goes to a worker."""

    reopening: Reopening
    adopted: Task | None = None  # A new task, for a commit that no task of this run made.


@dataclass(kw_only=True)
class RewriteFinished(Event):
    pass


@dataclass(kw_only=True)
class CommitsReplaced(Event):
    """The commits were replaced with no change to the files, as by signing. The keys are tasks."""

    commits: dict[str, str]


@dataclass(kw_only=True)
class BranchPushed(Event):
    commit: str


@dataclass(kw_only=True)
class PullRequestOpened(Event):
    """The pull request is at `commit`. Before format 6 that was the run's tip, and is not given."""

    address: str
    updated: bool = False  # It was there already.
    commit: str | None = None
    title: str = ""  # The title that agentflow wrote. People may have changed it since.
    draft: DraftReason | None = None

    @property
    def summary(self) -> str:
        how = {
            None: "",
            "asked": " as a draft",
            "unverified": " as a draft, since it is not verified",
        }
        return f"{'Updated' if self.updated else 'Opened'} {self.address}{how[self.draft]}"


@dataclass(kw_only=True)
class FeedbackAnswered(Event):
    address: str
    keys: tuple[str, ...]


@dataclass(kw_only=True)
class RunFinished(Event):
    status: RunStatus
    verified: bool | None = None
    answer: str = ""
    reason: str = ""  # Why it did not succeed.
    code: str | None = None  # The reason, for programs.
    limit: Limit | None = None  # The run's own limit that interrupted it, if one did.
    tip: str | None = None
    # For each of the project's checks: its command, whether it passed, and its tests' counts.
    checks: list[dict[str, Any]] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # What the checks do not show.


@dataclass(kw_only=True)
class Remark(Event):
    """Something that the user should know, such as which sandbox is active."""

    text: str
    level: Literal["info", "warning"] = "info"
    topic: Literal["sandbox", "outage"] | None = None  # For views that treat these apart.


@dataclass(kw_only=True)
class CheckChosen(Event):
    command: str
    source: str


@dataclass(kw_only=True)
class SetupDecided(Event):
    """The end of the `setup` conversation. An empty command leaves the detected one in use."""

    setup: str = ""
    check: str = ""
    replaces: tuple[str, ...] = ()  # The kinds of detected checks whose place `check` takes.
    beside: tuple[str, ...] = ()  # The commands of the detected checks that still run.
    note: str = ""  # The model's own words.
    remembered: bool = False  # An earlier run found the commands.

    @property
    def settings(self) -> dict[str, str]:
        check = " && ".join([*self.beside, self.check]) if self.check else ""
        return {key: line for key, line in (("setup", self.setup), ("check", check)) if line}


@dataclass(kw_only=True)
class PlanProposed(Event):
    """The supervisor's plan. Its tasks are added once the user, if asked, has approved it."""

    number: int
    tasks: list[Task]
    check: str | None = None
    notes: str = ""
    unplanned: bool = False  # The model could not plan, so the request is one task, with no review.
    additions_read: int = 0  # How many of the user's additions to the request it had read.

    @property
    def origin(self) -> str:
        return f"plan-{self.number}"


@dataclass(kw_only=True)
class ReviewFinished(Event):
    """The supervisor has looked at the result, and adds no task."""

    answer: str  # Empty if its model gave none.
    additions_read: int = 0


@dataclass(kw_only=True)
class TasksAdded(Event):
    """A task whose id is known already starts again. `task` is the worker that asked for them."""

    tasks: list[Task]
    origin: str  # Names the step that added them, so that a repeated step adds nothing.
    notes: str = ""


@dataclass(kw_only=True)
class TaskStarted(Event):
    agent: str | None = None
    branch: str | None = None
    worktree: str | None = None


@dataclass(kw_only=True)
class RoundFinished(Event):
    round: int
    commit: str | None


@dataclass(kw_only=True)
class TaskQueued(Event):
    """The task's work waits in the merge queue. Its outcome counts once that work has merged."""

    commit: str
    outcome: Outcome


@dataclass(kw_only=True)
class TaskSentBack(Event):
    reason: str
    evidence: str
    code: str | None = None


@dataclass(kw_only=True)
class TaskFinished(Event):
    status: TaskStatus
    code: str | None = None  # Why it failed or was skipped, for programs.
    summary: str = ""
    commit: str | None = None  # On the run's branch, if it merged.
    output: Any = None
    worktree: str | None = None  # Set only if it was kept.


@dataclass(kw_only=True)
class ModelStarted(Event):
    model: str


@dataclass(kw_only=True)
class TextStreamed(Event):
    """The next piece of a reply. ModelReplied has the whole text, and replaces the pieces."""

    text: str


@dataclass(kw_only=True)
class ModelReplied(Event):
    model: str
    text: str
    usage: Usage
    seconds: float


@dataclass(kw_only=True)
class HistoryCompacted(Event):
    messages: int


@dataclass(kw_only=True)
class ToolStarted(Event):
    call: str
    name: str
    brief: str  # The path, pattern or command, on one line.
    arguments: str


@dataclass(kw_only=True)
class ToolFinished(Event):
    call: str
    name: str
    failed: bool
    output: str
    seconds: float
    code: str | None = None  # Why it failed, for programs.


@dataclass(kw_only=True)
class CheckStarted(Event):
    kind: CheckKind
    command: str
    tasks: tuple[str, ...] = ()  # Those in the candidate of a merge check.


@dataclass(kw_only=True)
class CheckFinished(Event):
    kind: CheckKind
    command: str
    passed: bool
    output: str
    seconds: float
    tasks: tuple[str, ...] = ()


@dataclass(kw_only=True)
class TestsFlagged(Event):
    """Tests that the report must name. Only format 1 has `removed` and `skipped` here."""

    kind: TestFlag
    tests: list[str]


@dataclass(kw_only=True)
class TestsChanged(Event):
    """The tests that `task` changes as it merges.

    With no task, this is the final list for the whole run, and replaces the earlier ones.
    """

    tests: list[ChangedTest]


@dataclass(kw_only=True)
class FilesFlagged(Event):
    """Files that the report must name: those that could not be committed, and large ones."""

    kind: Literal["saved", "large"]
    files: list[str]
    place: str | None = None  # The ref or the folder that holds saved files.
    # If set, this replaces the earlier event with that key. An empty `files` withdraws it.
    key: str = ""


@dataclass(kw_only=True)
class NotePosted(Event):
    """A worker's note for all the others, or the user's words for the task named in `to`."""

    text: str
    to: str | None = None


@dataclass(kw_only=True)
class NoticeSent(Event):
    """`task` was told this at a model call."""

    kind: NoticeKind
    text: str


@dataclass(kw_only=True)
class ApprovalAsked(Event):
    """A question for the user. The answer is a yes, a no, or words."""

    approval: str  # The question's id.
    subject: str
    # Set if an agent asks for information. It is None for an approval.
    assumption: str | None = None


@dataclass(kw_only=True)
class AssumptionMade(Event):
    """Nobody answered an agent's question."""

    question: str
    assumption: str


@dataclass(kw_only=True)
class ApprovalAnswered(Event):
    approval: str
    granted: bool
    text: str = ""  # The user's words, which go to whoever asked.
    reason: str = ""  # Why the run answered in the user's place.
    withdrawn: bool = False  # Whoever asked has ended, or has gone on without the answer.

    @property
    def declined(self) -> bool:
        return not (self.granted or self.text or self.withdrawn)
