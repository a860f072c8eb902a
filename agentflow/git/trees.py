"""Lists, compares, mixes and merges git's trees, with no checkout."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from agentflow.git.command import Git, nul_joined

GITLINK = "160000"  # The mode of a submodule.
ABSENT = "000000"
MARKED = "contents"  # Git's name for the kind of conflict that leaves markers in the file.


class Blob(NamedTuple):
    id: str
    size: int
    is_link: bool


class Entry(NamedTuple):
    mode: str
    id: str


@dataclass(frozen=True)
class MergedTree:
    tree: str  # Where there are conflicts, its files hold markers.
    conflicts: dict[str, str]  # The kind of conflict, by path.
    # For each path in conflict: the merge base's version, ours and theirs.
    versions: dict[str, list[Entry | None]] = field(default_factory=dict)


def empty_tree(git: Git) -> str:
    return git.run("mktree").line


def list_tree(git: Git, commit: str, kind: str) -> dict[str, str]:
    """The id of each "blob" (a file) or each "commit" (a submodule), by path."""
    listed = git.run("ls-tree", "-r", "-z", "--end-of-options", commit).fields
    entries = (entry[7:].partition("\t") for entry in listed if entry.startswith(kind, 7))
    return {path: about[len(kind) + 1 :] for about, _, path in entries}


def list_blobs(git: Git, commit: str) -> dict[str, Blob]:
    """This is slower than `list_tree`, and lets the caller avoid reading a huge file."""
    blobs = {}
    for entry in git.run("ls-tree", "-r", "-z", "--long", "--end-of-options", commit).fields:
        about, _, path = entry.partition("\t")
        mode, kind, blob, size = about.split()
        if kind == "blob":
            blobs[path] = Blob(blob, int(size), mode == "120000")
    return blobs


def tree_changes(git: Git, before: str, after: str) -> dict[str, tuple[str, str]]:
    """For each path that differs, its mode before and after."""
    return {path: (old, new) for path, (old, new, *_) in _diff_tree(git, before, after).items()}


def replace_files(
    git: Git, tree: str, source: str, paths: Collection[str], written: Mapping[str, bytes] = {}
) -> str:
    """The tree with `paths` as `source` has or lacks them, and with the `written` files."""
    wanted = set(paths)
    entries = {
        path: Entry(mode, blob)
        for path, (_, mode, _, blob, _) in _diff_tree(git, tree, source).items()
        if path in wanted
    }
    for path, content in written.items():
        blob = git.run("hash-object", "-w", f"--path={path}", "--stdin", stdin=content).line
        entries[path] = Entry("100644", blob)
    return with_entries(git, tree, entries)


def with_entries(git: Git, tree: str, entries: Mapping[str, Entry]) -> str:
    lines = [f"{mode} {blob}\t{path}" for path, (mode, blob) in entries.items()]
    with git.scratch_index(tree) as scratch:
        scratch.run("update-index", "-z", "--index-info", stdin=nul_joined(lines))
        return scratch.run("write-tree").line


def with_resolved(
    git: Git, merged: MergedTree, entries: Mapping[str, Entry], marked: Collection[str] = ()
) -> MergedTree:
    """Put in these versions of files in conflict. Those in `marked` still hold conflict markers."""
    if not entries:
        return merged
    done = entries.keys() - set(marked)
    left = {path: kind for path, kind in merged.conflicts.items() if path not in done}
    return replace(merged, tree=with_entries(git, merged.tree, entries), conflicts=left)


def read_entry(git: Git, entry: Entry) -> bytes:
    return git.run("cat-file", "blob", entry.id).data


def write_entry(git: Git, mode: str, content: bytes) -> Entry:
    blob = git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=content).line
    return Entry(mode, blob)


def apply_patch(git: Git, tree: str, patch: bytes) -> str:
    with git.scratch_index(tree) as scratch:
        scratch.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
        return scratch.run("write-tree").line


def merge_trees(git: Git, ours: str, theirs: str) -> MergedTree:
    options = ("--write-tree", "-z", "--allow-unrelated-histories")
    output = git.run("merge-tree", *options, "--end-of-options", ours, theirs, accept=(0, 1))
    if not output.data:  # Status 1 also stands for a commit that does not exist.
        raise output.failure("merge-tree")
    fields = iter(output.fields)
    tree = next(fields)
    if output.ok:
        return MergedTree(tree, {})
    versions: dict[str, list[Entry | None]] = {}
    for line in iter(lambda: next(fields, ""), ""):
        about, _, path = line.partition("\t")
        mode, blob, stage = about.split()
        versions.setdefault(path, [None] * 3)[int(stage) - 1] = Entry(mode, blob)
    kinds: dict[str, str] = {}
    for count in fields:
        *paths, kind, _message = islice(fields, int(count) + 2)
        for path in paths if kind.startswith("CONFLICT") else ():
            if kinds.get(path, MARKED) == MARKED:
                kinds[path] = kind.removeprefix("CONFLICT").strip(" ()")
    return MergedTree(tree, {path: kinds.get(path, MARKED) for path in versions or kinds}, versions)


def _diff_tree(git: Git, before: str, after: str) -> dict[str, list[str]]:
    """By path: the old mode, the new mode, the old id, the new id and a status letter."""
    command = ("diff-tree", "-r", "-z", "--ignore-submodules=none", "--end-of-options")
    fields = git.run(*command, before, after, "--").fields
    return {path: about[1:].split() for about, path in zip(fields[::2], fields[1::2], strict=True)}
