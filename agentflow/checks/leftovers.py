"""What earlier commands left in a folder, and which of it a later check may see."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentflow.checks import python
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.git.changes import is_folder
from agentflow.git.worktree_paths import delete

# Each path, with numbers that change whenever the file does. A folder has none.
Listing = dict[Path, tuple[int, ...]]

_DEPENDENCIES = re.compile(
    r"node_modules|bower_components|\.(venv|tox|nox|eggs|yarn|pnp\..*|pnpm-store|husky)|.*\.egg-info"
)
# They are keyed by their inputs. pytest's is not: it holds the last failures, and tests' own data.
_CACHES = re.compile(r"\.(gradle|m2|cargo|mypy_cache|ruff_cache)")
_INSTALLER = re.compile(
    r"(\w+=\S* +)*((npm|pnpm|yarn|bun) +(ci|install|i)( +-\S+)*|yarn|corepack .*"
    r"|(\S*python[\d.]* +-m +|uv +)?venv .*|uv +venv|(\.|source) +\S*activate|cd +\S+"
    r"|(\S*python[\d.]* +-m +|uv +)?\S*pip3? +install( +(-[er] *\S+|-\S+|['\"]?\w[^/\s]*))*"
    r"|(uv|pdm|pipenv) +sync( +(?!--no-editable)\S+)*|(poetry|pdm|pipenv|bundle) +install( +\S+)*"
    r"|cargo +fetch.*|go +mod +download)"
)
_COMPILED = re.compile(r"ext[-_]modules|maturin|scikit.build")
_LOCAL = re.compile(
    r"^\.\.?(/|\[|\s*$)|[\"@ ]file:|\{(?![^}]*(editable|develop))[^}]*\bpath *=", re.M
)
_ONLY_HOOKS = re.compile(r"(npx )?(husky|lefthook|simple-git-hooks|patch-package)( install)?")


def is_dependency(path: Path) -> bool:
    return bool(_DEPENDENCIES.fullmatch(path.name)) or os.path.lexists(path / "pyvenv.cfg")


def list_files(paths: Iterable[Path]) -> Listing:
    """All at and below these paths, apart from installed dependencies and caches."""
    listing: Listing = {}
    for path in walk(paths):
        if not _is_kept(path):
            found = path.lstat()
            listing[path] = () if is_folder(path) else (found.st_ino, found.st_ctime_ns)
    return listing


def delete_others(paths: Iterable[Path], kept: Listing, *, keep_edits: bool = False) -> bool:
    """Delete what is new or changed since `kept`. Return whether all of `kept` is as it was."""
    now = list_files(paths)
    for path in sorted(now, reverse=True):
        stays = path in kept if keep_edits else now[path] == kept.get(path)
        if not stays and (now[path] or not any(path.iterdir())):
            delete(path)
    return kept.items() <= now.items()


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """It follows no link, and enters no folder of dependencies and no cache."""
    for path in filter(os.path.lexists, paths):
        yield path
        if is_folder(path) and not _is_kept(path):
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(0o700)
            yield from walk(sorted(path.iterdir()))


def may_build(given: str | None, tree: ProjectFiles) -> bool:
    """Whether a set-up may put something made from the source among the dependencies."""
    steps = re.split(r"&&|\|\||[;\n]", given or "")
    if not all(_INSTALLER.fullmatch(step.strip()) for step in steps if step.strip()):
        return True
    scripts = table(tree.document("package.json"), "scripts")
    hooks = [scripts[name] for name in ("install", "postinstall", "prepare") if name in scripts]
    compiled = _COMPILED.search(tree.text("pyproject.toml", "setup.py"))
    return bool(compiled) or not all(_ONLY_HOOKS.fullmatch(str(hook)) for hook in hooks)


def has_local_dependencies(tree: ProjectFiles) -> bool:
    """Whether a manifest has a folder of the project installed as a copy."""
    manifests = tree.text("pyproject.toml", "package.json", *python.requirement_files(tree))
    return bool(_LOCAL.search(manifests))


def cargo_programs(path: Path) -> list[Path]:
    """Cargo links each program to a fixed name, and never removes one whose source is gone."""
    found = (*path.glob("*/*"), *path.glob("*/examples/*")) if _is_cargo_target(path) else ()
    return [each for each in found if each.is_file() and each.resolve() == each]


def _is_cargo_target(path: Path) -> bool:
    return path.name == "target" and os.path.lexists(path / "CACHEDIR.TAG")


def _is_kept(path: Path) -> bool:
    return _is_cargo_target(path) or is_dependency(path) or bool(_CACHES.fullmatch(path.name))
