import pytest

from tests.support.repos import QUICK_PYTEST, make_repo

SHOP = {
    **QUICK_PYTEST,
    "shop.py": "def total(prices):\n    return sum(prices)\n",
    "test_shop.py": "from shop import total\n\ndef test_total():\n    assert total([1, 2]) == 3\n",
}


@pytest.fixture
def shop(tmp_path):
    """A project whose check is detected, and passes."""
    return make_repo(tmp_path / "shop", SHOP)
