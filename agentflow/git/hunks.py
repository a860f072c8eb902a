"""The changed lines between two texts, as git's merge sees them."""

import re
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from agentflow.git.command import Git, os_errors_halt_run

Lines = tuple[bytes, ...]

# Where lines repeat, a diff has several answers. These options give the one that a merge uses.
_DIFF = (
    *("diff", "--no-index", "--text", "--no-ext-diff", "--no-textconv", "--no-color"),
    *("--histogram", "--no-indent-heuristic", "--unified=1"),
)
_SETTINGS = ("diff.suppressBlankEmpty=false", "core.autocrlf=false")
_HEADER = re.compile(rb"^@@ -(\d+)\S* \+(\d+).*\n", re.MULTILINE)


@dataclass(frozen=True)
class Hunk:
    """The old lines from `start` up to `end`, counted from 0, became `added`."""

    start: int
    end: int
    added: Lines


def split(content: bytes) -> Lines:
    # Text that was read from a checkout may differ in these ways from the commit that it came from.
    content = content.decode(errors="replace").encode().replace(b"\r\n", b"\n")
    return tuple(re.findall(rb"[^\n]*\n|[^\n]+", content))


@os_errors_halt_run()
def find_hunks(git: Git, old: Lines, new: Lines) -> list[Hunk]:
    if old == new:
        return []
    if not old or not new:
        return [Hunk(0, len(old), new)]
    with tempfile.TemporaryDirectory(prefix="agentflow-") as folder:
        files = Path(folder, "old"), Path(folder, "new")
        for file, lines in zip(files, (old, new), strict=True):
            file.write_bytes(b"".join(lines))
        patch = git.with_settings(_SETTINGS).run(*_DIFF, "--", *map(str, files), accept=(1,)).data
    hunks = []
    parts = _HEADER.split(patch)
    for old_line, new_line, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        at, new_at = int(old_line) - 1, int(new_line) - 1
        signs = [line[:1] for line in body.split(b"\n") if line[:1] in (b" ", b"-", b"+")]
        for same, group in groupby(signs, key=b" ".__eq__):
            run = list(group)
            end, new_end = at + len(run) - run.count(b"+"), new_at + len(run) - run.count(b"-")
            if not same:
                hunks.append(Hunk(at, end, new[new_at:new_end]))
            at, new_at = end, new_end
    return hunks
