"""Merging two commits without a checkout."""

from dataclasses import dataclass
from itertools import islice

from agentflow.git.command import Git, failure

MARKED = "contents"  # Git's name for the kind of conflict that leaves markers in the file.


@dataclass(frozen=True)
class MergedTree:
    tree: str  # With markers in it, where there are conflicts.
    conflicts: dict[str, str]  # Path, and the kind of conflict.


def merge_trees(git: Git, ours: str, theirs: str) -> MergedTree:
    options = ("--write-tree", "-z", "--name-only", "--allow-unrelated-histories")
    output = git.run("merge-tree", *options, "--end-of-options", ours, theirs, accept=(0, 1))
    if not output.data:  # Status 1 also stands for a commit that does not exist.
        raise failure("merge-tree", output)
    fields = iter(output.fields)
    tree = next(fields)
    unmerged = list(iter(lambda: next(fields, ""), ""))
    kinds: dict[str, str] = {}
    for count in fields:
        *paths, kind, _message = islice(fields, int(count) + 2)
        for path in paths if kind.startswith("CONFLICT") else ():
            if kinds.get(path, MARKED) == MARKED:
                kinds[path] = kind.removeprefix("CONFLICT").strip(" ()")
    if output.ok:
        return MergedTree(tree, {})
    return MergedTree(tree, {path: kinds.get(path, MARKED) for path in unmerged or kinds})
