"""Gathers the settings from all their sources into one Config."""

import os
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from agentflow.settings import trust
from agentflow.settings.application_keys import prefer_stored_keys
from agentflow.settings.config import Config, KeySource
from agentflow.settings.cross_validation import PRESETS, check_in_place, check_layers
from agentflow.settings.default_role import default_role
from agentflow.settings.document import Document
from agentflow.settings.env_files import KEYS_FILE
from agentflow.settings.layers import SETTINGS_FILE, Layer, combine, read_layer
from agentflow.settings.paths import locate
from agentflow.settings.schema import Settings
from agentflow.settings.secret_sources import find_secrets
from agentflow.settings.stored import restore, unsealed
from agentflow.settings.variables import (
    drop_misdirected_keys,
    merge_variables,
    read_dotenv,
    read_stored_keys,
    unread_dotenv,
    variable_layer,
)


def load_config(
    folder: Path,
    *,
    options: Mapping[str, Any] | None = None,
    flow: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
    inherited: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] | None = None,
    keys: KeySource | None = None,
    confirm: trust.Confirm | None = None,
) -> Config:
    """`stored`, a resumed run's settings, takes the place of `flow` and `agentflow.yaml`.

    `inherited` are the stored settings that a follow-up keeps. They lie between those two.
    What needs trust is put to `confirm`. Without a yes, or for any fault, this raises InputError.
    """
    environ = dict(os.environ if environ is None else environ)
    paths = locate(folder, environ)
    dotenv = read_dotenv(paths.root, environ)
    user_keys = read_stored_keys(paths.user_settings, environ)
    env = merge_variables([user_keys.data, dotenv.data, environ])

    user = read_layer(paths.user_settings).resolve(paths.user_settings)
    given = _layer("Options", options).resolve(folder)
    if given.get("model") and user.get("agent") in PRESETS:
        del user["agent"]  # It would do all the work, and the option would have no effect.
    project = read_layer(paths.root) if stored is None else _layer(SETTINGS_FILE, None)
    layers = {
        "user settings": user,
        KEYS_FILE: variable_layer(user_keys),
        SETTINGS_FILE: project,
    }
    if (kept := inherited if stored is None else stored) is not None:
        values = restore(kept, lambda: (env, given, flow or {}, read_layer(paths.root), user))
        layers["stored"] = _layer("The run's settings", values)
    if stored is None:
        layers["flow"] = _layer("The flow", flow)
    layers[".env"] = variable_layer(dotenv)
    layers["environment"] = variable_layer(Document("The environment", environ))
    layers["option"] = given
    check_layers(list(layers.values()))

    requests = trust.repository_requests(paths.root, project, dotenv, environ)
    trust.require(paths, requests + trust.resume_requests(paths, kept or {}), confirm)
    shared_mcp, warnings = trust.shared_mcp_file(paths, confirm)
    project.resolve(paths.root)

    # A resumed run keeps the default that it began with, and a user's own roles are no team.
    if stored is None and (found := default_role([*layers.values()][1:], layers["flow"])):
        role, team = found
        source = next(name for name, layer in layers.items() if layer is team)
        layers[source] = copy(team)
        layers[source]["agent"] = role
    merged = combine(layers.values())
    if stored is None:
        check_in_place(layers["flow"], project, merged)
    secrets = find_secrets(paths.root, environ, merged)
    if kept is not None:
        merged = unsealed(merged, secrets)
    # Commands that are given the application's key must not get the user's own in its place.
    for_commands = merged.get("sandbox", {}).get("env", ())
    own_keys = {name: key for name, key in user_keys.data.items() if name not in for_commands}
    prefer_stored_keys(dotenv, own_keys, paths.root, environ)
    env = merge_variables([user_keys.data, dotenv.data, environ])
    own_url = combine([user, layers[KEYS_FILE]]).get("base_url")
    drop_misdirected_keys(user_keys, environ, env, own_url, merged.get("base_url"))
    env = merge_variables([user_keys.data, dotenv.data, environ])
    files = {name: file.name for file in (user_keys, dotenv) for name in file.data}
    sources = {key: source for source, layer in layers.items() for key in layer}
    settings, warnings = Settings.model_validate(merged), warnings + unread_dotenv(paths.root)
    return Config(
        paths,
        settings,
        environ,
        env,
        secrets,
        sources,
        keys,
        shared_mcp,
        warnings,
        files,
        user_keys.data,
    )


def _layer(name: str, values: Mapping[str, Any] | None) -> Layer:
    if isinstance(values, Layer):
        return values
    given = {key: value for key, value in (values or {}).items() if value is not None}
    return Layer.of(Document(name, to_jsonable_python(given, fallback=str)))
