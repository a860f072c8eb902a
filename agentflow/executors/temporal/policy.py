"""What a supervisor may ask of a worker. Every setting that is not named here is the worker's."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from agentflow.agents.external import require_external
from agentflow.agents.registry import expand_roles
from agentflow.core.errors import InputError, RunHalted
from agentflow.core.executor import TaskRequest
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.git.preflight import lfs_attributes
from agentflow.git.repository import Repository
from agentflow.git.trees import list_tree
from agentflow.settings.config import Config
from agentflow.settings.extras import require_extra
from agentflow.settings.layers import MCP_FILE
from agentflow.settings.schema import Settings
from agentflow.store.codec import to_json

_RUN_SETTINGS = {
    *("model", "summary_model", "context_window", "models", "request_timeout", "outage_timeout"),
    *("effort", "iterations", "max_rounds", "max_repairs", "max_tokens", "max_cost"),
    *("check_timeout", "junit", "setup", "agents", "guardrails", "review", "tools"),
}
_MISSED = ("sandbox", "tool_folders", "mcp")


def require_temporal() -> None:
    require_extra("temporal", "A remote worker", "temporalio")


def require_portable(settings: Settings, tasks: Iterable[Task], *, has_code: bool) -> None:
    if not (settings.temporal and settings.remote):
        raise _not_remote("Remote workers need both --temporal ADDRESS and --remote GIT_URL.", "")
    if in_place := [task.id for task in tasks if task.in_place]:
        raise _not_remote(f"No remote worker runs a task in place: {listing(in_place)}.")
    if has_code:
        raise _not_remote("Functions and middleware cannot travel to remote workers.")


def _not_remote(cause: str, cure: str = "Leave out --temporal and --remote.") -> InputError:
    return InputError(cause, cure, code="remote_unsupported")


def queue_name(repo: Repository, remote: str) -> str:
    """Only the last part of the remote's URL is used, since the rest differs between machines."""
    url = repo.git.run("ls-remote", "--get-url", "--", remote).line
    return "agentflow-" + re.split("[/:]", re.sub(r"/*(\.git)?/*$", "", url))[-1]


def refuse_lfs(repo: Repository) -> None:
    if lfs_attributes(repo.git):
        cause = "This repository uses Git LFS, whose files cannot travel to remote workers."
        raise _not_remote(cause)


def missing_on_workers(config: Config, repo: Repository) -> list[str]:
    """What a local run would have, and workers will not."""
    missed = [f"the setting `{name}`" for name in _MISSED if name in config.sources]
    missed += [MCP_FILE] * (config.paths.root / MCP_FILE).exists()
    missed += ["the files that .worktreeinclude lists"] * bool(repo.local_files())
    missed += ["the submodules"] * bool(list_tree(repo.git, repo.head(), "commit"))
    sent = to_json([settings_for_workers(config), config.settings.check])
    missed += ["the secrets in the settings"] * (config.secrets.redact_json(sent) != sent)
    return missed


def settings_for_workers(config: Config) -> dict[str, Any]:
    settings = config.settings
    given = settings.model_dump(mode="json", include=_RUN_SETTINGS, exclude_unset=True)
    return {**given, "own_endpoint": bool(settings.base_url)}


def worker_config(own: Config, asked: Mapping[str, Any]) -> Config:
    """The worker's settings for one run."""
    if asked["own_endpoint"] and not own.settings.base_url:
        cause = "The run's models are at an address of its own, and this worker knows none."
        raise RunHalted(
            cause, "Set AGENTFLOW_BASE_URL where the worker runs.", code="worker_refused"
        )
    theirs = Settings.model_validate({name: asked[name] for name in _RUN_SETTINGS & {*asked}})
    for name, model in theirs.models.items():
        mine = own.settings.models.get(name)
        if model.header_variables and not (mine and mine.headers == model.headers):
            cause = f"The headers of {name} would send this worker's variables."
            cure = "Give the model the same `headers` in the worker's own user settings."
            raise RunHalted(cause, cure, code="worker_refused")
    taken = {name: getattr(theirs, name) for name in _RUN_SETTINGS}
    offered = {name: role for name, role in own.settings.agents.items() if role.privileged}
    taken["agents"] = {**theirs.agents, **offered}
    taken["model"] = theirs.model or own.settings.model
    taken["models"] = {**own.settings.models, **theirs.models}
    return replace(own, settings=own.settings.model_copy(update=taken))


def require_allowed(request: TaskRequest, config: Config, own: Settings) -> None:
    if request.tip is None or request.task.in_place:
        cause = f"Task {request.task.id} runs in place, which no remote worker does."
        raise RunHalted(cause, code="worker_refused")
    for name in filter(None, (request.role, config.settings.review)):
        for role in (role for role in expand_roles(config.settings, [name]) if role.privileged):
            if not any(role is offered for offered in own.agents.values()):
                raise RunHalted(
                    f"The role {name!r} runs a program with more than a task's sandbox gives.",
                    "A worker does that only for a role of its own user settings.",
                    code="worker_refused",
                )
            if role.external:
                require_external(role, config)
