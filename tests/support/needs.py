"""What some tests need beyond Python: programs, and a place for downloads."""

import os
import shutil
import sys
from pathlib import Path

import platformdirs
import pytest

DOWNLOADS = Path(platformdirs.user_cache_dir("agentflow-tests"))


def missing(what):
    """Skip the test by name. CI installs everything, so there this is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def linux(why):
    if sys.platform != "linux":
        pytest.skip(f"needs Linux, for {why}")


def program(name):
    return shutil.which(name) or missing(name)
