"""The variables that commands get."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentflow.core.network import LOOPBACK, Endpoint, endpoints_in
from agentflow.process import SCRIPTS, interpreter, script_environment
from agentflow.sandbox.registries import CREDENTIAL, settings_files, without_logins
from agentflow.sandbox.toolchains import is_environment
from agentflow.settings.config import Config
from agentflow.settings.secrets import named_secrets

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
}
_HARMLESS = re.compile(
    r"""LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME|CI|SOURCE_DATE_EPOCH|PYTHONPATH|PYTHONUTF8
    |(PYENV|RBENV)_VERSION|RUSTUP_(TOOLCHAIN|AUTO_INSTALL)|RUSTFLAGS|JAVA_HOME|DOTNET_ROOT|SDKROOT
    |GO(ROOT|FLAGS|PROXY|PRIVATE|NOPROXY|NOSUMDB|SUMDB|TOOLCHAIN)|CC|CXX|PKG_CONFIG_PATH
    |\w*(SSL_CERT_(FILE|DIR)|CA_BUNDLE|CA_CERTS|CAINFO)
    |PIP_(\w*INDEX\w*|CERT|FIND_LINKS|TRUSTED_HOST|\w*TIMEOUT)
    |UV_(\w*INDEX(_URL|_STRATEGY)?|FIND_LINKS|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_TIMEOUT)
    |(?i:(NPM_CONFIG|YARN|COREPACK)_\w*(REGISTRY|REGISTRY_SERVER|CAFILE|STRICT_SSL))
    |CARGO_REGISTRIES_\w+_INDEX""",
    re.VERBOSE,
)
_INDEX = re.compile(r"INDEX|REGISTRY|FIND_LINKS|GOPROXY", re.IGNORECASE)
_PROXY = re.compile(r"(npm_config_|pip_)?(https?_|all_|no_)?proxy", re.IGNORECASE)
_MANAGERS_PROXIES = (
    *("PIP_PROXY", "CARGO_HTTP_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
    *("npm_config_proxy", "npm_config_https_proxy", "pnpm_config_proxy", "pnpm_config_https_proxy"),
)
# These would aim a command at the user's own repository or Python environment.
_THE_USERS = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|PREFIX)"
    r"|VIRTUAL_ENV|CONDA_PREFIX|UV_(PROJECT_ENVIRONMENT|SYSTEM_PYTHON|PYTHON)"
)
_CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm",
    "pnpm_config_store_dir": "pnpm",
    "PNPM_HOME": "pnpm-home",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "COREPACK_HOME": "corepack",
    "GOMODCACHE": "go-modules",
    "GOCACHE": "go-build",
}
# Without these, package managers retry for up to a minute before they admit that they are offline.
_OFFLINE = {
    "PIP_RETRIES": "0",
    "UV_OFFLINE": "1",
    "npm_config_fetch_retries": "0",
    "pnpm_config_fetch_retries": "0",
    "CARGO_NET_OFFLINE": "true",
}


def package_cache(config: Config) -> Path:
    """One for each repository, so that none can plant a package for another."""
    return config.paths.cache / "packages" / config.paths.project.name


def open_variables(config: Config, folder: Path) -> dict[str, str]:
    """The caller's whole environment."""
    return {**config.environ, **_UNATTENDED, **_own_code(config, config.environ, folder)}


def unconfined_variables(config: Config, folder: Path) -> dict[str, str]:
    """The caller's environment, less our keys."""
    kept = {
        name: value
        for name, value in config.environ.items()
        if not _THE_USERS.fullmatch(name) and name != "PORT"
        if not _holds_key(config, name, value)
    }
    # uv and pip would otherwise install into an environment that they find on the user's PATH.
    path = kept["AGENTFLOW_USERS_PATH"] = kept.get("PATH", os.defpath)
    plain = [entry for entry in path.split(":") if not is_environment(Path(entry).parent)]
    kept["UV_PYTHON_SEARCH_PATH"] = ":".join([*plain, str(interpreter().parent)])
    return worker_variables(config, kept, folder, package_cache(config))


def harmless_variables(config: Config) -> dict[str, str]:
    """The part of the caller's environment that tells tools where and how to work."""
    return {
        "PATH": config.environ.get("PATH", os.defpath),
        **script_environment(),
        **_matching(config, _HARMLESS),
    }


def named_variables(config: Config) -> dict[str, str]:
    """Those that `sandbox.env` lets in, from the caller's environment or `.env`."""
    return {name: config.env[name] for name in config.settings.sandbox.env if name in config.env}


def worker_variables(
    config: Config, base: Mapping[str, str], folder: Path, cache: Path
) -> dict[str, str]:
    """`base`, turned towards the worktree and a package cache."""
    named = named_variables(config)
    path = _moved(base.get("PATH", os.defpath), config.paths.root, folder)
    return {
        **base,
        **_UNATTENDED,
        **{name: str(cache / part) for name, part in _CACHES.items()},
        "TERM": "dumb",
        "NO_COLOR": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "UV_LINK_MODE": "copy",  # A link would let an edit in one worktree reach all the others.
        **named,
        **_own_code(config, {**base, **named}, folder),
        "PATH": f"{folder}/.venv/bin:{folder}/node_modules/.bin:{path}",
    }


def network_variables(config: Config, online: bool) -> dict[str, str]:
    # Offline, a proxy would only swallow requests to the task's own servers.
    return _matching(config, _PROXY) if online else _OFFLINE


def user_indexes(config: Config) -> list[Endpoint]:
    """The indexes in the variables and package settings that a sandbox gets from the user."""
    variables = {**_matching(config, _HARMLESS), **named_variables(config)}
    texts = [value for name, value in variables.items() if _INDEX.search(name)]
    home = Path(config.environ.get("HOME") or Path.home())
    texts += [file.text for file in settings_files(config.environ, home, whole=())]
    return endpoints_in("\n".join(texts))


def command_proxy_variables(url: str) -> dict[str, str]:
    """The loopback is left out, since the task's own servers are there."""
    return _proxy_variables(url, ",".join([*LOOPBACK, "0.0.0.0", ".localhost"]))


def setup_proxy_variables(url: str) -> dict[str, str]:
    """A proxy in a package manager's own settings would beat the usual variables."""
    return {**_proxy_variables(url, ""), **dict.fromkeys(_MANAGERS_PROXIES, url)}


def _proxy_variables(url: str, exceptions: str) -> dict[str, str]:
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": exceptions}
    return {**usual, **{name.upper(): value for name, value in usual.items()}}


def belongs_to_checkout(path: Path, root: Path) -> bool:
    """Whether a worktree has its own version of `path`. It has none of the user's environment."""
    return path.is_relative_to(root) and not any(
        is_environment(up) for up in (path, *path.parents) if root in up.parents
    )


def _own_code(config: Config, base: Mapping[str, str], folder: Path) -> dict[str, str]:
    """What `scripts/startup` needs to make Python import the worktree's code."""
    root = config.paths.root
    if folder.is_relative_to(root):
        return {}
    given = _moved(base.get("PYTHONPATH", ""), root, folder)
    return {
        "PYTHONPATH": f"{SCRIPTS / 'startup'}:{given}".rstrip(":"),
        "AGENTFLOW_CHECKOUT": str(root),
        "AGENTFLOW_WORKTREE": str(folder),
    }


def _moved(search_path: str, root: Path, folder: Path) -> str:
    paths = map(Path, filter(None, search_path.split(":")))
    return ":".join(
        str(folder / path.relative_to(root) if belongs_to_checkout(path, root) else path)
        for path in paths
    )


def _matching(config: Config, names: re.Pattern[str]) -> dict[str, str]:
    found = {
        name: without_logins(value)
        for name, value in config.environ.items()
        if names.fullmatch(name) and not CREDENTIAL.search(name)
    }
    return {name: value for name, value in found.items() if not _holds_key(config, name, value)}


def _holds_key(config: Config, name: str, value: str) -> bool:
    return config.secrets.redact_own(value) != value or bool(named_secrets([{name: value}]))
