import gc
import os
import re
import signal

import pytest
from hypothesis import settings

from tests.support.quick import QuickSuite
from tests.support.repos import make_repo

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

OUTSIDE_VARIABLES = re.compile(
    r"^(AGENTFLOW|MEM0|OTEL|TEMPORAL|LANGSMITH|AWS|AZURE|GOOGLE)_|_(API_KEY|TOKEN|BASE_URL)$"
)


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="leave out the tests that are marked slow"
    )


def pytest_configure(config):
    if config.getoption("--quick"):
        config.pluginmanager.register(QuickSuite())
    # As in the command itself, the collector need not go through the libraries again and again.
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("slow_after_first"):
            if item.function in seen:
                item.add_marker("slow")
            seen.add(item.function)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since some tests wait for a time limit or a retry."""
    return os.cpu_count() + 1


@pytest.fixture(scope="session", autouse=True)
def default_signals_in_children():
    """Under nohup or in a script's background, children would inherit an ignored signal.

    A handler that does nothing is the same to us, and is not inherited.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the keys, state or git settings of whoever runs it."""
    for name in filter(OUTSIDE_VARIABLES.search, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AGENTFLOW_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    # Without these, the clouds' SDKs would read the user's logins, or ask a metadata service.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"README.md": "# A project\n"})
