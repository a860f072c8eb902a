"""The parts of a team that the builder edits. All are text, so a browser cannot round one."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal

from pydantic import Field

from agentflow.core.errors import InputError
from agentflow.flows.save import to_yaml
from agentflow.settings.cross_validation import named_roles, role_name
from agentflow.settings.layers import Layer
from agentflow.settings.schema import Guardrail, Role, Section, Settings
from agentflow.settings.syntax import parse_json

Side = Literal["mine", "file"]
_ROLE_FIELDS = ("description", "prompt", "tools")
_ROLE_REFERENCES = ("agent", "review")
_TEAM_FIELDS = {
    "name": "The team's name",
    "description": "The team's description",
    "examples": "The examples",
    "supervisor_prompt": "The supervisor's prompt",
    "guardrails": "The guardrails",
    "agent": "The role of tasks that name none",
    "review": "The reviewer",
}


class RoleForm(Section):
    id: str
    """Its name in the file. A new role has any text that cannot be a name."""
    name: str
    description: str = ""
    prompt: str = ""
    tools: list[str] | None = None
    kind: str = "builtin"
    """This and `needs_trust` are only shown."""
    needs_trust: bool = False
    other: dict[str, str] = Field(default_factory=dict)
    """Its other settings, each as JSON. They are written only to put back a role that has gone."""


class TeamForm(Section):
    name: str = ""
    description: str = ""
    examples: list[str] = Field(default_factory=list)
    supervisor_prompt: str = ""
    guardrails: list[Guardrail] = Field(default_factory=list)
    agent: str | None = None
    """A role's id, or the name of one from elsewhere. So is `review`."""
    review: str | None = None
    roles: list[RoleForm] = Field(default_factory=list)


def team_form(settings: Settings) -> TeamForm:
    shared = settings.model_dump(include=set(_TEAM_FIELDS))
    roles = [_role_form(name, role) for name, role in settings.agents.items()]
    return TeamForm(**shared, supervisor_prompt=settings.supervisor.prompt, roles=roles)


def _role_form(name: str, role: Role) -> RoleForm:
    other = role.model_dump(exclude_unset=True, exclude=set(_ROLE_FIELDS))
    return RoleForm(
        id=name,
        name=name,
        kind=role.kind,
        needs_trust=role.privileged,
        other={key: json.dumps(value) for key, value in other.items()},
        **role.model_dump(include=set(_ROLE_FIELDS)),
    )


class Merge:
    """Joins the user's edits with what has changed in the file since they began."""

    def __init__(self, keep: Mapping[str, Side]) -> None:
        self._keep = keep
        self._new_names: dict[str, str] = {}  # A conflict shows a role's name, not its id.
        self.conflicts: list[dict[str, str]] = []

    def team(self, before: TeamForm, mine: TeamForm, file: TeamForm) -> TeamForm:
        self._new_names = {role.id: role.name for role in mine.roles if role.id != role.name}
        merged = self._fields(_TEAM_FIELDS, before, mine, file)
        by_id = [{role.id: role for role in form.roles} for form in (before, mine, file)]
        ids = dict.fromkeys([*by_id[2], *by_id[1]])
        roles = (self._role(*(side.get(id) for side in by_id)) for id in ids)
        return TeamForm(**merged, roles=[role for role in roles if role])

    def _role(
        self, before: RoleForm | None, mine: RoleForm | None, file: RoleForm | None
    ) -> RoleForm | None:
        if before and mine and file:
            labels = {key: f"The {key} of {file.name}" for key in ("name", *_ROLE_FIELDS)}
            return file.model_copy(update=self._fields(labels, before, mine, file))
        name = next(role.name for role in (file, mine) if role)
        merged: RoleForm | None = self._value(f"The role {name}", before, mine, file)
        return merged

    def _fields(self, labels: Mapping[str, str], *sides: Section) -> dict[str, Any]:
        return {
            key: self._value(label, *(getattr(side, key) for side in sides))
            for key, label in labels.items()
        }

    def _value(self, what: str, before: Any, mine: Any, file: Any) -> Any:
        if mine in (before, file):
            return file
        if file == before:
            return mine
        if all(isinstance(side, list) for side in (before, mine, file)):
            kept = [item for item in file if item in mine or item not in before]
            return kept + [item for item in mine if item not in before and item not in file]
        # A choice holds only for the value that the user was shown.
        shown = _shown(mine)
        conflict = {"what": what, "mine": self._new_names.get(shown, shown), "file": _shown(file)}
        id = f"{what}: {conflict['file']}"
        if id not in self._keep:
            self.conflicts.append({"id": id, **conflict})
        return file if self._keep.get(id) == "file" else mine


def _shown(value: Any) -> str:
    if isinstance(value, RoleForm):
        fields = value.model_dump(include=set(_ROLE_FIELDS), exclude_defaults=True)
        return to_yaml(fields | _other_settings(value))
    return ", ".join(value) if isinstance(value, list) else value or ""


def _other_settings(role: RoleForm) -> dict[str, Any]:
    return {key: parse_json(text, role.name).data for key, text in role.other.items()}


def edited_data(
    data: dict[str, Any], layer: Layer, old: TeamForm, new: TeamForm
) -> tuple[dict[str, Any], dict[str, str]]:
    """The file's data with what differs between the forms, and the new names of its roles."""
    _check_roles(old, new)
    data, names = deepcopy(data), {role.id: role.name for role in new.roles}
    old_roles = {role.id: role for role in old.roles}
    for where, name in named_roles(layer):
        if name in old_roles and names.get(name, name) != name:
            _set_name(data, where, names[name])
    for field in _ROLE_REFERENCES:
        id = getattr(new, field)
        _put(data, field, data.get(field), names.get(id, id))
    before, after = old.model_dump(), new.model_dump()
    after["examples"] = [text for text in new.examples if text.strip() or text in old.examples]
    for key in ("name", "description", "examples", "guardrails"):
        _put(data, key, before[key], after[key])
    if new.supervisor_prompt != old.supervisor_prompt:
        data["supervisor"] = data.get("supervisor") or {}
        _put(data["supervisor"], "prompt", old.supervisor_prompt, new.supervisor_prompt)
    if new.roles != old.roles:
        in_file = data.get("agents") or {}
        data["agents"] = {
            role.name: _role_data(in_file.get(role.id), old_roles.get(role.id), role)
            for role in new.roles
        }
    # Another role may be given the name of a removed one, so that one is renamed first.
    return data, {id: names.get(id, f"{id} removed") for id in old_roles}


def _check_roles(old: TeamForm, new: TeamForm) -> None:
    names = [role.name for role in new.roles]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f'Two roles are named "{name}".', "Rename one.", code="bad_role")
    for role in old.roles:
        if role.needs_trust and role not in new.roles:
            cause = f"The role {role.name!r} needs trust, so it cannot be changed from here."
            raise InputError(cause, "Change it in an editor.", code="team_needs_trust")


def _role_data(data: dict[str, Any] | None, old: RoleForm | None, new: RoleForm) -> Any:
    fields = dict(data or {})
    if old and old.tools and new.tools:  # Those that stay keep their places, and so their comments.
        kept = [tool for tool in old.tools if tool in new.tools]
        new = new.model_copy(update={"tools": kept + [t for t in new.tools if t not in kept]})
    for key in _ROLE_FIELDS:
        _put(fields, key, getattr(old, key, None), getattr(new, key))
    if not old and new.id == role_name(new.id):  # It was removed on disk, and the user keeps it.
        fields = fields | _other_settings(new)
    return fields if fields or data or not old else data


def _put(holder: dict[str, Any], key: str, old: Any, new: Any) -> None:
    if new == old:
        return
    if new in ("", None):
        holder.pop(key, None)
    else:
        holder[key] = new


def _set_name(data: Any, where: tuple[str | int, ...], name: str) -> None:
    """A list of one name may be written as the name alone."""
    step, *rest = where
    if isinstance(data[step], str):
        data[step] = name
    else:
        _set_name(data[step], tuple(rest), name)
