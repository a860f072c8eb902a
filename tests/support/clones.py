"""A run's result as somebody else would get it."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.repos import git


def fresh_clone(ran):
    clone = Path(tempfile.mkdtemp(dir=ran.folder.parent))
    git(ran.folder, "clone", "--quiet", "--branch", ran.report["branch"], ".", clone)
    return clone


def passes(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True).returncode == 0
