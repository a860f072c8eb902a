"""The files, and the parts of files, that decide how a command runs the tests."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from posixpath import basename, normpath
from typing import Any

from agentflow.checks.detect import MAKEFILES
from agentflow.ecosystems.files import ProjectFiles, table

_SETTINGS = (
    *(
        "pytest.ini",
        ".pytest.ini",
        "pytest.toml",
        ".pytest.toml",
        "conftest.py",
        "sitecustomize.py",
    ),
    *("jest.config.*", "jest.setup.*", "vitest.*.*", "setupTests.*", "karma.conf.*"),
    *(".mocharc*", "ava.config.*", ".taprc", ".rspec", "phpunit.xml*"),
)
_SETTINGS_OF = {"tox": "tox.ini", "nox": "noxfile.py", "rake": "Rakefile", "just": "justfile"}
_PACKAGE_KEYS = ("jest", "mocha", "ava", "tap")
_WITH_PYTEST_SECTION = ("pyproject.toml", "setup.cfg", "tox.ini")
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest\b.*\n(?:(?!\[[\w\"[]).*\n)*", re.M)
_RULE = re.compile(r"^([\w .%/-]+):(?!:?=)(?:.*\\\n)*.*\n(?:\s*^\t(?:.*\\\n)*.*\n)*", re.M)
_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:+?]?=(?:.*\\\n)*.*\n", re.M)
_BUILDS = re.compile(
    r"^(all|build|install)\b|\$[({](CC|CXX|LD|AR)\b"
    r"|(?<![\w.])(g?cc|[gc]\+\+|clang|javac|rustc|tsc) "
)
_ABOUT_TESTS = re.compile(r"test|check|spec")
_SCRIPT_NAME = re.compile(r"test|spec|(\b|_)(check|verify|validate|ci|run|smoke)s?(\b|_)", re.I)
_AFTER_INTERPRETER = re.compile(
    r"\b(?:(?:ba|z|da)?sh|node|tsx|ts-node|bun|ruby|perl|php|python[\d.]*)"
    r"(?: +(?!-c\b|--check|-m\b)-\S+)* +([\w./-]+)"
)
_PROGRAM = re.compile(r"(?:^|[;&|\t@]) *(?:\w+=\S* +)*([\w./-]+)", re.M)


class RunnerFiles:
    def __init__(self, command: str, trees: Iterable[ProjectFiles]) -> None:
        """`trees` are the project before and after a change."""
        self._command = command
        self._trees = list(trees)

    def is_whole(self, path: str) -> bool:
        """Whether all of the file belongs to the runner."""
        names = [name for tool, name in _SETTINGS_OF.items() if self._uses(tool)]
        settings = (fnmatchcase(basename(path), glob) for glob in (*_SETTINGS, *names))
        return any(settings) or path in self.scripts

    def is_mixed(self, path: str) -> bool:
        """Whether it may also hold dependencies, or say how the code is built."""
        name = basename(path)
        return name in ("package.json", *_WITH_PYTEST_SECTION) or self.is_makefile(path)

    def is_makefile(self, path: str) -> bool:
        return basename(path) in MAKEFILES and self._uses("make")

    def spliced(self, path: str, text: str, donor: str) -> str:
        """A mixed file with the runner's part of `donor`. It is `text` if those parts agree."""
        if basename(path) == "package.json":
            with suppress(ValueError, AttributeError):
                return self._spliced_package(text, donor)
            return text
        ours, theirs = (self._runner_parts(path, each) for each in (text, donor))
        if "".join(ours).split() == "".join(theirs).split():
            return text
        text += "\n"
        for part in ours:
            text = text.replace(part, "")
        return "\n".join([text, *theirs])

    @cached_property
    def scripts(self) -> set[str]:
        """The paths that the command, its package scripts or its rules run as programs.

        In `python app.py` the program is the code under test, so the name has to fit too.
        """
        paths = [*_AFTER_INTERPRETER.findall(self._reached), *_PROGRAM.findall(self._reached)]
        return {normpath(path) for path in paths if _SCRIPT_NAME.search(path)}

    @cached_property
    def _reached(self) -> str:
        """The command, with the package scripts and the rules about tests that it leads to."""
        lines = [self._command]
        for tree in self._trees:
            scripts = table(tree.document("package.json"), "scripts")
            if re.search(r"\b(npm|pnpm|yarn|bun)\b", self._command):
                lines += [str(scripts[name]) for name in self._called(scripts)]
            if re.search(r"\bmake\b", "\n".join(lines)):
                lines += self._rules(tree.text(*MAKEFILES))
        return "\n".join(lines)

    def _uses(self, tool: str) -> bool:
        return bool(re.search(rf"\b{tool}\b", self._reached))

    def _called(self, scripts: dict[str, Any]) -> list[str]:
        called, lines = [], [self._command, "test"]
        for line in lines:
            for word in re.findall(r"[\w:*.-]+", line):
                globs = (word, f"pre{word}", f"post{word}") if word[0] != "*" else ()
                for name in scripts:
                    if name not in called and any(fnmatchcase(name, glob) for glob in globs):
                        called.append(name)
                        lines.append(str(scripts[name]))
        return called

    def _spliced_package(self, text: str, donor: str) -> str:
        ours, theirs = json.loads(text), json.loads(donor)
        old, new = table(ours, "scripts"), table(theirs, "scripts")
        called = {*self._called(old), *self._called(new)}
        scripts = {name: line for name, line in old.items() if name not in called}
        scripts |= {name: line for name, line in new.items() if name in called}
        if scripts == old and all(ours.get(key) == theirs.get(key) for key in _PACKAGE_KEYS):
            return text
        kept = {key: value for key, value in ours.items() if key not in _PACKAGE_KEYS}
        taken = {key: value for key, value in theirs.items() if key in _PACKAGE_KEYS}
        return json.dumps({**kept, **taken, "scripts": scripts}, indent=2)

    def _runner_parts(self, path: str, text: str) -> list[str]:
        is_makefile = basename(path) in MAKEFILES
        return self._rules(text) if is_makefile else _PYTEST_SECTION.findall(f"{text}\n")

    def _rules(self, makefile: str) -> list[str]:
        """The rules about tests, those that they lead to, and their variables, but for builds."""
        text = f"{makefile}\n"
        rules = {rule[0]: rule[1].split() for rule in _RULE.finditer(text) if rule[1][0] != "."}
        found = [r for r, targets in rules.items() if _ABOUT_TESTS.search(" ".join(targets))]
        found += [r for r in rules if r not in found and set(self._command.split()) & {*rules[r]}]
        variables = {setting[0]: setting[1] for setting in _VARIABLE.finditer(text)}
        for part in found:
            said = "\n".join(line for line in part.split("\n") if not _BUILDS.search(line))
            words = set(re.findall(r"[\w.-]+", said))
            found += [
                rule
                for rule, targets in rules.items()
                if rule not in found and words & {*targets} and not _BUILDS.search(rule)
            ]
            recipe = said.partition("\n")[2] if part in rules else said
            used = set(re.findall(r"\$[({](\w+)", recipe))
            found += [
                line for line, name in variables.items() if name in used and line not in found
            ]
        return sorted(found, key=text.index)
