"""The variables that commands get.

A test can see each of them, so none is added only to change how programs print or prompt. With no
terminal and no input, programs do not page or wait.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agentflow.core.network import LOOPBACK, Endpoint, endpoints_in
from agentflow.core.secrets import Secret
from agentflow.ecosystems.registry import any_of
from agentflow.ecosystems.user import UserEnvironment, WorktreeEnvironment
from agentflow.process import interpreter, script_environment
from agentflow.sandbox.package_settings import (
    CREDENTIAL,
    PROXY_PREFIX,
    settings_files,
    without_logins,
)
from agentflow.sandbox.software import TOOLCHAINS
from agentflow.settings.config import Config
from agentflow.settings.secret_sources import exempt_committed
from agentflow.settings.secret_values import url_tokens
from agentflow.settings.secrets import named_secrets

_PASSED = any_of(
    [
        r"LANG|LANGUAGE|LC_\w+|TZ|TERM|SHELL|USER|LOGNAME|CI|SOURCE_DATE_EPOCH",
        "DEVELOPER_DIR|MACOSX_DEPLOYMENT_TARGET",
        r"\w*(SSL_CERT_(FILE|DIR)|CA_BUNDLE|CA_CERTS|CAINFO)",
        *(one.passed_variables for one in TOOLCHAINS),
    ]
)
_INDEX = any_of(["INDEX|REGISTRY", *(one.index_variables for one in TOOLCHAINS)], re.I)
_PROXY = re.compile(rf"({PROXY_PREFIX})?(https?_|all_|no_)?proxy", re.I)
# These would aim a command at the user's own repository, environment or port.
_HIDDEN = any_of(
    [
        "PORT|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX)",
        *(one.hidden_variables for one in TOOLCHAINS),
    ]
)
# Without these, package managers retry for up to a minute before they admit that they are offline.
_OFFLINE = {name: value for one in TOOLCHAINS for name, value in one.offline.items()}


def package_cache(config: Config) -> Path:
    """Each repository has its own cache, so that none can plant a package for another."""
    return config.paths.cache / "packages" / config.paths.project.name


def user_variables(config: Config, folder: Path) -> dict[str, str]:
    """The caller's whole environment."""
    worktree = _worktree(config, config.environ, folder, package_cache(config), sandboxed=False)
    return {**config.environ, **_redirect_code(worktree)}


def unsandboxed_worker_variables(config: Config, folder: Path) -> dict[str, str]:
    """The caller's environment, without its secrets."""
    kept = {
        name: value
        for name, value in config.environ.items()
        if not _HIDDEN.fullmatch(name) and not _holds_secret(config, name, value)
    }
    return worker_variables(config, kept, folder, package_cache(config), sandboxed=False)


def passed_variables(config: Config) -> dict[str, str]:
    """The part of the caller's environment that tells tools where and how to work."""
    path = config.environ.get("PATH", os.defpath)
    return {"PATH": path, **script_environment(), **_matching(config, _PASSED)}


def named_variables(config: Config) -> dict[str, str]:
    """The variables that `sandbox.env` lets in, from the caller's environment or `.env`."""
    return {name: config.env[name] for name in config.settings.sandbox.env if name in config.env}


def worker_variables(
    config: Config,
    base: Mapping[str, str],
    folder: Path,
    cache: Path,
    *,
    sandboxed: bool,
    launchers: Sequence[str] = (),
) -> dict[str, str]:
    """`base`, changed to use the worktree and our cache. `launchers` are folders to put on PATH."""
    worktree = _worktree(config, base, folder, cache, sandboxed=sandboxed)
    variables = dict(base)
    for toolchain in TOOLCHAINS:
        variables.update({name: str(cache / part) for name, part in toolchain.caches.items()})
        variables.update(toolchain.worker_variables(worktree))
    variables.update(named_variables(config))
    variables.update(_redirect_code(replace(worktree, variables=variables)))
    own = [f"{folder}/{name}" for one in TOOLCHAINS for name in one.program_folders]
    users = worktree.relocated(base.get("PATH", os.defpath))
    return {**variables, "PATH": ":".join([*own, *launchers, users])}


def network_variables(config: Config, online: bool) -> dict[str, str]:
    # Offline, a proxy would only swallow requests to the task's own servers.
    return _matching(config, _PROXY) if online else _OFFLINE


def user_indexes(config: Config) -> list[Endpoint]:
    """The indexes in the variables and package settings that a sandbox gets from the user."""
    return endpoints_in(_index_settings(config))


def hide_index_tokens(config: Config) -> None:
    """Some indexes take a token in their address. Installers need it, but no model may see it."""
    if tokens := url_tokens(_index_settings(config)):
        config.secrets.extend(Secret(token, "a package index's token") for token in tokens)
        exempt_committed(config.secrets, config.paths.root, config.environ, "HEAD")


def _index_settings(config: Config) -> str:
    variables = {**_matching(config, _PASSED), **named_variables(config)}
    texts = [value for name, value in variables.items() if _INDEX.search(name)]
    texts += [file.text for file in settings_files(UserEnvironment(config.environ), whole=())]
    return "\n".join(texts)


def command_proxy_variables(url: str) -> dict[str, str]:
    """The loopback is left out, since the task's own servers are there."""
    return _proxy_variables(url, ",".join([*LOOPBACK, "0.0.0.0", ".localhost"]))


def setup_proxy_variables(url: str) -> dict[str, str]:
    """A proxy in a package manager's own settings would override the usual variables."""
    managers = {name: url for one in TOOLCHAINS for name in one.proxy_variables}
    return {**_proxy_variables(url, ""), **managers}


def _proxy_variables(url: str, exceptions: str) -> dict[str, str]:
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": exceptions}
    return {**usual, **{name.upper(): value for name, value in usual.items()}}


def _worktree(
    config: Config, base: Mapping[str, str], folder: Path, cache: Path, *, sandboxed: bool
) -> WorktreeEnvironment:
    user, root = UserEnvironment(config.environ), config.paths.root
    return WorktreeEnvironment(base, user, root, folder, cache, interpreter(), sandboxed)


def _redirect_code(worktree: WorktreeEnvironment) -> dict[str, str]:
    if worktree.folder.is_relative_to(worktree.checkout):
        return {}
    return dict(each for one in TOOLCHAINS for each in one.redirect_code(worktree).items())


def _matching(config: Config, names: re.Pattern[str]) -> dict[str, str]:
    found = {
        name: without_logins(value)
        for name, value in config.environ.items()
        if names.fullmatch(name) and not CREDENTIAL.search(name)
    }
    return {name: value for name, value in found.items() if not _holds_secret(config, name, value)}


def _holds_secret(config: Config, name: str, value: str) -> bool:
    return config.secrets.redact_own(value) != value or bool(named_secrets([{name: value}]))
