"""Tells new files that a tool produced from new files that somebody wrote."""

import fnmatch
import os
import re
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path, PurePosixPath

from agentflow.core.dependencies import PRODUCED_MARKS


class Origin(Enum):
    WRITTEN = "written"
    PRODUCED = "produced"
    GUESSED = "guessed"  # Probably produced. Whoever leaves it out has to say so.


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


_CACHES = _any_of(
    """__pycache__ *.py[co] *.egg-info .eggs .pytest_cache .mypy_cache .ruff_cache .hypothesis
    .tox .nox .coverage .coverage.* .nyc_output .eslintcache *.tsbuildinfo .next .nuxt .svelte-kit
    .turbo .parcel-cache .pnpm-store .pnp.cjs .pnp.loader.mjs install-state.gz npm-debug.log*
    yarn-error.log .gradle .aider* .DS_Store .idea .*.sw[m-p] *~ .#* #*#"""
)
_AIDER_SETTINGS = _any_of(".aider.conf.yml .aiderignore .aider.model.*")
_DEPENDENCIES = _any_of("node_modules .venv htmlcov bower_components")
_BUILD_PARTS = _any_of(
    "*/build/bdist.* */build/lib.*-* */build/temp.*-* */.yarn/cache */.yarn/unplugged"
)
_USUALLY_PRODUCED = _any_of("*.o *.whl coverage.xml coverage.out lcov.info")
_ENV_FILES = _any_of(".env .env.local .env.*.local")
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|c|cc|cpp|h|cs|swift|sh|vue|svelte)$")
# Files by which a tool marks a folder, of any name, as its own.
_MARKS = (*PRODUCED_MARKS, "CMakeCache.txt", "coverage-final.json", "lcov-report")
# A folder's name, then the files beside it, and the words in them, that make it a build's output.
_OUTPUTS = {
    "target": {"Cargo.toml": "", "pom.xml": "", "build.sbt": ""},
    "dist": {"package.json": "", "pyproject.toml": "", "setup.py": ""},
    "build": {
        "build.gradle": "",
        "build.gradle.kts": "",
        "package.json": "react-scripts",
        "tsconfig.json": r'"outDir"\s*:\s*"(\./)?build',
    },
    "out": {"tsconfig.json": r'"outDir"\s*:\s*"(\./)?out'},
    "coverage": {"package.json": r"coverage|\bc8\b|\bnyc\b"},
}
_OUTPUT_NAMES = {*_OUTPUTS, "_build", "_site", "site", "bin", "obj", "vendor", "deps", ".cache"}


def is_output_name(name: str) -> bool:
    """Whether builds and installs commonly use a folder of this name."""
    return name in _OUTPUT_NAMES


def is_code(path: str) -> bool:
    return bool(_CODE.search(path))


def is_cache(name: str) -> bool:
    return bool(_CACHES.match(name)) and not _AIDER_SETTINGS.match(name)


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILES.match(path.rpartition("/")[2]))


class Artifacts:
    """Judges the untracked paths of one folder, as it is now."""

    def __init__(self, root: Path, tracked: Callable[[str], bool]) -> None:
        self._root = root
        self._tracked = tracked
        self.origin = cache(self._origin)

    def _origin(self, path: str) -> tuple[Origin, str]:
        """Where `path` came from, and the path or the folder above it that decides this."""
        parent, _, name = path.rpartition("/")
        if parent and (above := self.origin(parent))[0] is not Origin.WRITTEN:
            return above
        if is_cache(name):
            return Origin.PRODUCED, path
        origin = self._appearance(PurePosixPath(path))
        if origin is not Origin.WRITTEN and (self._wanted(parent, name) or self._tracked(path)):
            return Origin.WRITTEN, path
        return origin, path

    def _appearance(self, path: PurePosixPath) -> Origin:
        place = self._root / path
        if _DEPENDENCIES.match(path.name) or _BUILD_PARTS.match(f"/{path}"):
            return Origin.PRODUCED
        if not place.is_dir():
            return Origin.GUESSED if _USUALLY_PRODUCED.match(path.name) else Origin.WRITTEN
        if any(os.path.lexists(place / mark) for mark in _MARKS):
            return Origin.PRODUCED
        if path.match("build/lib") and any(place.parent.glob("bdist.*")):
            return Origin.GUESSED
        manifests = _OUTPUTS.get(path.name, {})
        built = any(_holds(place.parent / name, words) for name, words in manifests.items())
        return Origin.GUESSED if built else Origin.WRITTEN

    def _wanted(self, parent: str, name: str) -> bool:
        return _holds(self._root / parent / ".gitignore", rf"(?m)^!/?{re.escape(name)}/?\s*$")


def _holds(file: Path, pattern: str) -> bool:
    return file.is_file() and bool(re.search(pattern, file.read_text("utf-8-sig", "replace")))
