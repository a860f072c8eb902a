"""Checks how settings fit together, which the schema cannot express."""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from agentflow.settings.document import Where, dotted, suggest
from agentflow.settings.layers import Layer
from agentflow.settings.schema import BUILTIN, EXTERNAL_KINDS, ROLE_KINDS

PRESETS = ("codex", "aider", "opencode", "claude", "gemini", "copilot")
BUILT_IN_TOOLS = ("read", "write", "edit", "grep", "bash", "install", "note", "ask")
_ROLE_NAME = re.compile(r"\w[\w.-]*")
_SWITCH_WORDS = ("no", "off", "none", "yes", "on")


def check_layers(weakest_first: Sequence[Layer]) -> None:
    owners = {name: layer for layer in weakest_first for name in layer.get("agents", {})}
    for layer in weakest_first:
        _check_commands(layer)
        for name, role in layer.get("agents", {}).items():
            _check_role(layer, name, role)
        for where, name in named_roles(layer):
            if name not in (known := [*owners, *PRESETS, BUILTIN]):
                cure = suggest(name, known)
                raise layer.document.error(
                    where, f"There is no role {name!r}.", cure, code="unknown_role"
                )
    for layer in weakest_first:
        _check_planner(layer, owners)
    members = {
        name: [member for _, member in _members(layer["agents"][name])]
        for name, layer in owners.items()
    }
    try:
        graphlib.TopologicalSorter(members).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"A role is made of itself: {' -> '.join(cycle)}."
        where, document = ("agents", cycle[0]), owners[cycle[0]].document
        raise document.error(where, cause, "Name another role.", code="role_cycle") from None


def check_in_place(flow: Layer, project: Layer, merged: Mapping[str, Any]) -> None:
    """A repository's command needs no trust only as long as it runs in the sandbox."""
    roles = merged.get("agents", {})
    names = {name or merged.get("agent") for name in flow.in_place_agents}
    while names := names & roles.keys():
        for name in names:
            role = roles[name]
            from_repository = role is project.get("agents", {}).get(name)
            if from_repository and role.get("command") and role.get("sandbox", True):
                cause = f"A task in place would run the command of {name!r} with no sandbox."
                cure = "Give the role `sandbox: false`, or define it in the flow."
                raise project.document.error(
                    ("agents", name), cause, cure, code="unsandboxed_command"
                )
        names = {member for name in names for _, member in _members(roles[name])}


def named_roles(layer: Layer) -> Iterator[tuple[Where, str]]:
    """Each place where the layer refers to a role or a preset, with the name."""
    yield from (((key,), layer[key]) for key in ("agent", "review") if layer.get(key) is not None)
    if (planner := layer.get("supervisor", {}).get("agent")) is not None:
        yield ("supervisor", "agent"), planner
    if isinstance(attempts := layer.get("attempts"), list):
        yield from ((("attempts", index), name) for index, name in enumerate(attempts))
    for name, role in layer.get("agents", {}).items():
        yield from ((("agents", name, *where), member) for where, member in _members(role))
    yield from layer.task_agents


def role_name(title: str) -> str:
    """A name for a role that another tool's file calls `title`."""
    return "-".join(_ROLE_NAME.findall(title))


def _members(role: Mapping[str, Any]) -> Iterator[tuple[Where, str]]:
    yield from ((("loop", part), name) for part, name in (role.get("loop") or {}).items())
    for kind in ("handoff", "group"):
        yield from (((kind, index), name) for index, name in enumerate(role.get(kind) or ()))


def _check_role(layer: Layer, name: str, role: Mapping[str, Any]) -> None:
    where, error = ("agents", name), partial(layer.document.error, code="bad_role")
    if not _ROLE_NAME.fullmatch(name):
        raise error(where, f"{name!r} cannot name a role.", "Use letters, digits, '-' and '_'.")
    kinds = [kind for kind in ROLE_KINDS if role.get(kind) is not None]
    if len(kinds) > 1:
        cause = f"The role {name!r} has both `{kinds[0]}` and `{kinds[1]}`."
        raise error((*where, kinds[1]), cause, "A role is of one kind: make two roles.")
    if kinds and not role[kinds[0]]:
        raise error((*where, *kinds), f"`{dotted((*where, *kinds))}` is empty.", "Fill it in.")
    if kinds == ["preset"] and role["preset"] not in PRESETS:
        cause = f"There is no preset {role['preset']!r}."
        raise error((*where, "preset"), cause, suggest(role["preset"], PRESETS))


def _check_planner(layer: Layer, owners: Mapping[str, Layer]) -> None:
    if (name := layer.get("supervisor", {}).get("agent")) is None:
        return
    role = owners[name]["agents"][name] if name in owners else {"preset": name in PRESETS}
    if not any(map(role.get, EXTERNAL_KINDS)):
        cause, cure = f"{name!r} is not an external agent.", "For a model, set `supervisor.model`."
        raise layer.document.error(("supervisor", "agent"), cause, cure, code="bad_role")


def _check_commands(layer: Layer) -> None:
    for key in ("check", "setup"):
        if isinstance(value := layer.get(key), str) and value.lower() in _SWITCH_WORDS:
            cause = f"`{key}` is a command, and {value!r} would be run as one."
            cure = "Write false for none, or leave it out to have it detected."
            raise layer.document.error((key,), cause, cure, code="bad_value")
