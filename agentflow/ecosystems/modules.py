"""Finds the file that an import means. It goes by names alone, so it is only a good guess."""

from collections import defaultdict
from collections.abc import Callable
from posixpath import basename, commonprefix, dirname, join, normpath, splitext

_MAX_SAME_NAME = 500


class Modules:
    """A repository's source files in one language."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.paths: dict[str, str] = {}  # The file of each module.
        self._by_last_part: dict[str, list[str]] = defaultdict(list)

    def add(self, module: str, path: str) -> None:
        self.files.add(path)
        if module not in self.paths:
            self.paths[module] = path
            self._by_last_part[basename(module)].append(module)

    def find(
        self,
        importer: str,
        name: str,
        members: int = 0,
        is_root: Callable[[str], bool] = lambda folder: True,
    ) -> str | None:
        """The nearest match below a folder that `is_root`.

        The last `members` parts of the name may be things that the module defines.
        """
        if name.startswith("."):
            found = self.inside(dirname(importer), name)
        else:
            same_name = self._by_last_part.get(basename(name), [])[:_MAX_SAME_NAME]
            matches = [
                module
                for module in [*same_name, name, join(dirname(importer), name)]
                if module in self.paths and f"/{module}".endswith(f"/{name}")
                if is_root(module[: -len(name) - 1])
            ]
            nearest = max(matches, key=lambda one: len(commonprefix([one, importer])), default="")
            found = self.paths.get(nearest)
        if not found and members and "/" in name:
            return self.find(importer, name.rpartition("/")[0], members - 1, is_root)
        return found

    def inside(self, folder: str, name: str) -> str | None:
        return self.paths.get(normpath(join(folder, name)))


def module_or_folder(path: str, index: str) -> str:
    """A file's module, in a language where a file named `index` stands for its folder."""
    stem = splitext(path)[0]
    return (dirname(path) or ".") if basename(stem) == index else stem
