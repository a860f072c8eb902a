"""The optional parts of agentflow's install, and the command that adds one."""

import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from agentflow.core.errors import InputError


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise InputError unless the modules, which that extra installs, can be imported."""
    if not all(map(_is_installed, modules)):
        cause = f"{feature} needs agentflow's `{extra}` extra."
        raise InputError(cause, f"Add it with: {_install_command(extra)}", code="missing_extra")


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # It is raised if the module's parent is missing.
        return False


def _install_command(extra: str) -> str:
    """It names the extra's packages, since the name `agentflow` on PyPI is another project's."""
    from importlib.metadata import distribution

    ours, environment = distribution("agentflow"), Path(sys.prefix)
    marker = re.compile(rf"extra == ['\"]{extra}['\"]")
    packages = [line.partition(";")[0] for line in ours.requires or () if marker.search(line)]
    if (environment / "pipx_metadata.json").exists():
        installer = ["pipx", "inject", environment.name]
    elif (ours.read_text("INSTALLER") or "").strip() == "uv":  # Its environments have no pip.
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = [sys.executable, "-m", "pip", "install"]
    return shlex.join([*installer, *packages])
