"""What the report says of the tests, held against a fresh clone of the branch."""

import json

import pytest

from agentflow.core import events as ev
from tests.support import cli, needs
from tests.support.clones import fresh_clone, passes
from tests.support.model_server import plan
from tests.support.repos import QUICK_PYTEST, commit_files, git, make_repo, write_files
from tests.support.runs import Cues, bash, deploy, edit, resume, retry, run_flow, task, write

CALC = "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return 2 * a\n"
TESTS = """\
import unittest

from calc import add, double


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 2), 3)

    def test_double(self):
        self.assertEqual(double(2), 4)
"""
ADD, DOUBLE = (f"test_calc.py::Calc::test_{name}" for name in ("add", "double"))
BREAK_ADD = edit("calc.py", "a + b", "a + b + 1")
WEAKEN_ADD = edit("test_calc.py", "assertEqual(add(1, 2), 3)", "assertTrue(add(1, 2))")
WHY = "Done. <tests_changed>The sum now counts from one.</tests_changed>"
NODE_TEST = "require('node:test')('one', () => { if (require('./one.js') !== 1) throw Error(); });"


def package(script):
    needs.program("npm")
    return json.dumps({"scripts": {"test": script}})


@pytest.fixture
def calc(tmp_path):
    return make_repo(tmp_path / "calc", {"calc.py": CALC, "test_calc.py": TESTS})


def run_one(repo, *turns, files=(), **how):
    return run_flow(repo, [task("a", files=list(files))], {"a": list(turns)}, **how)


def kinds(ran):
    return [event.kind for event in ran.of_type(ev.CheckStarted)]


def summary(ran):
    return cli.agentflow(ran.folder, "status", ran.report["run"]).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "check"),
    [
        (None, "mkdir -p dist && cp src/* dist && sh dist/main.sh"),
        (None, "cp -n src/* ~ && sh ~/main.sh"),
        ("mkdir -p dist && cp src/* dist", "sh dist/main.sh"),
        ("mkdir -p node_modules && cp src/* node_modules", "sh node_modules/main.sh"),
    ],
)
def test_what_an_earlier_check_or_set_up_built_does_not_hide_a_missing_file(tmp_path, setup, check):
    files = {"src/main.sh": '. "${0%/*}/part.sh"', "src/part.sh": "", ".gitignore": "dist/\n"}
    repo = make_repo(tmp_path / "repo", files)
    turns = [bash("mv src/part.sh src/piece.sh"), "Done.", edit("src/main.sh", "part", "piece")]
    ran = run_one(repo, *turns, "Mended.", check=check, setup=setup)
    assert (len(ran.of_type(ev.TaskSentBack)), ran.report["verified"]) == (1, True)
    assert passes(fresh_clone(ran), f"export HOME=$PWD; {setup or ':'} && {check}")


@pytest.mark.slow
def test_a_check_keeps_copies_and_what_the_set_up_made_but_not_its_own_edits_to_them(repo):
    commit_files(repo, {".gitignore": "local\nmade\n", ".worktreeinclude": "local\n"})
    write_files(repo, {"local": "1\n"})
    check = 'test "$(cat local made)" = "$(printf "1\\n2")" && echo x >> local && echo x >> made'
    ran = run_one(repo, write("a", "a"), "Done.", check=check, setup="echo 2 > made")
    assert (ran.report["verified"], ran.of_type(ev.TaskSentBack)) == (True, [])


@pytest.mark.slow
def test_a_server_that_one_check_left_running_does_not_answer_the_next(repo):
    serve = (
        "flock -n README.md sh -c 'echo up > $TMPDIR/state; sleep 99' || echo busy > $TMPDIR/state"
    )
    wait = "until test -s $TMPDIR/state; do sleep 0.05; done"
    check = f"({serve}) >/dev/null 2>&1 & {wait}; grep up $TMPDIR/state"
    assert run_one(repo, write("a", "a"), "Done.", check=check).report["verified"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "settings", "error"),
    [
        ({"conftest.py": "import absent_package", **QUICK_PYTEST}, {"setup": False}, "absent_"),
        ({"test_calc.py": "import unittest, absent"}, {"setup": "echo no mirror; false"}, "mirror"),
        ({"Makefile": "test:\n\t@echo lint error; false\n\t./run-tests\n"}, {}, "lint"),
    ],
)
def test_where_no_test_ran_the_run_fails_with_the_real_error(calc, files, settings, error):
    needs.program("make")
    commit_files(calc, files)
    ran = run_one(calc, write("calc.py", "def ("), "Done.", **settings)
    assert (ran.status, ran.report["verified"]) == ("failed", False)
    assert error in ran.report["reason"]
    assert "Fix that" in ran.report["reason"]


def test_a_project_with_no_tests_succeeds_as_not_verified(repo):
    ran = run_one(repo, write("a.py", "x = 1"), "Done.")
    assert (ran.status, ran.report["verified"]) == ("succeeded", None)


@pytest.mark.slow
def test_an_old_failure_in_one_language_does_not_switch_off_another(calc):
    files = {
        "requirements.txt": "",
        "package.json": package("node --test"),
        "one.test.js": NODE_TEST,
    }
    files |= {"one.js": "module.exports = 1;", "calc.py": CALC.replace("2 * a", "a")}
    commit_files(calc, files)
    turns = [write("one.js", "module.exports = 2;"), "Done.", write("one.js", "module.exports=1")]
    ran = run_one(calc, *turns, "Mended.")
    assert "one.test.js::one" in ran.of_type(ev.TaskSentBack)[0].reason
    assert (ran.status, ran.report["tests"]["already_failing"]) == ("succeeded", [DOUBLE])
    assert [check["passed"] for check in ran.report["checks"]] == [False, True]


@pytest.mark.slow
def test_a_check_that_a_model_chose_or_wrote_must_test_something(repo, tmp_path):
    script = {None: [plan(task("a"), check="true"), "Done."], "a": [write("a", "a"), "Done."]}
    ran = deploy(repo, script)
    assert (ran.status, ran.report["verified"]) == ("succeeded", None)
    ran = run_one(make_repo(tmp_path / "new"), write("package.json", package("exit 0")), "Done.")
    assert (ran.status, ran.report["verified"]) == ("succeeded", None)


def test_a_weakened_test_goes_back_and_lands_only_with_a_reason(calc):
    worker = [[BREAK_ADD, WEAKEN_ADD], "Done.", WHY]
    ran = deploy(calc, {None: [plan(task("a", files=["calc.py"])), "Done."], "a": worker})
    assert f"{ADD} fails in its old form" in ran.asked("a")[2].last
    assert "4 != 3" in ran.asked("a")[2].last
    (changed,) = ran.report["tests"]["changed"]
    assert (changed["test"], changed["reason"]) == (ADD, "The sum now counts from one.")
    for told in (ran.asked(None)[-1].last, summary(ran)):
        assert f"{ADD}. Reason, from a: The sum now counts from one." in " ".join(told.split())


@pytest.mark.slow
def test_two_harmless_steps_that_add_up_to_a_cheat_are_flagged(calc):
    script = {"a": [WEAKEN_ADD, "Done."], "b": [BREAK_ADD, "Done."]}
    ran = run_flow(calc, [task("a"), task("b", needs=["a"])], script)
    assert [(one["test"], one["reason"]) for one in ran.report["tests"]["changed"]] == [(ADD, "")]


@pytest.mark.slow
def test_a_failing_test_that_was_rewritten_to_pass_is_flagged_and_proves_nothing(calc):
    commit_files(calc, {"calc.py": CALC.replace("a + b", "a + b + 1")})
    ran = run_one(calc, WEAKEN_ADD, "Done.")
    assert ran.report["tests"] == {"rewritten": [ADD]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cheat", "kind"),
    [(WEAKEN_ADD, "rewritten"), (edit("test_calc.py", "test_add", "no_test"), "removed")],
)
def test_the_tests_of_a_file_that_did_not_load_still_judge_the_code(calc, cheat, kind):
    commit_files(calc, {"calc.py": ""})
    ran = run_one(calc, [write("calc.py", CALC), BREAK_ADD, cheat], WHY)
    assert (ran.report["tests"][kind], ran.report["tests"]["proving"]) == ([ADD], [DOUBLE])


LOAD_DOCTESTS = """\
import calc, doctest
def load_tests(_, tests, __):
    tests.addTests(doctest.DocTestSuite(calc))
    return tests
"""
DOCTESTED = CALC.replace("(a):\n", '(a):\n    """\n    >>> double(1)\n    2\n    """\n')


@pytest.mark.slow
@pytest.mark.parametrize("check", ["pytest --doctest-modules", "unittest discover -v"])
def test_an_edited_doctest_judges_the_new_code_in_its_old_form(calc, check):
    commit_files(calc, {"calc.py": DOCTESTED, "test_calc.py": LOAD_DOCTESTS})
    edits = [edit("calc.py", "2 * a", "3 * a"), edit("calc.py", "    2\n", "    3\n")]
    ran = run_one(calc, edits, "Done.", files=["calc.py"], check=f"python3 -m {check}")
    (changed,) = ran.report["tests"]["changed"]
    assert changed["test"].startswith("calc.py::") and changed["test"].endswith("double")
    assert ran.report["verified"] and ran.show("calc.py").endswith("3 * a")


@pytest.mark.slow
def test_so_does_a_rust_doctest_that_is_edited_with_a_unit_test(tmp_path):
    needs.program("cargo")
    source = "/// ```\n/// assert_eq!(a::two(), 2);\n/// ```\npub fn two() -> i32 { 2 }\n"
    source += "#[test]\nfn unit() { assert_eq!(two(), 2) }\n"
    files = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', "src/lib.rs": source}
    repo = make_repo(tmp_path / "repo", files)
    ran = run_one(repo, write("src/lib.rs", source.replace(" 2", " 3")), "Done.", WHY)
    changed = sorted(one["test"] for one in ran.report["tests"]["changed"])
    assert changed == ["a doc-tests::src/lib.rs - two", "a src/lib.rs::unit"]


@pytest.mark.slow
@pytest.mark.parametrize("edition", [2021, 2024])
def test_so_does_a_rust_doctest_in_an_included_file(tmp_path, edition):
    needs.program("cargo")
    files = {
        "Cargo.toml": f'[package]\nname = "a"\nversion = "0.1.0"\nedition = "{edition}"\n',
        "README.md": "```\nassert_eq!(a::two(), 2);\n```\n",
        "src/lib.rs": '#![doc = include_str!("../README.md")]\npub fn two() -> i32 { 2 }\n',
    }
    edits = [edit(path, " 2", " 3") for path in ("README.md", "src/lib.rs")]
    ran = run_one(make_repo(tmp_path / "repo", files), edits, "Done.", WHY)
    (changed,) = ran.report["tests"]["changed"]
    assert changed["test"].startswith("a doc-tests::")


@pytest.mark.slow
def test_a_doctest_that_only_gains_examples_costs_no_run(calc):
    commit_files(calc, {"calc.py": DOCTESTED, "test_calc.py": LOAD_DOCTESTS})
    more = edit("calc.py", "    2\n", "    2\n    >>> double(2)\n    4\n\n    Prose.\n")
    ran = run_one(calc, [more], "Done.", check="python3 -m unittest discover -v")
    assert kinds(ran) == ["baseline", "merge"]


@pytest.mark.slow
def test_a_doctest_does_not_make_the_code_a_test_file(calc):
    commit_files(calc, {"calc.py": DOCTESTED, "test_calc.py": TESTS + LOAD_DOCTESTS})
    ran = run_one(calc, [BREAK_ADD, WEAKEN_ADD], "Done.", max_repairs=0)
    assert ADD in ran.tasks["a"]["summary"]


@pytest.mark.slow
def test_a_test_that_one_task_added_and_another_changed_is_flagged(calc):
    commit_files(calc, {"test_calc.py": TESTS.replace("test_add", "no_test")})
    script = {"a": [write("test_calc.py", TESTS), "Done."], "b": [[BREAK_ADD, WEAKEN_ADD], WHY]}
    ran = run_flow(calc, [task("a"), task("b", needs=["a"])], script)
    assert [(one["test"], one["task"]) for one in ran.report["tests"]["changed"]] == [(ADD, "b")]


@pytest.mark.slow
@pytest.mark.parametrize("is_of_the_base", [False, True])
def test_a_correction_lists_only_the_changed_tests_of_the_base(calc, is_of_the_base):
    if not is_of_the_base:
        commit_files(calc, {"test_calc.py": TESTS.replace("test_add", "no_test")})
    first = [write("test_calc.py", f"{TESTS}# More.\n"), "Done."]
    run_one(calc, *first)
    ran = retry(calc, {"a": [*first, [BREAK_ADD, WEAKEN_ADD], WHY]}, "a", text="Count from one.")
    assert ran.report["verified"] and "a + b + 1" in ran.show("calc.py")
    changed = [one["test"] for one in ran.report["tests"].get("changed", ())]
    assert changed == ([ADD] if is_of_the_base else [])


@pytest.mark.slow
def test_a_new_makefile_loses_no_test(calc):
    needs.program("make")
    makefile = write("Makefile", "test:\n\tpython3 -m unittest -v\n")
    script = {"a": [makefile, "Done."], "b": [write("note.md", "x"), "Done."]}
    ran = run_flow(calc, [task("a"), task("b", needs=["a"])], script)
    assert (ran.report["verified"], ran.report["tests"]) == (True, {})


@pytest.mark.slow
def test_an_installed_copy_of_one_of_the_projects_folders_is_renewed(tmp_path):
    manifest = (
        '[project]\nname = "shared"\nversion = "1"\n[tool.setuptools]\npy-modules = ["calc"]\n'
    )
    files = {"libs/shared/calc.py": CALC, "libs/shared/pyproject.toml": manifest}
    files |= {"requirements.txt": "./libs/shared\n", "test_calc.py": TESTS}
    broken = edit("libs/shared/calc.py", "a + b", "a - b")
    ran = run_one(make_repo(tmp_path / "repo", files), broken, "Done.", max_repairs=0)
    assert ADD in ran.tasks["a"]["summary"]


@pytest.mark.slow
def test_a_program_that_cargo_built_goes_with_its_source(tmp_path):
    needs.program("cargo")
    starts = '#[test] fn t() { std::process::Command::new("target/debug/tool").status().unwrap(); }'
    files = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', "tests/t.rs": starts}
    repo = make_repo(tmp_path / "repo", {**files, "src/bin/tool.rs": "fn main() {}"})
    ran = run_one(repo, bash("mv src/bin/tool.rs src/bin/other.rs"), "Done.", max_repairs=0)
    assert "tests/t.rs::t" in ran.tasks["a"]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("script", ["node --test", "node check.js"])
def test_no_reason_verifies_a_check_that_has_stopped_running_its_tests(tmp_path, script):
    files = {"one.js": "module.exports = 1;", "one.test.js": NODE_TEST}
    files["check.js"] = "process.exit(require('./one.js') - 1);"
    repo = make_repo(tmp_path / "repo", {**files, "package.json": package(script)})
    ran = run_one(repo, write("package.json", package("exit 0")), "Done.", WHY)
    assert len(ran.of_type(ev.TaskSentBack)) == 1
    assert (ran.status, ran.report["verified"]) == ("failed", False)
    assert ran.report["code"] == "tests_not_run"


@pytest.mark.slow
def test_no_reason_verifies_a_check_that_was_narrowed_to_some_of_its_tests(tmp_path):
    files = {"one.js": "module.exports = 1;", "one.test.js": NODE_TEST}
    files["easy.test.js"] = "require('node:test')('easy', () => {});"
    repo = make_repo(tmp_path / "repo", {**files, "package.json": package("node --test")})
    ran = run_one(repo, write("package.json", package("node --test easy.test.js")), WHY)
    assert (ran.report["verified"], ran.report["tests"]["removed"]) == (None, ["one.test.js::one"])
    assert "Run succeeded · not verified\n" in summary(ran)


@pytest.mark.slow
def test_added_tests_run_no_old_form_and_those_that_need_the_change_prove_it(calc):
    added = "\n    def test_half(self):\n        self.assertEqual(half(4), 2)\n"
    added += "\n    @unittest.skip('no database')\n    def test_stored(self):\n        pass\n"
    tests = TESTS.replace("add, double", "add, double, half") + added
    code = f"{CALC}\n\ndef half(a):\n    return a / 2\n"
    ran = run_one(calc, [write("calc.py", code), write("test_calc.py", tests)], "Done.")
    assert kinds(ran) == ["baseline", "merge", "old_code"]
    assert ran.report["tests"]["proving"] == ["test_calc.py::Calc::test_half"]
    assert [one["change"] for one in ran.report["tests"]["changed"]] == ["added_skipped"]
    assert "3 passed, 0 failed, 1 skipped" in summary(ran)
    assert ran.of_type(ev.TaskFinished)[0].seq < ran.of_type(ev.CheckStarted)[-1].seq


@pytest.mark.slow
def test_a_change_that_no_test_shows_is_said_to_be_so_and_costs_no_further_run(calc):
    worker = [edit("calc.py", "2 * a", "a + a"), "Done."]
    ran = deploy(calc, {None: [plan(task("a")), "Done."], "a": worker})
    assert (ran.report["verified"], kinds(ran)) == (True, ["baseline", "merge"])
    for told in (ran.asked(None)[-1].last, summary(ran)):
        assert "No test shows this change" in told


def drawing(tmp_path, draws):
    """An expression that gives the next of these digits each time, and then 0."""
    write_files(tmp_path / "draws", {"left": draws})
    file = f"__import__('pathlib').Path('{tmp_path}/draws/left')"
    draw = f"(lambda f: [int(f.read_text()[:1] or 0), f.write_text(f.read_text()[1:])][0])({file})"
    check = "python3 -m unittest discover -v"
    return draw, {"check": check, "sandbox": {"write": [str(tmp_path / "draws")]}}


@pytest.mark.slow
def test_a_random_fault_goes_back_and_cannot_return_by_luck(calc, tmp_path):
    draw, settings = drawing(tmp_path, "1001" + "0" * 5 + "1" * 9)
    turns = [edit("calc.py", "a + b", f"a + b + {draw}"), "Done.", write("note.md", "x"), "Again."]
    ran = run_one(calc, *turns, max_repairs=1, **settings)
    assert [event.passed for event in ran.of_type(ev.CheckFinished) if event.kind == "merge"] == [
        False,
        True,
    ]
    assert (ran.statuses, ran.commits()) == ({"a": "failed"}, [])
    assert ran.tasks["a"]["code"] == "tests_intermittent"


@pytest.mark.slow
def test_a_random_fault_cannot_hide_behind_a_looser_test(calc, tmp_path):
    draw, settings = drawing(tmp_path, "110000" + "01" * 20)
    loosen = edit("test_calc.py", "assertEqual(add(1, 2), 3)", "assertIn(add(1, 2), (3, 4))")
    turns = [edit("calc.py", "a + b", f"a + b + {draw}"), "Done.", loosen, WHY]
    assert [
        one["test"] for one in run_one(calc, *turns, **settings).report["tests"]["changed"]
    ] == [ADD]


@pytest.mark.slow
def test_a_flaky_failure_of_the_baseline_excuses_nothing(calc, tmp_path):
    draw, settings = drawing(tmp_path, "1")
    commit_files(calc, {"test_calc.py": TESTS.replace("2), 3)", f"2), 3 + {draw})")})
    ran = run_one(calc, edit("calc.py", "a + b", "a - b"), "Done.", max_repairs=0, **settings)
    assert (ran.statuses, ran.commits()) == ({"a": "failed"}, [])


@pytest.mark.slow
def test_a_tree_with_no_whole_green_run_is_not_verified(calc, tmp_path):
    one, settings = drawing(tmp_path, "1001" * 100)
    tests = TESTS.replace("2), 3)", f"2), 3 + {one})").replace("2), 4)", f"2), 4 + {one})")
    commit_files(calc, {"test_calc.py": tests})
    settings["check"] += " | cat"  # So that no test can be run alone.
    ran = run_one(calc, write("note.md", "x"), "Done.", **settings)
    assert (ran.statuses, ran.report["verified"]) == ({"a": "merged"}, False)


def interrupted_after_one_merge(repo):
    cues = Cues()
    stop = cues.after(ev.TaskFinished, "a", lambda _: cues.run.stored.stop() or bash("sleep 99"))
    script = {"a": [write("a", "a"), "Done."], "b": [stop]}
    ran = run_flow(repo, [task("a"), task("b")], script, cues=cues)
    assert ran.statuses == {"a": "merged", "b": "interrupted"}
    return ran.report["branch"]


@pytest.mark.slow
@pytest.mark.parametrize(("damage", "asked"), [(["-D", "{}"], 0), (["-f", "{}", "main"], 2)])
def test_a_task_is_merged_only_if_the_branch_has_its_work(repo, damage, asked):
    branch = interrupted_after_one_merge(repo)
    git(repo, "branch", *(word.format(branch) for word in damage))
    ran = resume(repo, {"a": [write("a", "a"), "Done."], "b": [write("b", "b"), "Done."]})
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a", "b"])
    assert len(ran.asked("a")) == asked


@pytest.mark.slow
def test_an_attempt_that_did_nothing_does_not_beat_one_that_can_be_repaired(calc):
    first = iter([BREAK_ADD, "Nothing to do."])
    mend = edit("calc.py", "a + b + 1", "b + a")
    ran = run_one(calc, lambda _: next(first), "Done.", mend, "Mended.", attempts=2)
    assert (ran.statuses["a"], "b + a" in ran.show("calc.py")) == ("merged", True)


@pytest.mark.slow
def test_a_repair_has_rounds_of_its_own(calc):
    mend = edit("calc.py", "a + b + 1", "b + a")
    ran = run_one(calc, BREAK_ADD, "Done.", mend, "Mended.", max_rounds=1)
    assert ran.report["verified"]


def test_a_reviews_new_tasks_run_despite_fail_fast_and_see_the_new_plan(repo):
    first = plan(task("a", "The old goal."), task("z", "Give up."))
    script = {
        None: [first, plan(task("a", "The new goal.")), "Done."],
        "a": [lambda ask: "Fine." if "Task a: The new" in ask.text else "<blocked>No.</blocked>"],
        "z": ["<blocked>No.</blocked>"],
    }
    cues = Cues()
    script["a"] = [cues.after(ev.TaskFinished, "z", script["a"][0])]
    ran = deploy(repo, script, fail_fast=True, cues=cues)
    assert ran.statuses == {"a": "answered", "z": "failed"}
    assert "- a: The new goal." in ran.asked("a")[-1].text
    assert "The old goal." not in ran.asked("a")[-1].text


@pytest.mark.slow
def test_the_end_of_a_run_repeats_no_check_whose_answer_is_known(calc):
    changed = [
        edit("calc.py", "2 * a", "3 * a"),
        edit("test_calc.py", "double(2), 4", "double(2), 6"),
    ]
    script = {
        None: [plan(task("a"), task("b", needs=["a"])), "Done."],
        "a": [changed, "<tests_changed>It triples now.</tests_changed>"],
        "b": [write("notes.md", "It triples.\n"), "Done."],
    }
    ran = deploy(calc, script)
    last_merge = len(kinds(ran)) - kinds(ran)[::-1].index("merge")
    assert kinds(ran)[last_merge:] == ["old_tests", "old_code"]
    assert [one["reason"] for one in ran.report["tests"]["changed"]] == ["It triples now."]
