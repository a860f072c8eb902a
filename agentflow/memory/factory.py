"""Which memory a repository has, from its settings."""

import hashlib
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.memory.backends import HostedBackend, LocalBackend, MemoryBackend
from agentflow.settings.application_keys import is_applications_key
from agentflow.settings.config import Config
from agentflow.settings.extras import require_extra
from agentflow.settings.identity import path_name


def memory_kind(config: Config) -> str:
    if config.settings.memory:
        return config.settings.memory
    # Mem0's client reads the key by itself, so an application may only name the package.
    is_taken = is_applications_key(config, "MEM0_API_KEY", "mem0ai")
    return "hosted" if config.key("MEM0_API_KEY") and not is_taken else "off"


def local_folder(config: Config) -> Path:
    return config.paths.project / "memory"


def choose_backend(config: Config, kind: str) -> Callable[[], MemoryBackend] | None:
    """Return a function that opens the store, since opening is slow, or None if memory is off."""
    paths = config.paths
    if kind == "off":
        return None
    if kind == "local":
        require_extra("memory", "Local memory", "mem0", "fastembed")
        return partial(LocalBackend, local_folder(config), paths.cache)
    key = config.key("MEM0_API_KEY")
    if not key:
        cure = "Set it, or use `--memory local`."
        raise InputError("Hosted memory needs MEM0_API_KEY.", cure, code="missing_api_key")
    require_extra("hosted-memory", "Hosted memory, which MEM0_API_KEY turns on,", "mem0")
    # Where the state folder is named after the checkout's path, so is the owner of its memories.
    by_path = paths.project.name == path_name(paths.first_root)
    checkout = bytes(paths.first_root) if by_path else paths.project.name.encode()
    # Two machines that share a key may keep different repositories at the same path.
    digest = hashlib.sha256(socket.gethostname().encode() + checkout).hexdigest()
    host = config.env.get("MEM0_HOST")
    return partial(HostedBackend, key, host, f"agentflow-{digest[:16]}", paths.cache)
