"""The outlines of a commit's source files, cached by blob id."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from posixpath import splitext

from agentflow import __version__
from agentflow.ecosystems.symbols import Outline, outline
from agentflow.git.repository import Repository
from agentflow.git.trees import Blob
from agentflow.store.lines import replace_text

# Parsing runs at a few MB a second, so a large repository is outlined only in part.
MAX_BYTES = 12_000_000
MAX_FILE_BYTES = 300_000


def outlines(
    repo: Repository, blobs: Mapping[str, Blob], sources: Iterable[str]
) -> dict[str, Outline]:
    """Outline as many of `sources` as the limits allow, in their order."""

    def key(path: str) -> str:
        return blobs[path].id + splitext(path)[1]

    chosen, room = [], MAX_BYTES
    for path in sources:
        if (size := blobs[path].size) <= min(room, MAX_FILE_BYTES):
            chosen.append(path)
            room -= size + 200  # Even an empty file has its cost.

    file = repo.paths.cache / "outlines" / f"{repo.paths.project.name}-{__version__}.json"
    cached: dict[str, Outline] = {}
    with suppress(OSError, ValueError):
        cached = {name: Outline(*known) for name, known in json.loads(file.read_bytes()).items()}
    if new := {key(path): path for path in chosen if key(path) not in cached}:
        contents = repo.read_blobs(blobs[path].id for path in new.values())
        for (name, path), content in zip(new.items(), contents, strict=True):
            cached[name] = outline(path, content)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_text(file, json.dumps({k: cached[k] for k in map(key, blobs) if k in cached}))
    return {path: cached[key(path)] for path in chosen}
