"""Saves what an earlier worker, or the user, left in a task's worktree."""

from dataclasses import dataclass, field

from agentflow.core.events import RunResumed
from agentflow.git import changes
from agentflow.git.authorship import Authorship, journal_events, stop_time
from agentflow.git.command import os_errors_halt_run
from agentflow.git.copies import copy_in
from agentflow.git.edits import (
    Edits,
    FoundEdits,
    PendingEdits,
    find_edits,
    is_damaged,
    learn_secrets,
)
from agentflow.git.stops import Stop, read_stop
from agentflow.git.untracked import changed_after
from agentflow.git.worktree import Worktree


@dataclass
class Rescued:
    damaged: bool = False
    uncommitted: list[str] = field(default_factory=list)  # The work that no commit could take.
    places: list[str] = field(default_factory=list)  # The refs and folders that hold it all now.


@os_errors_halt_run()
def rescue(worktree: Worktree, *, resuming: bool = False) -> Rescued:
    """Save all that the worktree holds beyond its `head` and its branch. No file changes."""
    worktree.saved_files.recall_secrets()
    if not worktree.folders.exist:
        return Rescued()
    stop = _load_records(worktree, resuming=resuming)
    found, had_files = worktree.mend()
    status = changes.scan(worktree.git, found)
    damaged = not had_files or is_damaged(worktree.git, found, status)
    if damaged:  # Nobody meant to delete these.
        status.changes = {path: one for path, one in status.changes.items() if not one.deleted}
    # The user may have changed a local file since it was copied, here or in the checkout.
    repo, root = worktree.folders.repo, worktree.path
    copy_in(repo, root, [path for path in worktree.copied if changes.is_file(root, path)])
    if stop:
        present = {*worktree.copied, *status.changes, *status.ignored}
        learn_secrets(repo, root, [p for p in present if changed_after(root / p, stop.time)])
        _set_aside(worktree, find_edits(worktree.selector, stop, found, damaged=damaged))
    # From here on, what changes in the worktree is our doing.
    worktree.store_authorship()
    worktree.folders.stop_file.unlink(missing_ok=True)
    for path in status.changes:
        changes.make_readable(worktree.path, path)
    selection = worktree.selector.select(found, status)
    work = worktree.commit_on(found, selection.kept, "Save unfinished work")
    places = [ref] if (ref := worktree.rescue_commit(work)) else []
    store, excluded = (
        worktree.saved_files,
        worktree.selector.excluded_files(status, selection),
    )
    places += store.places(store.save(found, selection.uncommitted))
    places += store.places(store.save(found, excluded, label="left"))
    if had_files:
        worktree.rescue_submodules(found)
    return Rescued(damaged, selection.uncommitted, places)


@os_errors_halt_run()
def edited_files(worktree: Worktree) -> list[str]:
    """What the user has changed since the worker stopped. Nothing is saved or changed."""
    if (
        not (stop := _load_records(worktree, resuming=True))
        or not (worktree.path / ".git").exists()
    ):
        return []
    status = changes.scan(worktree.git)
    head = status.head or worktree.head
    damaged = is_damaged(worktree.git, head, status)
    return find_edits(worktree.selector, stop, head, damaged=damaged).paths


def _load_records(worktree: Worktree, *, resuming: bool) -> Stop | None:
    folders = worktree.folders
    stop = read_stop(folders)
    if not (authorship := Authorship.load(folders)):
        events = journal_events(folders.repo.paths.runs / worktree.run)
        while resuming and events and not isinstance(events.pop(), RunResumed):
            pass  # These happened after whatever left the worktree.
        task = worktree.name.partition(".")[0]
        authorship = Authorship.from_journal(events, task, folders, worktree.copied)
        if not stop and (time := stop_time(events, task)):
            stop = Stop(time)
    worktree.selector.authorship = authorship
    return stop


def _set_aside(worktree: Worktree, found: FoundEdits) -> None:
    if not found.paths:
        return
    repo, run, name = worktree.folders.repo, worktree.run, worktree.name
    commit = worktree.commit_on(found.start, found.to_commit, "Add the user's edits")
    if commit != found.start:
        repo.rescue(f"{run}-{name}.edits", commit)
    saved = worktree.saved_files.save(found.start, found.to_save, label="edits")
    PendingEdits(repo, run, name).add(Edits(found.start, commit, saved, found.removed))
