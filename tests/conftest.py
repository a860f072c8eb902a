import os
import re

import pytest
from hypothesis import settings

from tests.support.repos import make_repo

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

OUTSIDE_VARIABLES = re.compile(
    r"^(AGENTFLOW|MEM0|OTEL|TEMPORAL|LANGSMITH|AWS|AZURE|GOOGLE)_|_(API_KEY|TOKEN|BASE_URL)$"
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--quick") and item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip("slow: `scripts/test --all` runs it"))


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
