"""A diff, file by file."""

import os
import random
import re
import shutil

import pytest

from agentflow.git.command import Git
from agentflow.git.file_diffs import list_files, read_hunks
from tests.support.repos import git

NAMES = ["a", "a b", 'q"uote', "tab\there", "new\nline", "é", "*", ":(top)x", "d", "d/in", "-x"]
LINES = ["same", "", "diff --git a/a b/a", "@@ -1 +1 @@", "index 1..2", "-- x", "cr\r", "\x0c"]


def fill(folder, rng):
    """Files that are likely to be renamed, linked or changed when this is done again."""
    for path in folder.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name in rng.sample(NAMES, 7):
        path = folder / name
        if os.path.lexists(path) or (path.parent != folder and os.path.lexists(path.parent)):
            continue
        path.parent.mkdir(exist_ok=True)
        lines = [*LINES, *(f"{rng.randrange(3)} {number}" for number in range(rng.randrange(9)))]
        content = rng.choice(["\n".join(lines), "\n".join(lines) + "\n", "", "\0", None])
        path.symlink_to("a") if content is None else path.write_text(content, newline="")
    git(folder, "add", "-A")
    return git(folder, "write-tree")


def patched(old, lines):
    """The lines of the file after its hunks."""
    new, done = [], 0
    for line in lines:
        if hunk := re.match(r"@@ -(\d+)", line):
            start = max(int(hunk[1]) - 1, done)
            new, done = new + old[done:start], start
        new += [line[1:]] * (line[0] in " +")
        done += line[0] in " -"
    return new + old[done:]


@pytest.mark.parametrize("seed", range(12))
def test_each_files_lines_agree_with_its_counts_and_its_contents(repo, seed):
    rng, ours = random.Random(seed), Git.find(repo, os.environ)
    before, after = fill(repo, rng), fill(repo, rng)

    def content(blob):
        text = ours.run("cat-file", "blob", blob).data.decode() if blob.strip("0") else ""
        return text.removesuffix("\n").split("\n") if text else []

    files = list_files(ours, before, after)
    assert [file.path for file in files] == ours.run(
        "diff", "-M", "--name-only", "-z", before, after
    ).fields
    together = read_hunks(ours, before, after, files)
    for file in (one for one in files if not one.binary):
        lines = together[file]
        assert lines == read_hunks(ours, before, after, [file])[file]
        assert patched(content(file.blobs[0]), lines) == content(file.blobs[1])
        if len({"120000"}.intersection(file.modes)) == 0:
            counts = [sum(line[0] == sign for line in lines) for sign in "+-"]
            assert counts == [file.added, file.removed]
