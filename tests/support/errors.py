from contextlib import contextmanager

import pytest

from agentflow import InputError


@contextmanager
def refusal(code, naming=None):
    """The block must raise an InputError with this code. `naming` is a pattern for its facts."""
    with pytest.raises(InputError, match=naming) as raised:
        yield
    assert raised.value.code == code
