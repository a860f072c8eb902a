"""The repository's flows and teams. Unlike a file named in a command, these need trust."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agentflow.core.errors import InputError
from agentflow.engine.recovery import load_spec
from agentflow.flows.load import Flow, load_flow
from agentflow.flows.schema import FlowFile
from agentflow.git.repository import Repository
from agentflow.server.responses import HttpError
from agentflow.settings import trust
from agentflow.settings.document import closest
from agentflow.settings.layers import Layer, absolute, without_notes
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings
from agentflow.store.runs import StoredRun

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")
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


def repository_file(root: Path, name: str) -> Path:
    """The YAML or JSON file of that name, if it is in the repository once links are followed."""
    if name.isprintable():
        path = absolute(name, root)
        inside = path.is_relative_to(root)
        inside = inside and ".git" not in map(str.lower, path.relative_to(root).parts)
        if inside and path.suffix.lower() in _SUFFIXES:
            return path
    cause = f"{name!r} is not a YAML or JSON file of this repository."
    raise HttpError(
        403, cause, "Give its path from the repository's top folder.", code="bad_flow_path"
    )


def open_flow(paths: Paths, name: str) -> Flow:
    return load_flow(repository_file(paths.root, name), paths=paths)


def trusted_path(paths: Paths, name: str) -> str:
    flow = open_flow(paths, name)
    require_trust(paths, flow)
    return str(flow.path)


def require_trust(paths: Paths, flow: Flow) -> None:
    name = shlex.quote(str(flow.path.relative_to(paths.root)))
    trust.require(_trust_store(paths), _claims(flow, paths.root), _refusal(name, f"trust {name}"))


def require_trust_to_resume(paths: Paths, run: StoredRun) -> None:
    """The code in a flow's tool folders may have changed since the run began."""
    request, _ = load_spec(run, paths)
    if request.sources.get("tool_folders") == "flow":
        claims = trust.resume_requests(_trust_store(paths), request.settings)
        trust.require(_trust_store(paths), claims, _refusal(f"Run {run.id}", f"resume {run.id}"))


def _refusal(name: str, command: str) -> trust.Confirm:
    def refuse(reasons: list[str]) -> bool:
        cause = f"{name} needs your trust:" + "".join(f"\n  - {reason}" for reason in reasons)
        cure = f"If you accept that, run `agentflow {command}`."
        raise HttpError(403, f"{cause}\n", cure, code="untrusted")

    return refuse


def accept_flow(paths: Paths, name: str) -> list[str]:
    """Trust what the file asks for, and return the requests that were not trusted yet."""
    accepted: list[str] = []

    def accept(reasons: list[str]) -> bool:
        accepted.extend(reasons)
        return True

    trust.require(_trust_store(paths), _claims(open_flow(paths, name), paths.root), accept)
    return accepted


def _trust_store(paths: Paths) -> Paths:
    """Trust in flows has its own store, since a plain `agentflow trust` replaces the main one."""
    return paths.with_project(paths.project / "flows")


def _claims(flow: Flow, root: Path) -> Iterator[trust.TrustRequest]:
    assert isinstance(flow.settings, Layer)
    name, document = str(flow.path.relative_to(root)), flow.settings.document
    if in_place := [task.id for task in flow.tasks if task.in_place]:
        reason = f"{name} runs tasks in your checkout, with no sandbox: {', '.join(in_place)}"
        prompts = [role.get("prompt") for role in flow.settings.get("agents", {}).values()]
        yield trust.TrustRequest(reason, [repr(document.data), prompts])
    # The layer is built again, since loading has replaced each prompt's path with its text.
    flow_keys = FlowFile.model_fields.keys() - Settings.model_fields.keys()
    layer = Layer.of(without_notes(replace(document), *flow_keys))
    for _, section, path in layer.prompt_files(flow.path.parent):
        section["prompt"] = str(path)
    layer["tool_folders"] = flow.settings.get("tool_folders", [])
    layer.task_agents = flow.settings.task_agents
    yield from trust.settings_requests(layer, root, name)


def remember(root: Path, name: str) -> None:
    """Keep the file in the list, whatever is typed into it from now on."""
    _loaded.add(root / name)


def candidates(repo: Repository) -> Iterator[Candidate]:
    """The files, committed or not, that look like a flow or a team, or once did."""
    patterns = [f":(icase)*{suffix}" for suffix in _SUFFIXES]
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
