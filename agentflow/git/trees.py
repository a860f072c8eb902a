"""Commits that mix the files of two others. No ref holds them."""

from collections.abc import Collection, Mapping

from agentflow.git.command import nul_joined
from agentflow.git.repository import Repository


def commit_with(
    repo: Repository, commit: str, donor: str, taken: Collection[str], written: Mapping[str, bytes]
) -> str:
    """`commit` with the `taken` paths as `donor` has or lacks them, and the `written` ones new."""
    wanted = set(taken)
    fields = repo.git.run("diff-tree", "-r", "-z", commit, donor, "--").fields
    entries = [
        f"{about.split()[1]} {about.split()[3]}\t{path}"
        for about, path in zip(fields[::2], fields[1::2], strict=True)
        if path in wanted
    ]
    for path, content in written.items():
        blob = repo.git.run("hash-object", "-w", "--stdin", stdin=content).line
        entries.append(f"100644 {blob}\t{path}")
    with repo.git.scratch_index() as scratch:
        scratch.run("read-tree", commit)
        scratch.run("update-index", "-z", "--index-info", stdin=nul_joined(entries))
        tree = scratch.run("write-tree").line
    return repo.commit(tree, [commit], "A tree to run a check on")
