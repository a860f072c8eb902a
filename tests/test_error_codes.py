"""The manual lists the codes that the source has, and no others."""

import ast
import re
from pathlib import Path
from typing import get_args

from agentflow.core.errors import Limit

ROOT = Path(__file__).parents[1]
LIMITS = {f"{limit}_limit" for limit in get_args(Limit)}


def texts(node):
    """The strings that an expression can be."""
    if isinstance(node, ast.IfExp):
        return texts(node.body) | texts(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


def given_as_code(node):
    match node:
        case ast.keyword(arg="code") | ast.Assign(targets=[ast.Name("code")]):
            return texts(node.value)
        case ast.Call(func=ast.Attribute(attr="fail"), args=[code, _]):
            return texts(code)
    return set()


def test_the_manual_and_the_source_have_the_same_codes():
    sources = [ast.parse(path.read_bytes()) for path in (ROOT / "agentflow").rglob("*.py")]
    nodes = [node for source in sources for node in ast.walk(source)]
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    assert len(listed) == len(set(listed))
    assert set().union(*map(given_as_code, nodes)) - set(listed) == set()
    assert set(listed) - set().union(*map(texts, nodes)) == LIMITS
