"""Resolves the conflicts that need no model: lines added at the same place, and lock files."""

from collections.abc import Callable, Collection

from agentflow.ecosystems.manifests import is_lock_file
from agentflow.ecosystems.prose import is_prose
from agentflow.git import additions
from agentflow.git.command import Git, os_errors_halt_run
from agentflow.git.trees import (
    MARKED,
    Entry,
    MergedTree,
    read_entry,
    with_resolved,
    write_entry,
)

KeepBoth = Callable[[str], bool]  # Whether both sides' additions may be kept in this path.


@os_errors_halt_run()
def resolve(
    git: Git,
    merged: MergedTree,
    *,
    keep_both: KeepBoth,
    locks: Collection[str] = (),
    tip_is_ours: bool = True,
) -> MergedTree:
    """Keep both sides' additions, the tip's first, and take the tip's version of the `locks`.

    A file with other conflicts too is left with markers around those alone.
    """
    resolved: dict[str, Entry] = {}
    marked: set[str] = set()
    for path, kind in merged.conflicts.items():
        base, ours, theirs = merged.versions.get(path, (None, None, None))
        tip, work = (ours, theirs) if tip_is_ours else (theirs, ours)
        if not (tip and work):
            continue
        if path in locks:
            resolved[path] = tip
        elif base and kind == MARKED and keep_both(path) and not is_lock_file(path):
            mode = work.mode if tip.mode == base.mode else tip.mode
            if mode.startswith("100") and (both := _combine(git, path, tip, base, work)):
                resolved[path] = write_entry(git, mode, both.text)
                marked |= {path} if both.has_markers else set()
    return with_resolved(git, merged, resolved, marked)


def _combine(git: Git, path: str, *versions: Entry) -> additions.Combined | None:
    tip, base, work = (read_entry(git, version) for version in versions)
    return additions.keep_both(git, tip, base, work, prose=is_prose(path))
