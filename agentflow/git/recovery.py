"""Saves what an earlier worker, or the user, left in a task's worktree."""

import stat
from dataclasses import dataclass, field

from agentflow.core.checkpoints import FilesRecord, last_position
from agentflow.core.events import RunResumed
from agentflow.core.state import RunState, TaskState
from agentflow.git import changes
from agentflow.git.authorship import Authorship, journal_events, stop_time
from agentflow.git.command import os_errors_halt_run
from agentflow.git.copies import copy_in
from agentflow.git.edits import FoundEdits, PendingEdits, UserEdits, find_edits, is_damaged
from agentflow.git.files import changed_after, is_file, is_unreadable
from agentflow.git.repository import Repository
from agentflow.git.stops import WorkerStop, read_stop
from agentflow.git.worktree import Worktree
from agentflow.store.checkpoints import CheckpointFile


@dataclass
class UnfinishedWork:
    damaged: bool = False
    uncommitted: list[str] = field(default_factory=list)  # The work that no commit could take.
    places: list[str] = field(default_factory=list)  # The refs and folders that hold it all now.


@os_errors_halt_run()
def save_unfinished_work(worktree: Worktree, *, resuming: bool = False) -> UnfinishedWork:
    """Save all that the worktree holds beyond its `head` and its branch. No file's text changes."""
    repo, root, saved_files = worktree.repo, worktree.path, worktree.saved_files
    saved_files.recall_secrets()
    if not worktree.paths.exist:
        return UnfinishedWork()
    stop = _load_records(worktree, resuming=resuming)
    found, intact = worktree.repair()
    status = changes.scan(worktree.git, found)
    damaged = not intact or is_damaged(worktree.git, found, status)
    if damaged:  # Nobody meant to delete these.
        status.changes = {path: one for path, one in status.changes.items() if not one.deleted}
    # The user may have changed a local file since it was copied, here or in the checkout.
    copy_in(repo, root, [path for path in worktree.copied if is_file(root, path)])
    if stop:
        present = {*worktree.copied, *status.changes, *status.ignored}
        repo.hide_env_secrets(root, [p for p in present if changed_after(root / p, stop.time)])
        _save_user_edits(worktree, find_edits(worktree.selector, stop, found, damaged=damaged))
    # From here on, what changes in the worktree is our doing.
    worktree.store_authorship()
    worktree.paths.stop_file.unlink(missing_ok=True)
    for path in status.changes:
        if is_unreadable(root, path):
            (root / path).chmod((root / path).stat().st_mode | stat.S_IRUSR)
    selection = worktree.selector.select(found, status)
    work = worktree.commit_files(found, selection.kept, "Save unfinished work")
    is_safe = work == worktree.branch_tip() or repo.contains(worktree.head, work)
    places = [] if is_safe else [worktree.save_commit(work)]
    excluded = worktree.selector.excluded_files(status, selection)
    places += saved_files.places(saved_files.save(found, selection.uncommitted))
    places += saved_files.places(saved_files.save(found, excluded, label="left"))
    if intact:
        worktree.save_submodule_edits(found, worktree.submodules_at(found))
    return UnfinishedWork(damaged, selection.uncommitted, places)


@os_errors_halt_run()
def edited_files(worktree: Worktree) -> list[str]:
    """What the user has changed since the worker stopped. Nothing is saved or changed."""
    stop = _load_records(worktree, resuming=True)
    if not stop or not (worktree.path / ".git").exists():
        return []
    status = changes.scan(worktree.git)
    head = status.head or worktree.head
    damaged = is_damaged(worktree.git, head, status)
    return find_edits(worktree.selector, stop, head, damaged=damaged).paths


def checkpoint_failed_work(
    repo: Repository, run: RunState, task: TaskState, checkpoint: CheckpointFile
) -> None:
    """Before format 5, the last round of a task that failed went only to the task's branch."""
    if run.start.format >= 5 or task.status != "failed" or task.reopened:
        return
    last, tip = last_position(checkpoint.records), repo.tip(str(run.start.branch))
    work = repo.tip(str(task.branch))
    if work and tip and work != last.commit and repo.contains(work, last.commit or work):
        base, saved = repo.merge_base(tip, work), last.saved
        record = FilesRecord(commit=work, base=base, saved=saved, notes_read=last.notes_read)
        checkpoint.append(record)


def _load_records(worktree: Worktree, *, resuming: bool) -> WorkerStop | None:
    """Load the worktree's authorship and its stop. The journal stands in for what is missing."""
    stop = read_stop(worktree.paths)
    if not (authorship := Authorship.load(worktree.paths)):
        events = journal_events(worktree.repo.paths.runs / worktree.run)
        while resuming and events and not isinstance(events.pop(), RunResumed):
            pass  # These events belong to the present resume.
        task = worktree.name.partition(".")[0]
        authorship = Authorship.from_journal(events, task, worktree.paths, worktree.copied)
        if not stop and (time := stop_time(events, task)):
            stop = WorkerStop(time)
    worktree.selector.authorship = authorship
    return stop


def _save_user_edits(worktree: Worktree, found: FoundEdits) -> None:
    if not found.paths:
        return
    repo, run, name = worktree.repo, worktree.run, worktree.name
    commit = worktree.commit_files(found.start, found.to_commit, "Add the user's edits")
    if commit != found.start:
        repo.save_commit(f"{run}-{name}.edits", commit)
    saved = worktree.saved_files.save(found.start, found.to_save, label="edits")
    PendingEdits(repo, run, name).add(UserEdits(found.start, commit, saved, found.removed))
