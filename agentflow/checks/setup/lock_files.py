"""Keeps a setup from changing a lock file whose manifest no task has changed."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname

from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.base import Ecosystem
from agentflow.ecosystems.files import ProjectFiles, is_inside
from agentflow.ecosystems.manifests import MANIFESTS
from agentflow.ecosystems.projects import Project
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.repository import Repository


@dataclass
class BaseManifests:
    """The manifests of the commit that the run started from."""

    repo: Repository
    base: str

    def changed(self, now: ProjectFiles, ecosystem: Ecosystem, folder: str) -> bool:
        """Whether the ecosystem's manifests in and below the folder differ, lock files aside."""
        packages, before = ecosystem.packages, self._files
        return any(
            (before.read(path) or b"").split() != (now.read(path) or b"").split()
            for path in {*before.named(*packages.manifests), *now.named(*packages.manifests)}
            if is_inside(path, folder) and basename(path) not in packages.lock_files
        )

    def lacks(self, project: Project) -> bool:
        names = project.ecosystem.packages.project_files
        own = (dirname(path) for path in self._files.named(*names))
        return project.folder not in own and any("/" not in p for p in project.files.named(*names))

    @cached_property
    def _files(self) -> ProjectFiles:
        ids = self.repo.ls_tree(self.base)
        paths = ProjectFiles(ids, lambda _: None).named(*MANIFESTS)
        content = dict(zip(paths, self.repo.read_blobs(ids[path] for path in paths), strict=True))
        return ProjectFiles(content, content.get)


@asynccontextmanager
async def keeping_lock_files(
    shell: Shell, files: ProjectFiles, changed: Callable[[Ecosystem, str], bool]
) -> AsyncIterator[None]:
    """The shell does the copying, so that a link cannot lead out of its sandbox."""
    locks = {
        path: ecosystem
        for ecosystem in ecosystems()
        for path in files.named(*ecosystem.packages.lock_files)
    }
    if not locks:
        yield
        return
    before, archive = {path: files.read(path) for path in locks}, f"{shell.scratch}/lock-files.tar"
    await shell.run(["tar", "-cf", archive, *(f"./{path}" for path in locks)], timeout=60)
    yield

    def needless() -> list[str]:
        rewritten = (path for path in locks if files.read(path) != before[path])
        return [f"./{path}" for path in rewritten if not changed(locks[path], dirname(path))]

    if paths := await in_thread(needless):
        await shell.run(["tar", "--no-same-owner", "-xmf", archive, *paths], timeout=60)
