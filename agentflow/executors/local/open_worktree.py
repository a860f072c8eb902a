"""Opens an attempt's worktree: a new one, or on a resume its checkpoint with the user's edits."""

from dataclasses import replace

from agentflow.core.checkpoints import FilesRecord, Saved
from agentflow.core.executor import TaskRequest
from agentflow.core.text import clip, listing
from agentflow.executors.local.attempt_state import AttemptState, position_of
from agentflow.executors.local.change_tracker import ChangeTracker
from agentflow.git.artifacts import Artifacts, Origin
from agentflow.git.command import os_errors_halt_run
from agentflow.git.edits import PendingEdits, UserEdits, merge_edits
from agentflow.git.files import delete, is_file
from agentflow.git.recovery import save_unfinished_work
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.prompts import render

_DIFF_CHARS = 8_000


@os_errors_halt_run()
def open_worktree(
    repo: Repository, run: str, name: str, request: TaskRequest, state: AttemptState
) -> ChangeTracker:
    """`state` is brought up to date. The caller stores it, and then clears the pending edits."""
    assert request.tip
    worktree = Worktree(repo, run, name, state.commit or request.tip, request.branch)
    base = worktree.selector.base = state.base or request.tip
    rescued = save_unfinished_work(worktree, resuming=True)
    authorship = worktree.selector.authorship
    authorship.listed, authorship.writing_since = list(request.task.files), None
    # A checkpoint of format 1 does not say which uncommitted files were there.
    if state.saved is not None or not request.checkpoint:
        checkpointed = (state.saved or Saved()).paths
        _undo_unfinished(worktree, set(rescued.uncommitted) - set(checkpointed))
    worktree.store_authorship()
    worktree.checkout()
    tracker = ChangeTracker(repo, worktree, base, request.task.id, request.key)
    if rescued.damaged:
        tracker.uncommitted.warn(
            f"The worktree of {request.key} was damaged, and has been restored."
        )
    if rescued.places:
        tracker.uncommitted.remark(f"What the worktree held is saved in {listing(rescued.places)}.")
    if state.saved and state.saved.paths:
        _restore(tracker, state.saved, state)
    tracker.uncommitted.moves = state.moves
    for edits in PendingEdits(repo, run, name).all():
        _take_edits(repo, tracker, edits, state, request.tip)
    if rescued.uncommitted or request.checkpoint:
        tracker.uncommitted.flag()
    if rescued.uncommitted or rescued.places or tracker.uncommitted.saved.paths:
        tracker.mark_written(None)
    worktree.store_authorship()
    return tracker


def files_record(tracker: ChangeTracker, state: AttemptState) -> FilesRecord:
    """The checkpoint for a worktree that was opened only to collect the user's edits."""
    state.commit, state.base = tracker.commit("Add the user's edits"), tracker.base
    state.saved = tracker.uncommitted.saved
    return FilesRecord(**position_of(state))


def _undo_unfinished(worktree: Worktree, paths: set[str]) -> None:
    """Remove what the unfinished round made. An installed file that it only changed must stay."""
    artifacts = Artifacts(worktree.path, tracked=lambda _: False)
    for path in paths:
        if is_file(worktree.path, path) and artifacts.origin(path)[0] is not Origin.PRODUCED:
            delete(worktree.path / path)


def _restore(tracker: ChangeTracker, saved: Saved, state: AttemptState) -> None:
    folder = tracker.worktree.saved_files.folder_of(saved)
    if folder and not folder.exists():
        if lost := [path for path in saved.in_folder if not is_file(tracker.worktree.path, path)]:
            state.unread.append(render("notice_lost", paths=listing(lost)))
            state.moves += 1
        saved = replace(saved, folder=None, in_folder=[])
    tracker.uncommitted.adopt(saved)
    tracker.notices.may_ask_for_turn = False  # It was told before it was stopped.
    tracker.worktree.selector.authorship.detected.update(saved.paths)


def _take_edits(
    repo: Repository, tracker: ChangeTracker, edits: UserEdits, state: AttemptState, tip: str
) -> None:
    worktree = tracker.worktree
    # The user saw what the worker had merged after its checkpoint.
    if (seen := repo.merge_base(edits.start, tip)) and not repo.contains(tracker.base, seen):
        tracker.merge_if_clean(seen)
    before = worktree.head
    if (tree := merge_edits(repo, before, edits)) != repo.tree(before):
        worktree.commit_tree(tree, "Add the user's edits")
    committed = repo.changed_files(before, worktree.head)
    tracker.uncommitted.restore(set(tracker.uncommitted.saved.paths) - set(committed))
    worktree.saved_files.restore(edits.saved)
    worktree.selector.authorship.detected.update(edits.saved.paths)
    for path in edits.removed:
        if is_file(worktree.path, path):
            delete(worktree.path / path)
            worktree.restore(f":(literal){path}")
    worktree.copy_local_files()
    if paths := sorted({*committed, *edits.saved.paths, *edits.removed}):
        tracker.mark_written(None)
        tracker.mark_unshared(committed)
        tracker.commit("Add the user's edits")
        diff = clip(repo.diff(before, worktree.head), _DIFF_CHARS).rstrip()
        shown = f"```diff\n{repo.secrets.redact(diff)}\n```" if diff else ""
        state.unread.append(render("notice_edits", paths=listing(paths, 50), diff=shown))
        state.edited = True
        tracker.uncommitted.remark(f"Continuing from your edits to {listing(paths)}.")
