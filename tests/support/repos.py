"""Real repositories and settings for tests."""

import os
import subprocess
from pathlib import Path

from agentflow.core.secrets import Secrets
from agentflow.settings.config import Config
from agentflow.settings.paths import locate
from agentflow.settings.schema import Settings

# The plugins of this suite's own environment are slow to load.
QUICK_PYTEST = {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n"}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_program(path, text):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)


def commit_files(folder, files, message="Change files"):
    write_files(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD")


def make_repo(folder, files=None):
    """A repository on `main`. With no files it has no commit either."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-qb", "main")
    if files:
        commit_files(folder, files, "Start")
    return folder


def make_config(folder, env=None, secrets=(), **settings):
    """A Config with exactly these settings, read from no file."""
    environ = {**os.environ, **(env or {})}
    paths = locate(folder, environ)
    return Config(paths, Settings(**settings), environ, environ, Secrets(secrets), {})
