from contextlib import contextmanager

import pytest

from agentflow import InputError


def has_code(code):
    """A `check` for `pytest.raises`."""
    return lambda error: error.code == code


@contextmanager
def refusal(code, naming=None):
    """The block must raise an InputError with this code. `naming` is a pattern for its facts."""
    with pytest.raises(InputError, match=naming, check=has_code(code)) as raised:
        yield raised
