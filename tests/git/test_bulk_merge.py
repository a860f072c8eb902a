"""Stacking in bulk gives what one merge after another gives."""

import random

import pytest

from agentflow.git.bulk_merge import Squash, squash_disjoint
from agentflow.git.merges import squash_merge
from tests.support.repos import commit_files, git

PATHS = ["a", "b", "d", "d/e", "d/f", "g/h", 'odd "é\\\n name', "old/one", "old/two"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_merges(repository, seed):
    chance, root = random.Random(seed), repository.paths.root
    base = commit_files(root, {"old/one": "one\n" * 9, "a": "a\n"})

    def change(number):
        git(root, "checkout", "-q", "--detach", base)
        if chance.random() < 0.15:
            git(root, "mv", "old", "new")
        path = chance.choice(PATHS)
        return commit_files(root, {path: f"{number}\n", f"own{number}": ""})

    top = change(9)
    squashes = {n: Squash(base, change(n), f"Change {n}\n\nWhy.") for n in range(6)}
    refs = git(root, "for-each-ref")
    made = squash_disjoint(repository, top, squashes)
    assert git(root, "for-each-ref") == refs
    for number, merge in made.items():
        merged = squash_merge(repository, top, squashes[number].commit, message="", run="", task="")
        assert merge.tree == merged.tree == git(root, "rev-parse", f"{merge.commit}^{{tree}}")
        assert (
            git(root, "log", "-1", "--format=%P %B", merge.commit)
            == f"{top} Change {number}\n\nWhy."
        )
        top = merge.commit


def test_changes_that_share_no_path_are_all_stacked(repository):
    root = repository.paths.root
    base, squashes = commit_files(root, {"start": ""}), {}
    for number, path in enumerate(["d/a", "d/b", 'odd "\n', "d/a", "d"]):
        git(root, "checkout", "-q", "--detach", base)
        squashes[number] = Squash(base, commit_files(root, {path: f"{number}"}), "Add")
    assert list(squash_disjoint(repository, base, squashes)) == [0, 1, 2]


def test_names_that_differ_in_case_stay_apart(repository):
    root, paths = repository.paths.root, ["Notes.md", "notes.md", "Docs/b"]
    base, squashes = commit_files(root, {"docs/a": ""}), {}
    for path in paths:
        git(root, "checkout", "-q", "--detach", base)
        squashes[path] = Squash(base, commit_files(root, {path: path}), "Add")
    git(root, "config", "core.ignorecase", "true")
    top = squash_disjoint(repository, base, squashes)["Docs/b"].commit
    assert [git(root, "show", f"{top}:{path}") for path in paths] == paths
