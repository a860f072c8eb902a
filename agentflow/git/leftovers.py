"""Which runs have left anything for `clean`, found with one git command for all of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agentflow.git.repository import OUR_WORKTREES, Repository
from agentflow.git.saved_refs import SAVED


@dataclass(frozen=True)
class Leftovers:
    with_worktrees: set[str]
    branches: dict[str, str]  # Each run that has any, with the name of its own branch.
    with_saved_work: set[str]


def find_leftovers(repo: Repository, runs: Iterable[str]) -> Leftovers:
    known = set(runs)

    def owners(names: Iterable[str]) -> set[str]:
        """The runs whose id is one of the names, or begins one before a hyphen."""
        starts = (name[: end.start()] for name in names for end in re.finditer("-|$", name))
        return known.intersection(starts)

    def after(prefix: str, names: list[str]) -> set[str]:
        return owners(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def names_in(*folders: Path) -> list[str]:
        return [entry.name for folder in folders for entry in folder.glob("*")]

    patterns = ("refs/heads/agentflow/", "refs/heads/agentflow-*", SAVED)
    refs = repo.git.run("for-each-ref", "--format=%(refname)", *patterns).line.splitlines()
    registered = after(OUR_WORKTREES, names_in(repo.common_dir / "worktrees"))
    return Leftovers(
        with_worktrees=registered | owners(names_in(*repo.paths.all_worktrees)),
        branches={
            run: prefix + run
            for prefix in ("agentflow-", "agentflow/")
            for run in after(f"refs/heads/{prefix}", refs)
        },
        with_saved_work=after(SAVED, refs) | owners(names_in(repo.saved_folder)),
    )
