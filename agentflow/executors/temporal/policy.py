"""What a supervisor may ask of a worker. Every setting that is not named here is the worker's."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from agentflow.agents.external import ExternalAgent
from agentflow.agents.registry import expand_roles
from agentflow.core.errors import InputError, RunHalted
from agentflow.core.events import Event, Remark
from agentflow.core.executor import TaskRequest
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.git.blobs import list_tree
from agentflow.git.preflight import lfs_attributes
from agentflow.git.repository import Repository
from agentflow.settings.config import Config
from agentflow.settings.layers import MCP_FILE
from agentflow.settings.schema import Settings
from agentflow.store.codec import to_json

_THE_SUPERVISORS = {
    *("model", "summary_model", "context_window", "models", "request_timeout", "outage_timeout"),
    *("iterations", "max_rounds", "max_repairs", "max_tokens", "max_cost"),
    *("check_timeout", "junit", "setup", "agents", "guardrails", "review", "tools"),
}
_LOCALLY = "Leave out --temporal and --remote."
_MISSED = ("sandbox", "tool_folders", "mcp")


def require_temporal() -> None:
    if not find_spec("temporalio"):
        raise InputError(
            "Remote workers need the `temporal` extra.",
            "Install agentflow again with it: pipx install --force '.[temporal]' in its clone.",
        )


def require_portable(settings: Settings, tasks: Iterable[Task], *, has_code: bool) -> None:
    if not (settings.temporal and settings.remote):
        raise InputError("Remote workers need both --temporal ADDRESS and --remote GIT_URL.")
    if in_place := [task.id for task in tasks if task.in_place]:
        raise InputError(f"No remote worker runs a task in place: {listing(in_place)}.", _LOCALLY)
    if has_code:
        raise InputError("Functions and middleware cannot travel to remote workers.", _LOCALLY)


def queue_name(repo: Repository, remote: str) -> str:
    """After the remote's last part, since each machine may spell the rest in its own way."""
    url = repo.git.run("ls-remote", "--get-url", "--", remote).line
    return "agentflow-" + re.split("[/:]", re.sub(r"/*(\.git)?/*$", "", url))[-1]


def refuse_lfs(repo: Repository) -> None:
    if lfs_attributes(repo.git):
        cause = "This repository uses Git LFS, whose files cannot travel to remote workers."
        raise InputError(cause, _LOCALLY)


def left_behind(config: Config, repo: Repository) -> list[Event]:
    """Warnings of what a local run would have, and workers will not."""
    missed = [f"the setting `{name}`" for name in _MISSED if name in config.sources]
    missed += [MCP_FILE] * (config.paths.root / MCP_FILE).exists()
    missed += ["the files that .worktreeinclude lists"] * bool(repo.local_files())
    missed += ["the submodules"] * bool(list_tree(repo.git, repo.head(), "commit"))
    sent = to_json([asked_of_workers(config), config.settings.check])
    missed += ["the secrets in the settings"] * (config.secrets.redact_json(sent) != sent)
    text = f"Remote workers do not get {listing(missed)}."
    return [Remark(text=text, level="warning")] if missed else []


def asked_of_workers(config: Config) -> dict[str, Any]:
    settings = config.settings
    given = settings.model_dump(mode="json", include=_THE_SUPERVISORS, exclude_unset=True)
    return {**given, "own_endpoint": bool(settings.base_url)}


def granted(own: Config, asked: Mapping[str, Any]) -> Config:
    """The worker's settings for one run."""
    if asked["own_endpoint"] and not own.settings.base_url:
        cause = "The run's models are at an address of its own, and this worker knows none."
        raise RunHalted(cause, "Set AGENTFLOW_BASE_URL where the worker runs.")
    theirs = Settings.model_validate({name: asked[name] for name in _THE_SUPERVISORS & {*asked}})
    taken = {name: getattr(theirs, name) for name in _THE_SUPERVISORS}
    offered = {name: role for name, role in own.settings.agents.items() if role.unsandboxed}
    taken["agents"] = {**theirs.agents, **offered}
    taken["model"] = theirs.model or own.settings.model
    taken["models"] = {**own.settings.models, **theirs.models}
    return replace(own, settings=own.settings.model_copy(update=taken))


def admit(order: TaskRequest, config: Config, own: Settings) -> None:
    if order.tip is None or order.task.in_place:
        raise RunHalted(f"Task {order.task.id} runs in place, which no remote worker does.")
    for name in filter(None, (order.role, config.settings.review)):
        for role in (role for role in expand_roles(config.settings, [name]) if role.unsandboxed):
            if not any(role is offered for offered in own.agents.values()):
                raise RunHalted(
                    f"The role {name!r} runs a program outside the sandbox.",
                    "A worker does that only for a role of its own user settings.",
                )
            if role.preset:
                ExternalAgent(role, config).require()
