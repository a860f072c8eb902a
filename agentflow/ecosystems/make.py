"""Make, whose rules may run the tests of any language."""

import re

from agentflow.ecosystems.base import Ecosystem, RunnerSettings, Tests
from agentflow.ecosystems.files import ProjectFiles, replace_parts

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MAKE = re.compile(r"\bmake\b")
_RULE = re.compile(r"^([\w .%/-]+):(?!:?=)(?:.*\\\n)*.*\n(?:\s*^\t(?:.*\\\n)*.*\n)*", re.M)
_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:+?]?=(?:.*\\\n)*.*\n", re.M)
_BUILDS = re.compile(
    r"^(all|build|install)\b|\$[({](CC|CXX|LD|AR)\b"
    r"|(?<![\w.])(g?cc|[gc]\+\+|clang|javac|rustc|tsc) "
)
_ABOUT_TESTS = re.compile(r"test|check|spec")


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    name = next((name for name in _MAKEFILES if name in project.files), "")
    rules = re.findall(r"^([\w .-]+):(?!:?=)", project.text(name), re.M)
    targets = " ".join(rules).split()
    target = next((each for each in ("test", "tests", "check") if each in targets), None)
    return (f"make {target}", name) if target else None


def test_rule(project: ProjectFiles) -> tuple[str, str, str] | None:
    """The command that runs the tests, its Makefile, and the recipes that it leads to."""
    if not (found := _detect(project)):
        return None
    text = project.text(found[1]).replace("\r\n", "\n") + "\n"
    values = {one[1]: one[0].partition("=")[2].strip() for one in _VARIABLE.finditer(text)}
    for _ in range(3):  # A variable may use another, or itself.
        text = re.sub(r"\$[({](\w+)[)}]", lambda use: values.get(use[1], use[0]), text)
    rules, targets, recipes = list(_RULE.finditer(text)), found[0].split()[1:], []
    for target in targets:
        for rule in (one for one in rules if target in one[1].split()):
            head, _, recipe = rule[0].replace("\\\n", " ").partition("\n")
            needed, _, inline = head.partition(":")[2].partition("#")[0].partition(";")
            recipes += [inline, recipe]
            called = re.findall(r"(?i)\bmake\b(.*)", recipe)
            targets += [one for one in " ".join([needed, *called]).split() if one not in targets]
    return *found, "\n".join(recipes)


def _recipes(command: str, project: ProjectFiles) -> list[str]:
    return re.findall(r"^\t.*", project.text(*_MAKEFILES), re.M) if _MAKE.search(command) else []


def _called_lines(command: str, known: str, project: ProjectFiles) -> list[str]:
    return _test_rules(command, project.text(*_MAKEFILES)) if _MAKE.search(known) else []


def _restore(command: str, new: str, old: str) -> str:
    return replace_parts(new, _test_rules(command, new), _test_rules(command, old))


def _test_rules(command: str, makefile: str) -> list[str]:
    """The rules about tests, with the rules and variables that they use, but no build rules."""
    text = f"{makefile}\n"
    rules = {rule[0]: rule[1].split() for rule in _RULE.finditer(text) if rule[1][0] != "."}
    found = [r for r, targets in rules.items() if _ABOUT_TESTS.search(" ".join(targets))]
    found += [r for r in rules if r not in found and set(command.split()) & {*rules[r]}]
    variables = {setting[0]: setting[1] for setting in _VARIABLE.finditer(text)}
    for part in found:
        kept = "\n".join(line for line in part.split("\n") if not _BUILDS.search(line))
        words = set(re.findall(r"[\w.-]+", kept))
        found += [
            rule
            for rule, targets in rules.items()
            if rule not in found and words & {*targets} and not _BUILDS.search(rule)
        ]
        recipe = kept.partition("\n")[2] if part in rules else kept
        used = set(re.findall(r"\$[({](\w+)", recipe))
        found += [line for line, name in variables.items() if name in used and line not in found]
    return sorted(found, key=text.index)


ECOSYSTEM = Ecosystem(
    name="make",
    tests=Tests(detect=_detect),
    runner=RunnerSettings(
        mixed_files=dict.fromkeys(_MAKEFILES, "make"),
        restore=_restore,
        called_lines=_called_lines,
        recipes=_recipes,
    ),
)
