"""Shortens a diff for a model, which needs the code more than its tests and docs."""

import re

from agentflow.checks.change import looks_like_a_test
from agentflow.core.text import clip
from agentflow.ecosystems.manifests import is_lock_file
from agentflow.ecosystems.prose import is_prose

_FILE_CHARS = 600  # Less of a file's diff would show little more than its header.


def fit_diff(diff: str, room: int) -> str:
    """Code comes first, and may take most of the room. Lock files are left out."""
    code: list[str] = []
    others: list[str] = []
    for text in re.split(r"^(?=diff --git )", diff, flags=re.M)[1:]:
        path = text.partition("\n")[0].rpartition(" b/")[2]
        if not is_lock_file(path):
            (others if looks_like_a_test(path) or is_prose(path) else code).append(text)
    shown = _share(code, room - min(sum(map(len, others)), room // 4))
    return shown + _share(others, max(room - len(shown), room // 4))


def _share(files: list[str], room: int) -> str:
    """Short files are whole, and long ones share what is left."""
    left, share = room, room
    for done, size in enumerate(sorted(map(len, files))):
        share = left // (len(files) - done)
        if size > share:
            break
        left -= size
    return clip("".join(clip(text, max(share, _FILE_CHARS)) for text in files), room * 11 // 10)
