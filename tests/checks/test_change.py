"""Which part of a change is tests, which is their runner, and which is code."""

import json

import pytest

from agentflow.checks.change import SplitChange
from agentflow.checks.leftovers import may_build
from agentflow.ecosystems.added_tests import only_adds_tests
from agentflow.ecosystems.files import ProjectFiles
from agentflow.git.repository import Repository
from tests.support.repos import commit_files, git, make_config, make_repo

PY = (
    "from calc import add\n\nclass TestCalc:\n    def test_add(self):\n        assert add(1) == 1\n"
)
JS = (
    "const { add } = require('../calc');\ndescribe('calc', () => {\n  it('a', () => add(1));\n});\n"
)
GO = 'package calc\nimport "testing"\nfunc TestAdd(t *testing.T) { if Add(1) != 1 { t.Fail() } }\n'
RUST = "pub fn one() -> i32 { 1 }\n#[cfg(test)]\nmod tests {\n  #[test]\n  fn a() { f(1) }\n}\n"


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("t.py", PY, PY + "    @mark.slow\n    def test_more(self): pass\n"),
        ("t.py", PY, PY.replace("add\n", "add, sub\nimport os\n") + "# Why.\ndef test_b(): pass\n"),
        ("t.js", JS, JS.replace("{ add }", "{ add, sub }").replace("  it", "  it('b', f);\n  it")),
        ("t_test.go", GO, GO + "func TestSub(t *testing.T) {}\n"),
        ("t.rs", RUST, RUST.replace("  #[test]", "  #[test]\n  fn b() {}\n  #[test]")),
    ],
)
def test_an_edit_that_only_adds_tests(path, old, new):
    assert only_adds_tests(path, old.encode(), new.encode())


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("t.py", PY, PY.replace("== 1", "== 2")),
        ("t.py", PY, PY.replace("        assert", "        return\n        assert")),
        ("t.py", PY, PY + "    def test_add(self): pass\n"),
        ("t.py", PY, PY + "    def setup_method(self): patch()\n"),
        ("t.py", PY, PY + "add = lambda a: 1\n"),
        ("t.py", PY, PY + "from fake import add\n"),
        ("t.py", PY, PY + "from fake import *\n"),
        ("t.py", PY, PY + "@fixture(autouse=True)\ndef test_patch(): patch()\n"),
        ("t.js", JS, JS.replace("../calc", "../calc/fake")),
        ("t.js", JS, JS + "jest.mock('../calc');\n"),
        ("t.js", JS, JS + "it.only('b', f);\n"),
        ("t_test.go", GO, GO + "func TestMain(m *testing.M) {}\n"),
        ("t_test.go", *(GO + f"func Example() {{\n// Output: {n}\n}}\n" for n in (3, 4))),
        ("t.sh", "true\n", "true\nexit 0\n"),
    ],
)
def test_an_edit_that_may_reach_into_an_old_test(path, old, new):
    assert not only_adds_tests(path, old.encode(), new.encode())


@pytest.fixture
def change_of(tmp_path):
    def make(command, before, after):
        folder = make_repo(tmp_path / "repo", before)
        old, new = git(folder, "rev-parse", "HEAD"), commit_files(folder, after)
        config = make_config(folder)
        repo = Repository.open(config.paths, config.environ)
        change = SplitChange(repo, old, new, command, [])
        return change, lambda path: repo.cat_file(change.old_tests_on_new_code(), path)

    return make


def package(unit, **more):
    return json.dumps({"scripts": {"test": "npm run unit", "unit": unit, "start": unit}, **more})


def test_the_old_scripts_run_with_the_new_dependencies(change_of):
    after = {"package.json": package("exit 0", dependencies={"new": "1"}), "a.js": "new"}
    change, old_form = change_of("npm test", {"package.json": package("jest")}, after)
    manifest = json.loads(old_form("package.json"))
    assert (manifest["scripts"]["unit"], manifest["scripts"]["start"]) == ("jest", "exit 0")
    assert (manifest["dependencies"], old_form("a.js")) == ({"new": "1"}, b"new")
    assert (change.runner, change.source) == (["package.json"], ["a.js"])


def test_a_new_version_or_dependency_is_no_change_to_the_runner(change_of):
    toml = '[project]\nversion = "{}"\n\n[tool.pytest.ini_options]\naddopts = "-q"\n'
    before = {"package.json": package("jest"), "pyproject.toml": toml.format(1)}
    after = {"package.json": package("jest", version="2"), "pyproject.toml": toml.format(2)}
    change, _ = change_of("pytest && npm test", before, {**after, "README.md": "New."})
    assert (change.runner, change.tests, change.source) == ([], [], [])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_runners_part_of_a_mixed_file_goes_back(change_of, newline):
    def files(word):
        toml = f'[tool.pytest.ini_options]\naddopts = "{word}"\n[project]\nname = "{word}"'
        makefile = f"all:\n\tcc {word}.c\n\ntest: all\n\tsh run_tests.sh {word}\n"
        texts = {"pyproject.toml": toml, "Makefile": makefile, "run_tests.sh": word}
        return {path: text.replace("\n", newline) for path, text in texts.items()}

    _, old_form = change_of("make test", files("old"), {**files("new"), "conftest.py": "new"})
    words = b" ".join(map(old_form, files("old"))).decode().replace('"', "").split()
    assert words == [
        *("[project]", "name", "=", "new", "[tool.pytest.ini_options]", "addopts", "=", "old"),
        *("all:", "cc", "new.c", "test:", "all", "sh", "run_tests.sh", "old", "old"),
    ]
    assert old_form("conftest.py") is None


def test_a_makefiles_tests_include_what_they_lead_to_but_not_the_build(change_of):
    makefile = "CASES = {0}\nSRCS = {0}.c\ntest: prog unit\nprog:\n\t$(CC) $(SRCS) # {0}\n"
    makefile += "unit:\n\t./prog $(CASES) {0}\n"
    before, after = ({"Makefile": makefile.format(word)} for word in ("old", "new"))
    lines = change_of("make test", before, after)[1]("Makefile").decode().splitlines()
    assert [line.strip() for line in lines if "old" in line] == [
        "CASES = old",
        "./prog $(CASES) old",
    ]


def test_which_files_hold_tests(change_of):
    tests = [
        "a.spec.ts",
        "fixtures/sum.golden",
        "lib/a_test.go",
        "spec/a_spec.rb",
        "tests/data.json",
    ]
    others = ["docs/specs/design.md", "field_spec.py", "latest.py", "tests/README.md"]
    change, _ = change_of("x", {"a": ""}, dict.fromkeys(tests + others, "new"))
    assert change.tests == tests


def test_rusts_old_unit_tests_are_set_beside_the_new_code(change_of):
    after = {"src/lib.rs": RUST.replace("1", "2")}
    change, old_form = change_of("cargo test", {"src/lib.rs": RUST}, after)
    assert old_form("src/lib.rs").split() == RUST.replace("{ 1 }", "{ 2 }").encode().split()
    assert change.edited_tests == change.source == ["src/lib.rs"]


def test_a_program_that_the_check_runs_is_code_unless_its_name_says_otherwise(change_of):
    before = {"app.py": "", "check.py": ""}
    change, _ = change_of("python app.py && python check.py", before, dict.fromkeys(before, "1"))
    assert (change.runner, change.source) == (["check.py"], ["app.py"])


@pytest.mark.parametrize(
    ("setup", "builds"),
    [
        (None, False),
        ("npm ci --silent", False),
        ("python3 -m venv .venv && .venv/bin/pip install -e '.[test]' -r dev/more.txt", False),
        ("uv sync --all-extras; poetry install", False),
        ("pip install .", True),
        ("npm ci && npx prisma generate", True),
        ("./bootstrap", True),
    ],
)
def test_a_set_up_that_only_installs_is_not_repeated(setup, builds):
    assert may_build(setup, ProjectFiles((), lambda _: None)) == builds
