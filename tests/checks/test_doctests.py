"""Which edits to a docstring make its old version judge the new code."""

import pytest

from agentflow.ecosystems.python.doctests import with_old_doctests

SOURCE = '''\
"""
>>> LIMIT
1
"""
if True:
    class Counter:
        @classmethod
        def step(cls):
            # A comment may come first.
            r"""Count on.

            >>> Counter.step()
            7
            >>> Counter.step()
            7"""
            return "old code"
'''


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "goes_back"),
    [
        ("LIMIT\n1", "LIMIT\n2", True),
        ('7"""', '8"""', True),
        ("step()\n            7\n", "step()  # doctest: +SKIP\n            7\n", True),
        (">>> Counter.step()\n            7\n            ", "", True),
        ("Count on.", "Count further.", False),
        ('7"""', '7\n\n            Prose.\n            """', False),
        ("LIMIT\n1\n", "LIMIT\n1\n>>> LIMIT + 1\n2\n", False),
    ],
)
def test_only_an_edited_or_removed_example_goes_back(old, new, goes_back, line_end):
    new_code = SOURCE.replace("old code", "new code")
    texts = (SOURCE, new_code, new_code.replace(old, new))
    before, restored, edited = (text.replace("\n", line_end).encode() for text in texts)
    assert edited != restored
    assert with_old_doctests(edited, before) == (restored if goes_back else edited)
