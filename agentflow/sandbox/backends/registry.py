"""Which backends the setting `sandbox.backend` stands for."""

import sys

from agentflow.sandbox.backends.base import SandboxBackend
from agentflow.sandbox.backends.landlock import Landlock
from agentflow.sandbox.backends.namespaces import Bubblewrap, Namespaces
from agentflow.sandbox.backends.seatbelt import Seatbelt


def candidates(choice: str, search_path: str | None) -> list[SandboxBackend]:
    """The backends to try, best first."""
    kernel: list[SandboxBackend] = (
        [Seatbelt()] if sys.platform == "darwin" else [Namespaces(), Landlock()]
    )
    bubblewrap: list[SandboxBackend] = [Bubblewrap(search_path)]
    landlock: list[SandboxBackend] = [Landlock()]
    options = {"bubblewrap": bubblewrap, "kernel": kernel, "landlock": landlock}
    return options.get(choice, bubblewrap + kernel)
