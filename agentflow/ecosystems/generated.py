"""Recognises the files and folders that tools generate, whether or not git ignores them."""

import fnmatch
import os
import re
from enum import Flag, auto
from functools import cache
from pathlib import Path

from agentflow.ecosystems.registry import any_of, ecosystems


class Trait(Flag):
    """How agentflow treats a generated file or folder."""

    UNSEARCHED = auto()  # Searches and the repository map skip it. It is a name, not a glob.
    UNTESTED = auto()  # No test or manifest of the project is looked for in it.
    CACHE = auto()  # A new file in it is not committed.
    HANDWRITTEN = auto()  # People write it, though a CACHE glob matches its name.
    OUTPUT = auto()  # Like CACHE, unless the project tracks it or names it with `!` in .gitignore.
    LIKELY_OUTPUT = auto()  # A file that is treated as OUTPUT, and the worker is told so.
    OUTPUT_NAME = auto()  # Builds use a folder of this name, but so do people.
    DISPOSABLE = auto()  # If git ignores it, it is not saved when its worktree is removed.
    INSTALLED = auto()  # It is kept between checks until a manifest changes.
    REUSED = auto()  # It is always kept between checks, since it is keyed by its inputs.
    BYPRODUCT = auto()  # A setup that writes it need not run again for another commit.
    PACKAGE = auto()  # Among dependencies, it shows that an installer has written a package.
    ENVIRONMENT = auto()  # It holds an interpreter and packages, and no worktree has a copy.


DEPENDENCIES = Trait.UNSEARCHED | Trait.OUTPUT | Trait.INSTALLED


def has_trait(name: str, traits: Trait) -> bool:
    """Whether a file or folder of this name has any of the traits."""
    return bool(_pattern(traits).match(name))


def has_marker(folder: Path, traits: Trait) -> bool:
    """Whether a file in the folder gives it any of the traits."""
    return any(os.path.lexists(folder / name) for name in markers(traits))


def is_cache(name: str) -> bool:
    return has_trait(name, Trait.CACHE) and not has_trait(name, Trait.HANDWRITTEN)


def is_output_name(name: str) -> bool:
    """Whether builds and installs commonly use a folder of this name."""
    known = (name in ecosystem.output_folders for ecosystem in ecosystems())
    return any(known) or has_trait(name, Trait.OUTPUT_NAME)


def in_dependency(path: str) -> bool:
    return not _globs(Trait.UNSEARCHED).isdisjoint(path.split("/"))


@cache
def markers(traits: Trait) -> list[str]:
    return [name for one in ecosystems() for name, has in one.markers.items() if has & traits]


@cache
def _globs(traits: Trait) -> frozenset[str]:
    rows = (globs for one in ecosystems() for globs, has in one.generated.items() if has & traits)
    return frozenset(" ".join(rows).split())


@cache
def _pattern(traits: Trait) -> re.Pattern[str]:
    return any_of(map(fnmatch.translate, _globs(traits)))
