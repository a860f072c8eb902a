"""Reads, edits and saves agentflow.yaml for the team builder. It adds nothing that needs trust."""

import threading
from pathlib import Path
from typing import Any

from pydantic import Field

from agentflow.agents.registry import task_roles
from agentflow.core.errors import InputError
from agentflow.flows.load import settings_of
from agentflow.flows.schema import FlowFile
from agentflow.flows.team_drafts import require_nothing_new, validate_team
from agentflow.server.flows import repository_file
from agentflow.server.responses import HttpError, error_body
from agentflow.server.team_form import Merge, Side, TeamForm, edited_data, team_form
from agentflow.settings.cross_validation import check_layers
from agentflow.settings.default_role import default_role
from agentflow.settings.files import read_text
from agentflow.settings.layers import SETTINGS_FILE, Layer, combine, read_layer, without_notes
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Section, Settings
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.validation import validate
from agentflow.settings.yaml_edit import edit_yaml, read_source
from agentflow.store.lines import replace_text
from agentflow.tools.names import check_tools, known_tools, named_tools

_saving = threading.Lock()


class TeamEdit(Section):
    before: TeamForm = Field(default_factory=TeamForm)
    """The team as the user last saw it in the file."""
    after: TeamForm = Field(default_factory=TeamForm)
    """The same, with their edits."""
    keep: dict[str, Side] = Field(default_factory=dict)
    """For the id of a conflict, whose value is to stay."""


class TeamFile:
    """The file as it is now. The constructor raises InputError if it cannot be read."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        try:
            self.path = repository_file(paths.root, SETTINGS_FILE)
        except HttpError as error:
            cause = f"{SETTINGS_FILE} is a link, and not to a YAML file of this repository."
            raise HttpError(403, cause, "Change it in an editor.", code=error.code) from None
        if self.path.exists():
            read_text(self.path)  # It explains a file that is too large, or not UTF-8.
            self.text = self.path.read_bytes().decode()
        else:
            self.text = ""
            read_layer(paths.root)  # It explains that agentflow.yml is not read.
        self._data = read_source(self.text, SETTINGS_FILE).data or {}
        settings, self._layer = _read(self.text)
        self.form = team_form(settings)

    def edited(self, form: TeamForm) -> tuple[str, FlowFile, Layer]:
        """The text with this team, and its settings. Raise InputError if it may not be saved."""
        wanted, names = edited_data(self._data, self._layer, self.form, form)
        text = edit_yaml(self.text, SETTINGS_FILE, wanted, {"agents": names})
        settings, layer = _read(text)
        check_layers([read_layer(self._paths.user_settings), layer])
        require_nothing_new(layer, self._paths.root, self._layer)
        # A name that is there already may be that of a function which a Python program gives.
        allowed = {name for _, name in named_tools(self._layer)}
        if any(name not in allowed for _, name in named_tools(layer)):
            check_tools(layer, known_tools(self._paths, layer), allowed)
        return text, settings, layer


def preview_edit(paths: Paths, edit: TeamEdit) -> dict[str, Any]:
    file, merge = TeamFile(paths), Merge(edit.keep)
    team = merge.team(edit.before, edit.after, file.form)
    answer = {"saved": file.form.model_dump(), "team": team.model_dump()}
    try:
        text, _, layer = file.edited(team)
    except InputError as error:
        return {**answer, "conflicts": merge.conflicts, "problem": error_body(error)}
    shown = {"text": text, "defaults": _default_roles(paths, layer)}
    return {**answer, "conflicts": merge.conflicts, **shown}


def save_edit(paths: Paths, edit: TeamEdit) -> dict[str, Any]:
    with _saving:
        file, merge = TeamFile(paths), Merge(edit.keep)
        team = merge.team(edit.before, edit.after, file.form)
        if merge.conflicts:
            cause = f"{SETTINGS_FILE} has changed where you edited it, so nothing was saved."
            raise HttpError(409, cause, "Choose which version to keep.", code="edit_conflict")
        text, settings, _ = file.edited(team)
        if text != file.text:
            _write(file.path, text)
    message = f"Saved {SETTINGS_FILE}." if text != file.text else "There is nothing to save."
    return {"message": message, "team": team_form(settings).model_dump()}


def read_whole(paths: Paths) -> dict[str, Any]:
    path = repository_file(paths.root, SETTINGS_FILE)
    text = read_text(path) if path.is_file() else None
    try:
        return {"text": text, "team": parse_yaml(text, SETTINGS_FILE).data if text else None}
    except InputError:
        return {"text": text, "team": None}


def check_whole(paths: Paths, text: str) -> None:
    validate_team(text, paths.root, known_tools(paths))


def save_whole(paths: Paths, text: str, *, overwrite: bool) -> None:
    check_whole(paths, text)
    with _saving:
        path = repository_file(paths.root, SETTINGS_FILE)
        if path.exists() and not overwrite:
            cure = "To replace it, set `overwrite`."
            raise HttpError(409, f"{SETTINGS_FILE} exists.", cure, code="file_exists")
        _write(path, text)


def _read(text: str) -> tuple[FlowFile, Layer]:
    document = without_notes(read_source(text, SETTINGS_FILE))
    file = validate(FlowFile, document)
    return file, settings_of(file, document)


def _default_roles(paths: Paths, layer: Layer) -> list[dict[str, Any]]:
    """Who would get a task that names no role. With `attempts`, several may."""
    settings = Settings.model_validate(combine([read_layer(paths.user_settings), layer]))
    if found := default_role([layer]):
        settings.agent = found[0]
    roles = task_roles(settings)
    return [{"name": name, "kind": role.kind, "tools": role.tools} for name, role in roles.items()]


def _write(path: Path, text: str) -> None:
    """The caller has resolved any links in `path`."""
    try:
        path.open("ab").close()  # This fails on a file that is read-only.
        replace_text(path, text)
    except OSError as error:
        cause = f"{SETTINGS_FILE} cannot be written: {error.strerror}."
        raise InputError(cause, "Fix that, and save again.", code="cannot_write") from None
