"""A map of a repository for the supervisor: files, main symbols and who imports whom."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from posixpath import basename, dirname, splitext

from agentflow.core.text import headline, listing
from agentflow.ecosystems.generated import in_dependency
from agentflow.ecosystems.imports import ImportResolver
from agentflow.ecosystems.manifests import is_lock_file, is_manifest
from agentflow.ecosystems.prose import is_changelog
from agentflow.ecosystems.symbols import is_source
from agentflow.git.outlines import MAX_BYTES, outlines
from agentflow.git.repository import Repository
from agentflow.git.trees import list_blobs
from agentflow.prompts import render

_CHARS_PER_TOKEN = 3  # Paths and names take more tokens than prose does.
_MAX_SYMBOL_CHARS = 300
_MAX_GOAL_NAMES = 8
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\x00-\x7f]+")
_CODE_NAME = re.compile(r"\b\w*?(?:[a-z][A-Z]|[A-Za-z]_[A-Za-z])\w*")
_ASSET = re.compile(r"\.(svg|png|jpe?g|gif|webp|ico|woff2?|ttf|pdf|mp[34])$", re.I)
_FILLER = "add all and for from in is it not of on that the this to with"


def repository_map(repo: Repository, commit: str, goal: str, max_tokens: int) -> str:
    """If not every file fits, it lists the folders and the files that matter most to the goal."""
    blobs = {p: blob for p, blob in list_blobs(repo.git, commit).items() if not in_dependency(p)}
    if not blobs:
        return render("git.no_files")
    wanted = _words(goal) - _words(_FILLER)
    scores = _relevance({path: _path_words(path) & wanted for path in blobs}, len(blobs))
    for path in blobs:
        scores[path] = 2 * scores[path] + (2 if path[0] != "." else 0) / 4 ** path.count("/")
    sources = [path for path, blob in blobs.items() if is_source(path) and not blob.is_link]
    if sum(blobs[path].size for path in sources) > MAX_BYTES:
        for path, score in _relevance(_mentions(repo, commit, goal), len(blobs)).items():
            scores[path] += 5 * score  # A whole name says more than its words do.

    outlined = outlines(repo, blobs, _best_first(sources, scores))
    symbols = {path: outline.symbols for path, outline in outlined.items()}
    defined = {path: _words(" ".join(names)) & wanted for path, names in symbols.items()}
    for path, score in _relevance(defined, len(blobs)).items():
        scores[path] += score
    modules = ImportResolver(sources)
    imports = {path: modules.imported_by(path, found.imports) for path, found in outlined.items()}
    importers = Counter(target for targets in imports.values() for target in targets)
    ranked = _best_first(blobs, _with_neighbours(scores, imports, importers))
    ranked.sort(key=_tier)
    lines = (
        _describe(path, symbols.get(path, []), imports.get(path, []), importers[path], wanted)
        for path in ranked
    )
    return _render(ranked, lines, max_tokens * _CHARS_PER_TOKEN)


def _tier(path: str) -> int:
    """First come the files that say what the project is, and that most work must keep current."""
    is_main = is_manifest(path) or is_changelog(path) or path.lower().startswith("readme.")
    if is_lock_file(path) or _ASSET.search(path):
        return 2
    return 0 if is_main and "/" not in path else 1


def _words(text: str) -> frozenset[str]:
    """Word stems, so that Order, orders and ORDER_ID match each other."""
    words = (word.lower() for word in set(_WORD.findall(text)) if len(word) > 1)
    return frozenset(re.sub(r"(?<=...)(ies|ing|ed|es|[ey]|(?<!s)s)$", "", word) for word in words)


_part_words = lru_cache(maxsize=4096)(_words)


def _path_words(path: str) -> frozenset[str]:
    return _part_words(dirname(path)) | _part_words(splitext(basename(path))[0])


def _relevance(hits: Mapping[str, Collection[str]], files: int) -> dict[str, float]:
    """A word counts for more the fewer files have it."""
    counts = Counter(word for words in hits.values() for word in words)
    rarity = {word: math.log(1 + files / count) for word, count in counts.items()}
    return defaultdict(float, {p: math.fsum(map(rarity.__getitem__, w)) for p, w in hits.items()})


def _mentions(repo: Repository, commit: str, goal: str) -> dict[str, set[str]]:
    """The files that hold names such as parse_order, which their paths would never give away."""
    names = list(dict.fromkeys(_CODE_NAME.findall(goal)))[:_MAX_GOAL_NAMES]
    found = defaultdict(set)
    if names:
        search = ("grep", "-Iowz", "--no-line-number", "--no-column", "-E", "-e", "|".join(names))
        for line in repo.git.run(*search, commit, "--", accept=(0, 1)).line.split("\n"):
            path, _, name = line.removeprefix(f"{commit}:").partition("\0")
            found[path].add(name)
    return found


def _with_neighbours(
    scores: Mapping[str, float], imports: Mapping[str, list[str]], importers: Counter[str]
) -> dict[str, float]:
    """A file also matters for being imported often, or for being next to one that matters."""
    neighbour: dict[str, float] = defaultdict(float)
    for path, targets in imports.items():
        for target in targets:
            neighbour[target] = max(neighbour[target], scores[path] / 3)
            neighbour[path] = max(neighbour[path], scores.get(target, 0) / 5)

    def gain(target: str) -> float:
        return neighbour.get(target, 0) + math.log1p(importers[target])

    # Some languages import folders.
    return {path: own + gain(path) + gain(f"{dirname(path)}/") for path, own in scores.items()}


def _best_first(paths: Iterable[str], scores: Mapping[str, float]) -> list[str]:
    return sorted(paths, key=lambda path: -scores[path])


def _describe(
    path: str, symbols: list[str], imports: list[str], importers: int, wanted: frozenset[str]
) -> str:
    named = ", ".join(sorted(symbols, key=lambda symbol: -len(_words(symbol) & wanted)))
    here = f"{dirname(path)}/"
    near = [f"./{each.removeprefix(here)}" if each.startswith(here) else each for each in imports]
    parts = [
        headline(named, _MAX_SYMBOL_CHARS),
        f"imports {listing(near, 5)}" if imports else "",
        f"imported by {importers}" if importers else "",
    ]
    about = " | ".join(filter(None, parts))
    return f"{path}: {about}" if about else path


def _render(ranked: list[str], lines: Iterable[str], room: int) -> str:
    described = _fitting(lines, room)
    if len(described) == len(ranked):
        return _printable(described)
    folders = _fitting(_folders(ranked), room // 4)
    heading = render("git.folders_heading", count=f"{len(ranked):,}")
    head = [heading, *sorted(folders)] if folders else []
    head = _fitting([*head, render("git.files_heading")], room)
    room -= _size(head)
    # The rest of the room names more files, without their symbols.
    described = _fitting(described, room * 3 // 4)
    named = _fitting(ranked[len(described) :], room - _size(described))
    return _printable([*head, *described, *named])


def _folders(paths: list[str]) -> Iterator[str]:
    """The top folders, then the others from the largest down."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for (folder, kind), count in Counter((dirname(p), splitext(p)[1]) for p in paths).items():
        while folder:
            kinds[folder][kind] += count
            folder = dirname(folder)
    for folder in heapq.nsmallest(1000, kinds, lambda f: ("/" in f, -kinds[f].total(), f)):
        usual = (kind for kind, _ in kinds[folder].most_common(2) if kind)
        yield " ".join([f"{folder}/ {kinds[folder].total():,}", *usual])


def _fitting(lines: Iterable[str], room: int) -> list[str]:
    taken = []
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            break
        taken.append(line)
    return taken


def _size(lines: list[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _printable(lines: list[str]) -> str:
    """A file's name may hold a line break, or bytes that are no text."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
