"""What a commit holds. Sizes are for those who must not read a huge file by accident."""

from typing import NamedTuple

from agentflow.git.command import Git


class Blob(NamedTuple):
    id: str
    size: int
    is_link: bool


def list_blobs(git: Git, commit: str) -> dict[str, Blob]:
    blobs = {}
    for entry in git.run("ls-tree", "-r", "-z", "--long", "--end-of-options", commit).fields:
        about, _, path = entry.partition("\t")
        mode, kind, blob, size = about.split()
        if kind == "blob":
            blobs[path] = Blob(blob, int(size), mode == "120000")
    return blobs


def list_tree(git: Git, commit: str, kind: str) -> dict[str, str]:
    """The id of each "blob" (a file) or each "commit" (a submodule), by path."""
    listed = git.run("ls-tree", "-r", "-z", "--end-of-options", commit).fields
    entries = (entry[7:].partition("\t") for entry in listed if entry.startswith(kind, 7))
    return {path: about[len(kind) + 1 :] for about, _, path in entries}
