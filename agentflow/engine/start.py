"""Makes a new run: what it is asked to do, the commit that it starts from, and its first event."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from agentflow.agents.registry import roles_in_use
from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Image, Usage
from agentflow.core.plan import MAX_GOAL_CHARS
from agentflow.core.text import listing
from agentflow.engine import follow_up
from agentflow.engine.context import Extensions, RunContext
from agentflow.flows.team import Team
from agentflow.forges.requests import ForgeRequest
from agentflow.git.repository import Repository
from agentflow.git.stale_verdicts import open_runs
from agentflow.git.uncommitted import commit_uncommitted, uncommitted_files
from agentflow.settings.config import Config
from agentflow.store.codec import FORMAT
from agentflow.store.journal import Journal
from agentflow.store.runs import StoredRun
from agentflow.store.spec import RunSpec
from agentflow.tools.reading import MAX_IMAGE_BYTES, image_type


def create_spec(
    config: Config, folder: Path, goal: str, images: Iterable[Path | str] = ()
) -> RunSpec:
    if not goal.strip():
        cure = 'Say what to do, as in -t "Add a login page".'
        raise InputError("The task is empty.", cure, code="empty_task")
    if len(goal) > MAX_GOAL_CHARS:
        cause = f"The task is longer than {MAX_GOAL_CHARS:,} characters."
        cure = "Put the details in a file in the repository, and name that file in the task."
        raise InputError(cause, cure, code="task_too_long")
    read = tuple(_read_image(folder / image) for image in images)
    return RunSpec(goal=goal.strip(), images=read, folder=str(folder)).with_settings(config)


def create_team_spec(
    config: Config, folder: Path, team: Team, task: str, images: Iterable[Path | str] = ()
) -> RunSpec:
    return replace(create_spec(config, folder, team.request(task), images), inputs=team.inputs)


def create_run(
    config: Config,
    spec: RunSpec,
    extensions: Extensions,
    follows: StoredRun | None = None,
    branch: str | None = None,
    request: ForgeRequest | None = None,
) -> RunContext:
    request = request or ForgeRequest()
    spec = replace(spec, middleware=tuple(type(one).__name__ for one in extensions.middleware))
    context = RunContext(config, spec, extensions, Usage())
    repo, base = context.repo, None
    if repo:
        base = _tip_of(follows, repo) if follows else base_commit(repo, config, context.emit)
        base = request.pr_head or base
        branch = _named_branch(repo, base, branch, follows)
    elif branch is not None:
        raise InputError("A flow that runs in place has no branch to name.", code="bad_branch")
    stored = open_runs(config.paths, config.environ).create()
    with ExitStack() as lock:
        lock.enter_context(stored.lock())
        spec.save(stored, config.secrets)
        own_branch = repo.branch_name(stored.id) if repo else None
        issue = request.issue
        start = ev.RunStarted(
            format=FORMAT,
            run=stored.id,
            goal=config.secrets.redact(spec.goal),
            folder=spec.folder,
            base=base,
            branch=branch or own_branch,
            model=_main_model(context),
            workers=config.settings.count,
            follows=follows.id if follows else None,
            own_branch=own_branch if branch else None,
            started_on=repo.current_branch() if repo else None,
            issue=issue and replace(issue, title=config.secrets.redact(issue.title)),
            feedback=request.feedback,
            pull_request=follows.recorded_report()["pr"] if follows else None,
            pr_head=request.pr_head,
        )
        Journal.begin(stored, start)
        context.attach(stored, lock)
        if kept := follow_up.kept_names(config):
            context.emit(ev.Remark(text=f"Kept from the earlier run: {listing(kept, 30)}."))
        for text in (*config.warnings, *request.warnings):
            context.warn(text)
    return context


def base_commit(repo: Repository, config: Config, emit: ev.Emit) -> str:
    """The user's HEAD, with the uncommitted changes on top if the settings ask for them."""
    if not (changed := uncommitted_files(repo)):
        return repo.head()
    if not config.settings.include_uncommitted:
        text = f"Uncommitted changes are left out: {listing(changed)}. See --include-uncommitted."
        emit(ev.Remark(text=text, level="warning"))
        return repo.head()
    commit = commit_uncommitted(repo)
    if taken := repo.changed_files(repo.head(), commit):
        emit(ev.Remark(text=f"Uncommitted changes are taken along: {listing(taken)}."))
    if withheld := sorted({*changed} - {*taken}):
        text = f"Changes that hold a secret are left out: {listing(withheld)}."
        emit(ev.Remark(text=text, level="warning"))
    return commit


def _named_branch(
    repo: Repository, base: str, name: str | None, follows: StoredRun | None
) -> str | None:
    """A follow-up stays on a branch that the user has named, unless they name another."""
    earlier = follows.start() if follows else None
    if earlier and earlier.own_branch and earlier.branch and name in (None, earlier.branch):
        if earlier.branch in repo.checked_out_branches():
            cause = f"You have the branch {earlier.branch} checked out, so no run can move it."
            cure = "Switch to another, or name a new one with --branch."
            raise InputError(cause, cure, code="branch_checked_out")
        if (tip := repo.require_tip(earlier.branch)) != base:  # Its pull request has moved on.
            repo.save_commit(earlier.run, tip)
            repo.update_branch(earlier.branch, base, repo.ensure_branch(earlier.branch, tip))
        return earlier.branch
    if name is not None:
        repo.create_named_branch(name, base)
    return name


def _tip_of(run: StoredRun, repo: Repository) -> str:
    branch = run.recorded_report()["branch"]
    if tip := branch and repo.tip(branch):
        return tip
    cause = f"Run {run.id} has no branch to go on from."
    raise InputError(cause, "Leave out --continue.", code="no_branch")


def _main_model(context: RunContext) -> str | None:
    """The supervisor's, or in a flow the first that a worker on this machine uses."""
    if context.supervisor_model:
        return context.supervisor_model.name
    roles = [] if context.settings.remote else roles_in_use(context.settings, context.spec.tasks)
    return next((context.models.get(r.model).name for r in roles if r.kind == "builtin"), None)


def _read_image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        cause = f"The image {path} cannot be read: {error.strerror}."
        raise InputError(cause, code="bad_image") from None
    if not (media_type := image_type(data)):
        raise InputError(f"{path} is not a PNG, JPEG, GIF or WebP image.", code="bad_image")
    if len(data) > MAX_IMAGE_BYTES:
        cause = f"{path} is larger than {MAX_IMAGE_BYTES:,} bytes."
        raise InputError(cause, "Scale it down.", code="bad_image")
    return Image(media_type, b64encode(data).decode())
