"""Which of a repository's files an import means. It goes by names alone, so it is a good guess."""

from collections import defaultdict
from collections.abc import Iterable
from posixpath import basename, commonprefix, dirname, join, normpath, splitext

_FAMILIES = {
    **dict.fromkeys((".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"), ".js"),
    **dict.fromkeys((".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"), ".c"),
    ".pyi": ".py",
}
_STANDS_FOR_FOLDER = {".py": "__init__", ".js": "index", ".rs": "mod"}
# In these, an import may end in names that a file defines.
_MEMBER_PARTS = {".py": 1, ".java": 1, ".rs": 2}
_MAX_NAMESAKES = 500


class Modules:
    def __init__(self, sources: Iterable[str]) -> None:
        self._paths: dict[tuple[str, str], str] = {}
        self._by_last_part: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._packages: set[str] = set()
        for path in sources:
            family, module = _family(path), _module(path)
            if (family, module) not in self._paths:
                self._paths[family, module] = f"{module}/" if family == ".go" else path
                self._by_last_part[family, basename(module)].append(module)
            if path.endswith("__init__.py"):
                self._packages.add(module)

    def imported_by(self, path: str, imports: Iterable[str]) -> list[str]:
        """Paths of files, or for Go of folders."""
        found = (self._resolve(path, name) for name in imports)
        return [target for target in dict.fromkeys(found) if target and target != path]

    def _resolve(self, path: str, name: str) -> str | None:
        family = _family(path)
        parts = name.split("/")
        if family == ".go":  # It begins with the module's own name, which is no folder.
            tails = (self._paths.get((family, "/".join(parts[n:]))) for n in range(1, len(parts)))
            return next(filter(None, tails), None)
        for dropped in range(min(_MEMBER_PARTS.get(family, 0) + 1, len(parts))):
            if found := self._find(path, family, "/".join(parts[: len(parts) - dropped])):
                return found
        return None

    def _find(self, path: str, family: str, name: str) -> str | None:
        if family == ".js" and _family(name) == ".js":
            name = _module(name)
        if name.startswith("."):
            folders = [splitext(path)[0], dirname(path)] if family == ".rs" else [dirname(path)]
            near = (self._paths.get((family, normpath(join(folder, name)))) for folder in folders)
            return next(filter(None, near), None)
        namesakes = self._by_last_part.get((family, basename(name)), [])
        matches = [
            module
            for module in [*namesakes[:_MAX_NAMESAKES], name, join(dirname(path), name)]
            if (family, module) in self._paths
            and f"/{module}".endswith(f"/{name}")
            # `import json` does not mean some package's json.py.
            and not (family == ".py" and module[: -len(name) - 1] in self._packages)
        ]
        nearest = max(matches, key=lambda module: len(commonprefix([module, path])), default="")
        return self._paths.get((family, nearest))


def _family(path: str) -> str:
    suffix = splitext(path)[1]
    return _FAMILIES.get(suffix, suffix)


def _module(path: str) -> str:
    family, stem = _family(path), splitext(path)[0]
    if family == ".go" or basename(stem) == _STANDS_FOR_FOLDER.get(family):
        return dirname(path) or "."
    return path if family == ".c" else stem
