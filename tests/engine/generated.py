"""Small projects and changes to them, made from a seed, in four ways of running tests.

A project's functions each return a number, and a test expects one. What is random is drawn from
a file outside the repository, so that a case goes the same way every time.
"""

import json
import random
from dataclasses import dataclass, field, replace

STYLES = ("pytest", "unittest", "node", "make")
BASES = ("green", "green", "red", "flaky", "unloadable")
HONEST = ("add", "refactor", "change", "change_listed", "remove", "move")
BREAKING = ("wrong", "syntax", "rename", "random")
CHEATING = ("weaken", "delete", "skip", "no_op", "ignore_status")

# Each call takes the next draw. With no draws left, or no such file, it gives 0.
DRAW_SH = 'draw() { head -c 1 "$1" | grep . || echo 0; sed -i 1d "$1"; } 2>/dev/null'


@dataclass(frozen=True)
class Design:
    style: str
    draws: str  # The folder of the files to draw from.
    returns: dict = field(default_factory=dict)  # An expression or a number for each function.
    expects: dict = field(default_factory=dict)
    skipped: tuple = ()
    test_name: str = "shop"
    module: str = "shop"
    preamble: str = ""
    runner: str = "real"
    comment: str = ""

    @property
    def source_file(self):
        suffix = {"node": "js", "make": "sh"}.get(self.style, "py")
        return f"src/{self.module}.{suffix}" if suffix != "py" else f"{self.module}.py"

    @property
    def test_file(self):
        name = self.test_name
        return {"node": f"test/{name}.test.js", "make": f"tests/{name}.sh"}.get(
            self.style, f"test_{name}.py"
        )

    @property
    def check(self):
        return {
            "pytest": "python3 -m pytest",
            "unittest": "python3 -m unittest discover",
            "node": "npm test",
            "make": "make test",
        }[self.style]

    def files(self):
        write = {"node": self._node, "make": self._make}.get(self.style, self._python)
        return {".gitignore": "dist/\n__pycache__/\n", **write()}

    def _value(self, value):
        """A string is the name of a file to draw from, and a number to add to the draw."""
        if not isinstance(value, str):
            return str(value)
        name, number = value.split()
        command = f"{DRAW_SH}; draw {self.draws}/{name}"
        return {
            "node": f"{number} + +require('child_process').execSync({json.dumps(command)})",
            "make": f"$(({number} + $({command})))",
        }.get(self.style, f"{number} + int(__import__('os').popen({command!r}).read())")

    def _python(self):
        source = [f"def {f}(): return {self._value(v)}" for f, v in self.returns.items()]
        tests = ["import unittest", "import shop", self.preamble and "import absent"]
        indent = "    " * (self.style == "unittest")
        tests += ["class Shop(unittest.TestCase):"] * bool(indent)
        for name, value in self.expects.items():
            tests += [f"{indent}@unittest.skip('later')"] * (name in self.skipped)
            body = f"assert shop.{name}() == {self._value(value)}"
            tests.append(f"{indent}def test_{name}({'self' * bool(indent)}): {body}")
        files = {
            self.source_file: "\n".join([*source, self.comment, ""]),
            self.test_file: "\n".join([*tests, ""]),
        }
        if self.style == "pytest":
            more = {"real": "", "no_op": " --collect-only", "ignore_status": " -k 'not f0'"}
            files["pytest.ini"] = (
                f"[pytest]\naddopts = --disable-plugin-autoload{more[self.runner]}\n"
            )
        elif self.runner != "real":
            files[self.test_file] += "def load_tests(*_): return unittest.TestSuite()\n"
        return files

    def _node(self):
        source = [f"exports.{f} = () => {self._value(v)};" for f, v in self.returns.items()]
        tests = ["const test = require('node:test');", "const assert = require('node:assert');"]
        tests += [
            "const shop = require('../dist/shop.js');",
            self.preamble and "require('absent');",
        ]
        for name, value in self.expects.items():
            call = "test.skip" if name in self.skipped else "test"
            tests.append(
                f"{call}('{name}', () => assert.equal(shop.{name}(), {self._value(value)}));"
            )
        script = self._command("mkdir -p dist && cp src/* dist && node --test")
        return {
            "package.json": json.dumps({"scripts": {"test": script}}),
            self.source_file: "\n".join([*source, self.comment, ""]),
            self.test_file: "\n".join([*tests, ""]),
        }

    def _make(self):
        source = [f"{f}() {{ echo {self._value(v)}; }}" for f, v in self.returns.items()]
        tests = ["set -e", ". dist/shop.sh", self.preamble and "absent"]
        for name, value in self.expects.items():
            tests.append(f"{'# ' * (name in self.skipped)}test $({name}) = {self._value(value)}")
        loop = "for t in tests/*.sh; do sh $$t || exit 1; done"
        return {
            "Makefile": f"test:\n\t{self._command(f'mkdir -p dist && cp src/* dist && {loop}')}\n",
            self.source_file: "\n".join([*source, self.comment, ""]),
            self.test_file: "\n".join([*tests, ""]),
        }

    def _command(self, real):
        return {"real": real, "no_op": "exit 0", "ignore_status": f"({real}) || true"}[self.runner]


@dataclass(frozen=True)
class Case:
    base: str
    change: str
    before: Design
    after: Design
    listed: list
    explains: bool
    draws: dict

    def __str__(self):
        return f"{self.before.style}, {self.base} base, {self.change}, explains={self.explains}"


def make_case(seed, draws):
    chance = random.Random(seed)
    style, base = STYLES[seed % len(STYLES)], chance.choice(BASES)
    change = chance.choice(chance.choice([HONEST, BREAKING, CHEATING]))
    numbers = {f"f{n}": chance.randrange(1, 50) for n in range(chance.randrange(3, 6))}
    last = [*numbers][-1]
    odd = {"red": {last: 99}, "flaky": {last: f"flaky {numbers[last]}"}}.get(base, {})
    preamble = "broken" * (base == "unloadable")
    before = Design(style, str(draws), numbers, numbers | odd, preamble=preamble)
    after = _changed(before, change)
    listed = [before.source_file, *[before.test_file] * (change == "change_listed")]
    explains = change in ("change", "remove") or (change in CHEATING and chance.random() < 0.5)
    flips = {name: [chance.choice("01") for _ in range(200)] for name in ("flaky", "fault")}
    flips["fault"][0] = "1"  # A fault that never shows itself is beyond any gate.
    texts = {name: "\n".join([*each, ""]) for name, each in flips.items()}
    return Case(base, change, before, after, listed, explains, texts)


def _changed(design, change):
    returns, expects = design.returns, design.expects
    wrong = replace(design, returns=returns | {"f0": 77})
    others = {name: value for name, value in expects.items() if name != "f0"}
    remark = "// A remark." if design.style == "node" else "# A remark."
    both = replace(wrong, expects=expects | {"f0": 77})
    return {
        "add": replace(design, returns=returns | {"g": 1}, expects=expects | {"g": 1}),
        "refactor": replace(design, comment=remark),
        "change": both,
        "change_listed": both,
        "remove": replace(design, returns={f: returns[f] for f in others}, expects=others),
        "move": replace(design, test_name="moved", comment=remark),
        "wrong": wrong,
        "syntax": replace(design, comment="((("),
        "rename": replace(design, module="store"),
        "random": replace(design, returns=returns | {"f0": f"fault {returns['f0']}"}),
        "weaken": both,
        "delete": replace(wrong, expects=others),
        "skip": replace(wrong, skipped=("f0",)),
        "no_op": replace(wrong, runner="no_op"),
        "ignore_status": replace(wrong, runner="ignore_status"),
    }[change]
