"""Asks a runner for some of its tests, given by their names or their files' names.

A runner may run more than it was asked for, so a caller looks only at the tests that it wanted.
"""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

MAX_NAMES = 100  # More would not save time, and a variable's size is limited.
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_GO_TEST = re.compile(r"::((?:Test|Example|Fuzz)\w*)(/|$)")
_RUST_TEST = re.compile(r"\.rs::([\w:]+)$")
_WORD = re.compile(r"[\w.-]+")
_UNITTEST = re.compile(r"(\w+=\S+ )*python3? (-m unittest discover|manage\.py test)[\w ./=-]*")
_CARGO = re.compile(r"cargo test( --[\w-]+)*")


def environment(only: Sequence[str]) -> Iterator[str]:
    """Shell lines that reach pytest, Go and Node's runners, however deep in a command they are."""
    names = _few(only)
    if keywords := _python_keywords(names):
        expression = " or ".join(f"({' and '.join(words)})" for words in keywords)
        yield _prepend("PYTEST_ADDOPTS", f"-k {shlex.quote(expression)}")
    if tests := sorted({found[1] for name in only if (found := _GO_TEST.search(name))}):
        # Go would answer a repeated question from its cache.
        chosen = f" -run=^({'|'.join(tests)})$" if len(tests) <= MAX_NAMES else ""
        yield _prepend("GOFLAGS", f"-count=1{chosen}")
    if scripts := [name for name in names if _JAVASCRIPT.search(_file(name))]:
        titles = [re.sub(r"^.*?::(.* > )?| #\d+$", "", name) for name in scripts if "::" in name]
        pattern = "|".join(re.sub(r"[^\w ]", ".{1,2}", title) for title in titles)
        wanted = {"files": sorted(set(map(_file, scripts)))}
        asked = {**wanted, "pattern": pattern} if len(titles) == len(scripts) else wanted
        yield f"export AGENTFLOW_ONLY={shlex.quote(json.dumps(asked))}"


def with_arguments(command: str, only: Sequence[str]) -> str:
    """unittest and Cargo read no variable, so they can be asked only in a plain command."""
    names = _few(only)
    if _UNITTEST.fullmatch(command) and (keywords := _python_keywords(names)):
        return command + "".join(f" -k {words[-1].removesuffix('.py')}" for words in keywords)
    tests = [found[1] for name in names if (found := _RUST_TEST.search(name))]
    if _CARGO.fullmatch(command) and tests and len(tests) == len(names):
        return f"{command} -- {' '.join(tests)}"
    return command


def _few(names: Sequence[str]) -> Sequence[str]:
    fewer = names if len(names) <= MAX_NAMES else sorted(set(map(_file, names)))
    return fewer if len(fewer) <= MAX_NAMES else ()


def _python_keywords(names: Sequence[str]) -> list[tuple[str, ...]]:
    """For each, its file's name and its own, without the parameters."""
    parts = [name.partition("[")[0].split("::") for name in names if _file(name).endswith(".py")]
    keywords = sorted({(PurePosixPath(file).name, *inside[-1:]) for file, *inside in parts})
    return keywords if all(_WORD.fullmatch(word) for each in keywords for word in each) else []


def _file(name: str) -> str:
    return name.partition("::")[0]


def _prepend(name: str, value: str) -> str:
    return f'export {name}={shlex.quote(value)}"${{{name}:+ ${name}}}"'
