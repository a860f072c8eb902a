"""A small case, and scripts that play it."""

from tests.support.model_server import plan
from tests.support.runs import task, write

RIGHT = "def double(n):\n    return 2 * n\n"
WRONG = "def double(n):\n    return n + 2\n"


def case(name="double", **fields):
    return {
        "name": name,
        "task": "Write double.",
        "fixture": {"double.py": "def double(n):\n    pass\n"},
        "check": "python3 hidden.py",
        "hidden": {"hidden.py": "from double import double\nassert double(21) == 42, 'Sphinx'\n"},
        **fields,
    }


def doing(*steps, answer="It doubles now."):
    return {None: [plan(task("one")), answer], "one": [*steps, "Done."]}


def writing(code=RIGHT, **how):
    return doing(write("double.py", code), **how)
