"""What a task has done to a project's lock files."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from posixpath import dirname

from agentflow.core.plan import matches
from agentflow.ecosystems.files import is_inside
from agentflow.ecosystems.manifests import is_lock_file, is_manifest
from agentflow.ecosystems.registry import ecosystems


def locks_with_changed_manifest(changed: Collection[str]) -> list[str]:
    """The changed lock files that a setup can make again, since their manifests changed too."""
    manifests = [path for path in changed if is_manifest(path) and not is_lock_file(path)]
    return [
        lock
        for lock in filter(is_lock_file, changed)
        if any(is_inside(path, dirname(lock)) for path in manifests)
    ]


def abandoned_locks(root: Path, changed: Collection[str], listed: Sequence[str]) -> list[str]:
    """The deleted lock files whose projects are still in `root`, and now have none.

    A listed lock file whose manifest is unchanged does not count, since deleting it was the task.
    """
    suspect = locks_with_changed_manifest(changed)
    return [
        lock
        for lock in filter(is_lock_file, changed)
        if (lock in suspect or not matches(lock, listed)) and _is_unlocked(root / lock)
    ]


def _is_unlocked(lock: Path) -> bool:
    packages = next(one.packages for one in ecosystems() if lock.name in one.packages.lock_files)

    def has(names: Iterable[str]) -> bool:
        return any(any(lock.parent.glob(name)) for name in names)

    return has(packages.project_files) and not has(packages.lock_files)
