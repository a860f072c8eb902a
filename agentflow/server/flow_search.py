"""Finds the files of the repository that look like a flow or a team, for the page to list."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from agentflow.core.errors import InputError
from agentflow.git.repository import Repository
from agentflow.server.flows import SUFFIXES, repository_file
from agentflow.settings.document import closest

_MOST_FILES = 5_000
_SNIFFED_BYTES = 2**16
_FLOW_KEYS = ("tasks", "agents", "specialists", "instructions")
_TOP_KEY = re.compile(r'^(?:\ufeff|[{\t ]{1,4}")?(\w+)"? *:', re.MULTILINE)
_KEY = re.compile(r'\b(\w+)"? *:')
_OUR_KEYS = {"id", "goal", "prompt", "tools"}
_TASK_RUNNER_KEYS = {"cmds", "label"}
_NAME_HINTS = re.compile("flow|team|agent", re.IGNORECASE)
_OUR_NAME = re.compile(r"(^|/)(flows|teams)/[^/]+\.ya?ml$|(^|[/._-])(flow|team)\.ya?ml$")
_OTHER_TOOLS = re.compile(r"^\.github/workflows/|(^|/)taskfile\.[^/]*$", re.IGNORECASE)

_loaded: set[Path] = set()  # The files that this server has read as a flow or a team.


class Candidate(NamedTuple):
    name: str
    looks_ours: bool  # A Taskfile has `tasks` too, so only such a file is listed if it is broken.


def remember(root: Path, name: str) -> None:
    """Keep the file in the list, whatever is typed into it from now on."""
    _loaded.add(root / name)


def candidates(repo: Repository) -> Iterator[Candidate]:
    """The files, committed or not, that look like a flow or a team, or once did."""
    patterns = [f":(icase)*{suffix}" for suffix in SUFFIXES]
    names = repo.git.run("ls-files", "-zco", "--exclude-standard", "--", *patterns).fields
    changes = ("diff-index", "-z", "--name-only", "--diff-filter=M", "HEAD", "--", *patterns)
    changed = set(repo.git.run(*changes, accept=(0, 128)).fields)  # There may be no commit yet.
    for name in sorted(set(names), key=lambda name: (name.count("/"), name))[:_MOST_FILES]:
        if _OTHER_TOOLS.search(name):
            continue
        try:
            with repository_file(repo.paths.root, name).open("rb") as file:
                found = _sniff(name, file.read(_SNIFFED_BYTES))
        except (InputError, OSError):
            continue
        if _OUR_NAME.search(name) or repo.paths.root / name in _loaded:
            found = Candidate(name, looks_ours=True)
        elif name in changed and not (found and found.looks_ours):
            committed = repo.git.run("cat-file", "blob", f"HEAD:{name}", accept=(0, 128)).data
            found = _sniff(name, committed[:_SNIFFED_BYTES]) or found
        if found:
            yield found


def _sniff(name: str, start: bytes) -> Candidate | None:
    head = start.decode(errors="replace")
    keys, words = set(_TOP_KEY.findall(head)), set(_KEY.findall(head))
    has_task = {"id", "goal"} <= words
    if keys.intersection(_FLOW_KEYS):
        has_our_keys = has_task or (bool(words & _OUR_KEYS) and not words & _TASK_RUNNER_KEYS)
        return Candidate(name, has_our_keys or bool(_NAME_HINTS.search(name)))
    if (has_task or words & {"prompt", "tools"}) and any(map(_is_misspelt, keys)):
        return Candidate(name, looks_ours=True)
    return Candidate(name, looks_ours=True) if has_task and ".json" not in name else None


def _is_misspelt(key: str) -> bool:
    return key == "roles" or bool(closest(key, ("tasks", "agents"), cutoff=0.75))
