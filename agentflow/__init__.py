"""Run coding agents in parallel and get one tested branch. `docs/architecture.md` is the map."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentflow.api import Project, Run
    from agentflow.core.errors import AgentflowError, InputError, ToolError
    from agentflow.core.protocols import Middleware

__version__ = "0.2.0"
__all__ = ["AgentflowError", "InputError", "Middleware", "Project", "Run", "ToolError"]


def __getattr__(name: str) -> Any:
    """The engine is imported on first use, so that `--help` and `status` start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'agentflow' has no attribute {name!r}")
    homes = {"Project": "api", "Run": "api", "Middleware": "core.protocols"}
    return getattr(import_module(f"agentflow.{homes.get(name, 'core.errors')}"), name)
