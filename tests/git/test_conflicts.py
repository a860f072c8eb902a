"""Which conflicts are resolved with no model."""

import random

import pytest

from agentflow.git.merges import squash_merge
from tests.git.helpers import RUN
from tests.support.repos import commit_files, git

FROM = "from .shop import "


def merge(repository, path, base, first, second):
    """The merged file, or None if a conflict is left."""
    root = repository.paths.root
    start = commit_files(root, {path: base, "mark": repr([base, first, second])})
    tip = commit_files(root, {path: first})
    git(root, "checkout", "-q", "--detach", start)
    work = commit_files(root, {path: second})
    merged = squash_merge(repository, tip, work, message="Add", run=RUN, task="a")
    return merged.commit and repository.cat_file(merged.commit, path).decode()


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("path", "base", "first", "second", "merged"),
    [
        ("NEWS", "a\n", "a\nb\n", "a\nc\n", "a\nb\nc\n"),
        ("a.md", "a", "a\nb", "a\nc", "a\nb\nc\n"),
        ("a.md", "a\r\n", "a\r\né\r\n", "a\r\nc\r\n", "a\r\né\r\nc\r\n"),
        ("a.rst", "a\n", "a\nb\n=======\n", "a\nc\n=======\n", "a\nb\n=======\nc\n=======\n"),
        ("a.md", "a\n", "a\nFix: b\n", "a\nFix: c\n", "a\nFix: b\nFix: c\n"),
        ("a.js", "", "f() {\n  b\n}\n", "g() {\n  c\n}\n", "f() {\n  b\n}\ng() {\n  c\n}\n"),
        ("a.py", f"{FROM}B\n", f"{FROM}B, C\n", f"{FROM}A, B\n", f"{FROM}A, B, C\n"),
        (
            "a.py",
            f"{FROM}B\n",
            f"import re\n{FROM}B, C\n",
            f"import os\nimport re\n{FROM}B, A\n",
            f"import re\nimport os\n{FROM}B, C, A\n",
        ),
        (
            "a.ts",
            *(f"import {{ {names} }} from 'x';\r\n" for names in ("b", "a, b", "b, c", "a, b, c")),
        ),
        ("a.py", f"{FROM}A, B\n", f"{FROM}A\n", f"{FROM}A, B, C\n", None),
        ("a.py", "f(a)\n", "f(a, b)\n", "f(a, c)\n", None),
        ("a.py", "class A:\n", "class A:\nf()\n", "class A:\n  g()\n", "class A:\n  g()\nf()\n"),
        ("a.py", "if a:\n", "if a:\n  b\nc\n", "if a:\n  d\ne\n", None),
        ("a.md", "a\nrefused\n", "a\n", "a\nrefused\nb\n", "a\nb\n"),
        ("a.md", "a\nrefused\n", "a\n", "a\nb\nrefused\n", "a\nb\n"),
        ("a.md", "a\nrefused\n", "a\n", "a\nnot refused\n", None),
        ("a.md", "a\n", "b\n", "c\n", None),
        ("a.md", "a\n", "a\nb\n", "c\n", None),
        ("a.py", "", "def f():\n    return 1\n", "def f():\n    return 2\n", None),
        ("a.py", "A = 1\n", "A = 1\nB = 2\n", "A = 1\nB = 3\n", None),
        ("a.yaml", "a:\n", "a:\n  b: 1\n", "a:\n  b: 2\n", None),
        ("a.bin", "\0\n", "\0\nb\n", "\0\nc\n", None),
        ("yarn.lock", "a\n", "a\nb\n", "a\nc\n", None),
    ],
)
def test_only_additions_are_both_kept(repository, path, base, first, second, merged):
    assert merge(repository, path, base, first, second) == merged


def test_a_file_that_its_attributes_keep_from_merging_is_left_in_conflict(repository):
    commit_files(repository.paths.root, {".gitattributes": "a.md -merge\n"})
    assert merge(repository, "a.md", "a\n", "a\nb\n", "a\nc\n") is None


def test_a_script_stays_executable(repository):
    root = repository.paths.root
    (root / "a.sh").touch(0o755)
    start = commit_files(root, {})
    tip = commit_files(root, {"a.sh": "b\n"})
    git(root, "checkout", "-q", "--detach", start)
    work = commit_files(root, {"a.sh": "c\n"})
    merged = squash_merge(repository, tip, work, message="Add", run=RUN, task="a")
    assert git(root, "ls-tree", merged.commit, "a.sh").startswith("100755")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("seed", range(10))
def test_no_added_line_is_lost_or_moved(repository, seed):
    chance = random.Random(seed)
    lines = [f"line {number}\n" for number in range(6)]
    sides = [[f"{side} {at}\n" * chance.randrange(3) for at in range(6)] for side in "xy"]

    def text(*added):
        return "".join(map("".join, zip(lines, *added, strict=True)))

    merged = merge(repository, "a.md", text(), text(sides[0]), text(sides[1]))
    assert merged == text(*sides)
