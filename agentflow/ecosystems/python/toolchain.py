"""What Python and its installers need of a shell, with or without a sandbox."""

import os
import re
from contextlib import suppress
from pathlib import Path

from agentflow.ecosystems.base import Toolchain
from agentflow.ecosystems.generated import Trait, has_marker
from agentflow.ecosystems.user import NATIVE_CONFIG, UserEnvironment, WorktreeEnvironment

STARTUP = Path(__file__).resolve().with_name("startup")
SETUP_FUNCTIONS = STARTUP.with_name("setup.sh")


def _worker_variables(worktree: WorktreeEnvironment) -> dict[str, str]:
    variables = {"UV_LINK_MODE": "copy"}  # Through a link, an edit would reach every worktree.
    if worktree.sandboxed:
        # uv finds the user's Pythons on PATH, and so is free to install others in our cache.
        variables["UV_PYTHON_INSTALL_DIR"] = str(worktree.cache / "python")
        if (worktree.user.home / ".local/lib").is_dir():
            variables["PYTHONUSERBASE"] = str(worktree.user.home / ".local")
        return variables
    # uv and pip would otherwise install into an environment that they find on the user's PATH.
    path = variables["AGENTFLOW_USERS_PATH"] = worktree.variables.get("PATH", os.defpath)
    plain = [one for one in path.split(":") if not has_marker(Path(one).parent, Trait.ENVIRONMENT)]
    variables["UV_PYTHON_SEARCH_PATH"] = ":".join([*plain, str(worktree.interpreter.parent)])
    return variables


def _redirect_code(worktree: WorktreeEnvironment) -> dict[str, str]:
    """`startup/sitecustomize.py` reads these."""
    given = worktree.relocated(worktree.variables.get("PYTHONPATH", ""))
    return {
        "PYTHONPATH": f"{STARTUP}:{given}".rstrip(":"),
        "AGENTFLOW_CHECKOUT": str(worktree.checkout),
        "AGENTFLOW_WORKTREE": str(worktree.folder),
    }


def _settings_files(user: UserEnvironment) -> list[tuple[Path, str]]:
    pip = ".config/pip/pip.conf"
    poetry = user.path("POETRY_CONFIG_DIR", user.native_config / "pypoetry")
    pdm = user.path("PDM_CONFIG_FILE", user.native_config / "pdm/config.toml")
    return [
        (Path("/etc/pip.conf"), ".pip/pip.conf"),
        (Path("/Library/Application Support/pip/pip.conf"), ".pip/pip.conf"),
        (user.home / ".pip/pip.conf", ".pip/pip.conf"),
        (user.home / "Library/Application Support/pip/pip.conf", pip),
        (user.path("PIP_CONFIG_FILE", user.config / "pip/pip.conf"), pip),
        (user.path("UV_CONFIG_FILE", user.config / "uv/uv.toml"), ".config/uv/uv.toml"),
        (poetry / "config.toml", f"{NATIVE_CONFIG}/pypoetry/config.toml"),
        (pdm, f"{NATIVE_CONFIG}/pdm/config.toml"),
    ]


def _uv_pythons(user: UserEnvironment) -> list[Path]:
    folder = user.path("UV_PYTHON_INSTALL_DIR", user.home / ".local/share/uv/python")
    return sorted(folder.glob("*/bin"))


def _base_programs(environment: Path) -> Path | None:
    with suppress(OSError):
        settings = (environment / "pyvenv.cfg").read_text(errors="replace")
        if base := re.search(r"^home *= *(/.*)", settings, re.M):
            return Path(base[1].strip())
    return None


TOOLCHAIN = Toolchain(
    passed_variables=(
        r"PYTHONPATH|PYTHONUTF8|PYENV_VERSION"
        r"|PIP_(\w*INDEX\w*|CERT|FIND_LINKS|TRUSTED_HOST|\w*TIMEOUT)"
        r"|UV_(\w*INDEX(_URL|_STRATEGY)?|FIND_LINKS|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST)"
        r"|UV_(HTTP_TIMEOUT|PYTHON_DOWNLOADS|PYTHON_INSTALL_MIRROR)"
        r"|POETRY_(CERTIFICATES_\w+_CERT|REQUESTS_TIMEOUT)|PDM_PYPI_(\w*URL|VERIFY_SSL)"
        r"|PIPENV_PYPI_MIRROR"
    ),
    index_variables="FIND_LINKS|PYPI_",
    hidden_variables=(
        r"VIRTUAL_ENV|CONDA_PREFIX|UV_(PROJECT(_ENVIRONMENT)?|SYSTEM_PYTHON|PYTHON)"
        r"|PIPENV_(PIPFILE|ACTIVE)|PDM_(PYTHON|PROJECT(_ROOT)?)"
    ),
    proxy_prefix="pip_",
    proxy_variables=["PIP_PROXY"],
    offline={"PIP_RETRIES": "0", "UV_OFFLINE": "1", "UV_NO_SYNC": "1"},
    offline_error="no matching distribution|network was disabled",
    missing_program_error="Failed to spawn",
    caches={
        "PIP_CACHE_DIR": "pip",
        "UV_CACHE_DIR": "uv",
        "POETRY_CACHE_DIR": "poetry",
        "PDM_CACHE_DIR": "pdm",
        "PIPENV_CACHE_DIR": "pipenv",
    },
    version_managers={"PYENV_ROOT": ".pyenv"},
    program_folders=[".venv/bin"],
    worker_variables=_worker_variables,
    redirect_code=_redirect_code,
    own_files=[STARTUP, SETUP_FUNCTIONS],
    settings_files=_settings_files,
    user_programs=_uv_pythons,
    user_libraries=[".local/lib", "/Library/Python"],
    secret_files=["pip.conf", ".condarc"],
    base_programs=_base_programs,
)
