"""Which files a sandbox may read and write, in terms that every backend can enforce."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

Access = Literal["read", "write", "none"]
_MAX_LINKS = 40


@dataclass
class Policy:
    """The nearest rule at or above a path decides. With no rule, the path is hidden."""

    rules: dict[Path, Access] = field(default_factory=dict)
    # For a backend that builds its own view of the files: the links to make in it, with their
    # targets, and the files to show in place of others.
    links: dict[Path, Path] = field(default_factory=dict)
    replacements: dict[Path, Path] = field(default_factory=dict)
    # For a backend that shares the machine's network and knows only ports: those to leave open.
    ports: list[int] = field(default_factory=list)
    is_setup: bool = False  # A setup runs no test server, so it needs no other port.
    has_proxy: bool = False  # One of `ports` leads to other hosts.

    def copy(self) -> "Policy":
        return replace(
            self,
            rules=dict(self.rules),
            links=dict(self.links),
            replacements=dict(self.replacements),
            ports=list(self.ports),
        )

    def set(self, access: Access, paths: Iterable[Path]) -> None:
        for path in paths:
            if os.path.exists(path):
                self.rules[path.resolve()] = access
                if access != "none":
                    self.links.update(_links_on_the_way(path))

    def access(self, path: Path) -> Access:
        return next((self.rules[up] for up in (path, *path.parents) if up in self.rules), "none")

    def outermost_first(self) -> list[tuple[Path, Access]]:
        """The rules that change anything, for paths that still exist."""
        return [
            (path, access)
            for path, access in sorted(self.rules.items())
            if os.path.exists(path)
            and (access == "none" or access != self.access(path.parent) or path == path.parent)
        ]


def _links_on_the_way(path: Path, depth: int = 0) -> Iterator[tuple[Path, Path]]:
    for step in (*reversed(path.parents), path):
        if depth < _MAX_LINKS and step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link, step.readlink()
            yield from _links_on_the_way(link.parent / step.readlink(), depth + 1)
