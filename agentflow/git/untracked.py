"""The files of a worktree that a commit would not take: ignored, produced, or guessed to be."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from agentflow.ecosystems.generated import (
    Trait,
    has_trait,
    in_dependency,
    is_cache,
    is_output_name,
    markers,
)
from agentflow.ecosystems.registry import is_code
from agentflow.git.artifacts import Artifacts, Origin
from agentflow.git.changes import Selection, Status
from agentflow.git.files import changed_after, is_file, is_folder, is_under

# An install or a build writes many files at once, and an agent that patches one writes few.
_MAX_PATCHED = 20
_PACKAGE_RECORDS = set(markers(Trait.PACKAGE))  # Installing even one small package writes one.
_SCRATCH_FOLDERS = {"cache", "tmp"}
# What a user may have asked for, though it is binary. Text is too, if compressed or in UTF-16.
_RESULT_FORMATS = {
    *("pdf", "doc", "docx", "xls", "xlsx", "ppt", "pptx", "odt", "ods", "odp", "epub", "zip"),
    *("png", "jpg", "jpeg", "gif", "webp", "avif", "bmp", "ico", "tif", "tiff"),
    *("mp3", "wav", "ogg", "flac", "mp4", "mov", "webm"),
    *("csv", "tsv", "txt", "json", "jsonl", "xml", "sql", "parquet", "arrow", "feather", "avro"),
    *("npy", "npz", "h5", "hdf5", "nc", "mat", "rds", "pkl", "pickle", "joblib"),
    *("pt", "pth", "ckpt", "keras", "onnx", "safetensors"),
}


class Untracked:
    def __init__(self, root: Path, status: Status, selection: Selection) -> None:
        self.root = root
        self.ignored = set(status.ignored)
        self._artifacts = Artifacts(root, tracked=lambda _: False)
        self._selected = {*selection.kept, *selection.uncommittable, *selection.large}
        new = (path for path, change in status.changes.items() if change.new and not change.deleted)
        self._entries = {*status.ignored, *new} - self._selected  # Files, and whole folders.

    def __contains__(self, path: str) -> bool:
        covered = is_under(path, self._entries) and path not in self._selected
        return covered and is_file(self.root, path)

    def origin(self, path: str) -> tuple[Origin, str]:
        with suppress(OSError):  # What is ignored may be unreadable, or come and go.
            return self._artifacts.origin(path)
        return Origin.PRODUCED, path

    def files(
        self, wanted: Callable[[str], bool], entries: Iterable[str] | None = None
    ) -> Iterator[str]:
        """`wanted` is asked of folders too, and one that it refuses is not entered."""
        for path in filter(wanted, self._entries if entries is None else entries):
            if is_folder(self.root / path):
                with suppress(OSError):
                    names = os.listdir(self.root / path)  # noqa: PTH208
                    yield from self.files(wanted, [f"{path}/{n}" for n in names if n != ".git"])
            elif path in self:
                yield path

    def may_be_written(self, path: str) -> bool:
        name, (origin, decider) = path.rpartition("/")[2], self.origin(path)
        # Hidden files in a dependency folder are a tool's own records.
        hidden = origin is not Origin.WRITTEN and decider != path and name.startswith(".")
        return not (hidden or is_cache(name))

    def changed_since(self, time: int) -> list[str]:
        """The files that changed after that time, except what an install or a build wrote."""
        written: list[str] = []
        patched: dict[str, list[str]] = {}
        for path in self.files(self.may_be_written):
            if changed_after(self.root / path, time):
                origin, decider = self.origin(path)
                if origin is not Origin.WRITTEN:
                    if decider != path:
                        patched.setdefault(decider, []).append(path)
                elif folder := self._ignored_output(path):
                    patched.setdefault(folder, []).append(path)
                else:
                    written.append(path)
        by_agent = (paths for folder, paths in patched.items() if self._is_patch(folder, paths))
        return written + [path for paths in by_agent for path in paths]

    def _ignored_output(self, path: str) -> str | None:
        """The ignored folder above the path, if it is named as a build's output is."""
        above = (up for up in PurePosixPath(path).parents if is_output_name(up.name))
        return next((str(up) for up in above if is_under(str(up), self.ignored)), None)

    def _is_patch(self, folder: str, paths: list[str]) -> bool:
        names = (path.rpartition("/")[2] for path in paths)
        installed = in_dependency(folder) and not _PACKAGE_RECORDS.isdisjoint(names)
        return len(paths) <= _MAX_PATCHED and not installed

    def ignored_work(self) -> list[str]:
        """The ignored paths that hold anything but what is produced or disposable."""

        def may_be_work(path: str) -> bool:
            return self.origin(path)[0] is Origin.WRITTEN and not self.is_disposable(path)

        return sorted(entry for entry in self.ignored if any(self.files(may_be_work, [entry])))

    def is_disposable(self, path: str) -> bool:
        """Whether the file or folder is ignored, and of a kind that nobody would miss."""
        if not is_under(path, self.ignored):
            return False
        *above, name = path.split("/")
        if name.startswith("."):
            return True
        if is_code(path):
            return False
        if has_trait(name, Trait.DISPOSABLE):
            return True
        if is_folder(self.root / path):  # A broad rule may also catch source, as in `src/cache`.
            return path in ("tmp", "var/cache")
        if not _SCRATCH_FOLDERS.isdisjoint(above):
            return True
        return _RESULT_FORMATS.isdisjoint(name.lower().split(".")[1:]) and self._is_binary(path)

    def _is_binary(self, path: str) -> bool:
        file = self.root / path
        with suppress(OSError):
            if file.is_file() and not file.is_symlink():
                with file.open("rb") as stream:
                    return b"\0" in stream.read(8000)  # Git decides in the same way.
        return False
