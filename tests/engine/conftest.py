import pytest

from agentflow.checks import runner
from tests.support.repos import QUICK_PYTEST, make_repo

SHOP = {
    **QUICK_PYTEST,
    "shop.py": "def total(prices):\n    return sum(prices)\n",
    "test_shop.py": "from shop import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n",
}


@pytest.fixture(autouse=True)
def no_overlap(monkeypatch):
    """Once a check is slow, tasks start early and merge in other batches.

    A busy machine must not decide that. `test_overlap.py` turns it on.
    """
    monkeypatch.setattr(runner, "SLOW_SECONDS", 3600)


@pytest.fixture
def shop(tmp_path):
    """A project whose check is detected, and passes."""
    return make_repo(tmp_path / "shop", SHOP)
