"""Resolves the conflicts that need no model: lines added at the same place, and lock files."""

import re
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from agentflow.ecosystems.manifests import is_lock_file
from agentflow.ecosystems.prose import is_prose
from agentflow.git.command import ANY_STATUS, Git, os_errors_halt_run
from agentflow.git.trees import MARKED, Entry, MergedTree, with_entries

_MARKER_SIZE = 37  # It is unusual, so that a heading's underline is not taken for a marker.
_CONFLICT = re.compile(
    rb"^<{37} [^\n]*\n(.*?)^\|{37} [^\n]*\n(.*?)^={37}\r?\n(.*?)^>{37} [^\n]*\n", re.M | re.S
)
# The name that a line defines or assigns, after its indentation.
_NAME = re.compile(
    rb"(?:(?:export|default|async|pub|def|class|function|fn|func|const|let|var) +)+([\w$.]+)"
    rb"""|["']?(?!(?:else|try|finally|except)\b)([\w$@./-]+)["']? *[:=](?![:=])"""
)


@os_errors_halt_run()
def resolve(
    git: Git,
    merged: MergedTree,
    *,
    keep_both: Callable[[str], bool],
    locks: Collection[str] = (),
    tip_is_ours: bool = True,
) -> MergedTree:
    """Keep both sides' additions, the tip's first, and take the tip's version of the `locks`."""
    resolved: dict[str, Entry] = {}
    for path, kind in merged.conflicts.items():
        base, ours, theirs = merged.versions.get(path, (None, None, None))
        tip, work = (ours, theirs) if tip_is_ours else (theirs, ours)
        if not (tip and work):
            continue
        if path in locks:
            resolved[path] = tip
        elif base and kind == MARKED and keep_both(path) and not is_lock_file(path):
            mode = work.mode if tip.mode == base.mode else tip.mode
            if mode.startswith("100") and (blob := _with_both(git, path, tip, base, work)):
                resolved[path] = Entry(mode, blob)
    if not resolved:
        return merged
    left = {path: kind for path, kind in merged.conflicts.items() if path not in resolved}
    return replace(merged, tree=with_entries(git, merged.tree, resolved), conflicts=left)


def _with_both(git: Git, path: str, *versions: Entry) -> str | None:
    """Git's own `--union` would share lines that both additions have, such as a closing brace."""
    with tempfile.TemporaryDirectory(prefix="agentflow-") as folder:
        files = [Path(folder, name) for name in ("tip", "base", "work")]
        for file, version in zip(files, versions, strict=True):
            file.write_bytes(_with_last_newline(git.run("cat-file", "blob", version.id).data))
        options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
        marked = git.run("merge-file", *options, *map(str, files), accept=ANY_STATUS).data
    conflicts = _CONFLICT.findall(marked)
    if not marked or any(old for _, old, _ in conflicts):
        return None
    # The later of two definitions would hide the other, and no test need notice.
    if not is_prose(path) and any(_names(one) & _names(other) for one, _, other in conflicts):
        return None
    both = _CONFLICT.sub(rb"\1\3", marked)
    return git.run("hash-object", "-w", "--no-filters", "--stdin", stdin=both).line


def _with_last_newline(text: bytes) -> bytes:
    """Without one, to add a line at the end would be to change the last line too."""
    if not text or text.endswith(b"\n"):
        return text
    return text + (b"\r\n" if b"\r\n" in text else b"\n")


def _names(added: bytes) -> set[bytes]:
    """What the least indented of these lines define."""
    lines = [(len(line) - len(line.lstrip()), line.strip()) for line in added.splitlines()]
    outer = min((indent for indent, text in lines if text), default=0)
    matches = (_NAME.match(text) for indent, text in lines if indent == outer)
    return {match[1] or match[2] for match in matches if match}
