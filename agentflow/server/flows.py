"""Opens a flow or team that a request names. Unlike one that the user names, it needs trust."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentflow.engine.recovery import load_spec
from agentflow.flows.load import Flow, load_flow
from agentflow.flows.schema import FlowFile
from agentflow.server.responses import HttpError
from agentflow.settings import trust
from agentflow.settings.layers import Layer, absolute, without_notes
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings
from agentflow.store.runs import StoredRun

SUFFIXES = (".yaml", ".yml", ".json", ".jsonc")


def repository_file(root: Path, name: str) -> Path:
    """The YAML or JSON file of that name, if it is in the repository once links are followed."""
    if name.isprintable():
        path = absolute(name, root)
        inside = path.is_relative_to(root)
        inside = inside and ".git" not in map(str.lower, path.relative_to(root).parts)
        if inside and path.suffix.lower() in SUFFIXES:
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
    trust.require(
        _trust_store(paths), _trust_requests(flow, paths.root), _refusal(name, f"trust {name}")
    )


def require_trust_to_resume(paths: Paths, run: StoredRun) -> None:
    """The code in a flow's tool folders may have changed since the run began."""
    request, _ = load_spec(run, paths)
    if request.sources.get("tool_folders") == "flow":
        requests = trust.resume_requests(_trust_store(paths), request.settings)
        trust.require(_trust_store(paths), requests, _refusal(f"Run {run.id}", f"resume {run.id}"))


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

    trust.require(_trust_store(paths), _trust_requests(open_flow(paths, name), paths.root), accept)
    return accepted


def _trust_store(paths: Paths) -> Paths:
    """Trust in flows has its own store, since a plain `agentflow trust` replaces the main one."""
    return paths.with_project(paths.project / "flows")


def _trust_requests(flow: Flow, root: Path) -> Iterator[trust.TrustRequest]:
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
