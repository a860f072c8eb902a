"""Repositories whose projects lie in subfolders."""

import json

import pytest

from agentflow.checks.detect import detect_checks
from agentflow.checks.folders import by_folder, folder_of, in_folder
from agentflow.core import events as ev
from agentflow.ecosystems.files import ProjectFiles
from tests.support import needs
from tests.support.model_server import plan
from tests.support.repos import make_repo
from tests.support.runs import bash, deploy, edit, run_flow, task, write

PYTEST = "python3 -m pytest"
PYTHON = {
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--disable-plugin-autoload'\n",
    "api.py": "ANSWER = 1\n",
    "tests/test_api.py": "from api import ANSWER\n\n\ndef test_answer():\n    assert ANSWER == 1\n",
}
NODE = {
    "package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "page.js": "exports.answer = 1;\n",
    "page.test.js": (
        'require("node:test")("answer", () => '
        'require("node:assert").equal(require("./page").answer, 1));\n'
    ),
}


def at(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def commands(files, start=""):
    checks = detect_checks(ProjectFiles(files, lambda p: files.get(p, "").encode()), start=start)
    return [check.command for check in checks if not check.only_if_changed]


BOTH = at("backend", PYTHON) | at("frontend", NODE)
CHECKS = [f"(cd backend && {PYTEST})", "(cd frontend && npm test)"]


@pytest.mark.parametrize(
    "folder",
    [
        "examples/a",
        "tests/fixtures/a",
        "vendor/a",
        "third_party/a",
        "docs",
        "a/b/c/d",
        "my_examples",
    ],
)
def test_examples_fixtures_and_vendored_code_are_not_checked(folder):
    assert commands(BOTH | at(folder, NODE)) == CHECKS


def test_tests_of_examples_do_not_make_the_top_a_project():
    assert commands(BOTH | at("examples/a", PYTHON)) == CHECKS


def test_a_submodule_is_not_checked():
    modules = {".gitmodules": '[submodule "kit"]\r\n\tpath = kit\r\n'}
    assert commands(BOTH | at("kit", NODE) | modules) == CHECKS


def test_a_project_that_the_top_tests_is_not_checked_twice():
    files = BOTH | {"Makefile": "test:\n\tcd frontend && npm test\n"}
    assert commands(files) == ["make test", CHECKS[0]]


def test_a_folder_of_tests_does_not_hide_a_project_of_its_name():
    top = {"package.json": '{"scripts": {"test": "node --test test/api/"}}'}
    assert commands(top | at("api", PYTHON)) == ["npm test", f"(cd api && {PYTEST})"]


def test_a_website_with_tests_is_a_project():
    assert commands(at("website", NODE)) == ["(cd website && npm test)"]


def test_members_are_checked_with_the_workspaces_manager_unless_its_top_has_a_check():
    files = at("apps/a", NODE) | {"package.json": '{"workspaces": ["apps/*"]}', "yarn.lock": ""}
    assert commands(files) == ["(cd apps/a && yarn test)"]
    files["package.json"] = '{"workspaces": ["apps/*"], "scripts": {"test": "jest"}}'
    assert commands(files) == ["yarn test"]


def test_a_cargo_workspace_is_one_project():
    manifest = '[workspace]\nmembers = ["crates/*"]\nexclude = ["tool"]\n'
    files = {"Cargo.toml": manifest, "crates/a/Cargo.toml": "", "tool/Cargo.toml": ""}
    assert commands(files) == [
        "cargo test --workspace --no-fail-fast",
        "(cd tool && cargo test --no-fail-fast)",
    ]


def test_an_example_is_checked_when_the_run_starts_in_it():
    files = at("examples/a", NODE) | at("examples/b", NODE)
    assert commands(files, "examples/a/src") == ["(cd examples/a && npm test)"]


@pytest.mark.parametrize("folder", ["a b", "it's", "$(touch x)", "-p", "a) && (cd b", "ü/v"])
def test_a_folders_name_stays_text(folder):
    command = in_folder(folder, "(x || y) && z ')'")
    assert folder_of(command) == (folder, "(x || y) && z ')'")
    assert [name for name, _ in by_folder(f"w && {command} && {command}")] == ["", folder, folder]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "test"),
    [
        ("backend/api.py", "backend/tests/test_api.py::test_answer"),
        ("frontend/page.js", "frontend/page.test.js::answer"),
    ],
)
def test_a_break_in_either_project_is_refused(tmp_path, path, test):
    needs.program("npm")
    worker = [edit(path, "1", "2"), "Done.", edit(path, "2", "2 - 1"), "Mended."]
    ran = deploy(
        make_repo(tmp_path / "repo", BOTH), {None: [plan(task("a")), "Done."], "a": worker}
    )
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert test in sent_back.reason
    assert ran.report["verified"] is True
    assert [(one["command"], one["tests"]["passed"]) for one in ran.report["checks"]] == [
        (command, 1) for command in CHECKS
    ]


@pytest.mark.slow
def test_a_test_script_in_a_subfolder_cannot_be_switched_off(tmp_path):
    needs.program("npm")
    worker = [edit("frontend/package.json", "node --test", "true"), "Done."]
    script = {None: [plan(task("a")), "Done."], "a": worker}
    ran = deploy(make_repo(tmp_path / "repo", BOTH), script, max_repairs=0)
    assert (ran.tasks["a"]["code"], ran.commits()) == ("tests_changed", [])


@pytest.mark.slow
def test_a_run_that_starts_in_a_project_means_that_one(tmp_path):
    repo = make_repo(tmp_path / "repo", at("apps/web", PYTHON) | at("apps/api", PYTHON))
    script = {None: [plan(task("a")), "Done."], "a": [write("apps/web/a.txt", "a"), "Done."]}
    ran = deploy(repo / "apps/web", script)
    assert [one["command"] for one in ran.report["checks"]] == [f"(cd apps/web && {PYTEST})"]
    assert all("made the request in `apps/web`" in ran.asked(who)[0].text for who in (None, "a"))

    script["a"] = [edit("apps/api/api.py", "1", "2"), "Done."]
    strayed = deploy(repo / "apps/web", script, max_repairs=0)
    assert strayed.tasks["a"]["code"] == "tests_broken"

    script["a"] = [write("shared/limits.py", ""), "Done."]
    assert len(deploy(repo / "apps/web", script).report["checks"]) == 2


@pytest.mark.slow
def test_a_relative_path_may_begin_at_any_folder_above_the_project(tmp_path):
    test = 'import sys\nsys.path.append("../../ui/web")\nimport page\ndef test_a(): assert page.N\n'
    files = at("apps/ui/web", PYTHON | {"page.py": "N = 1\n"})
    repo = make_repo(tmp_path / "repo", files | at("apps/server/api", PYTHON | {"test_n.py": test}))
    script = {None: [plan(task("a")), "Done."], "a": [edit("apps/ui/web/page.py", "1", "0"), "OK"]}
    assert deploy(repo / "apps/ui/web", script, max_repairs=0).tasks["a"]["code"] == "tests_broken"


@pytest.mark.slow
def test_a_project_that_uses_the_changed_one_by_a_relative_path_is_checked(tmp_path):
    test = (
        'import sys\n\nsys.path.append("../web")\nfrom page import SIZE\n\n\n'
        "def test_size():\n    assert SIZE == 1\n"
    )
    files = at("apps/web", PYTHON | {"page.py": "SIZE = 1\n"}) | at("apps/other", PYTHON)
    repo = make_repo(tmp_path / "repo", files | at("apps/api", PYTHON | {"test_page.py": test}))
    worker = [edit("apps/web/page.py", "1", "2"), "Done."]
    worker += [edit("apps/web/page.py", "2", "2 - 1"), "Mended."]
    ran = deploy(repo / "apps/web", {None: [plan(task("a")), "Done."], "a": worker})
    [sent_back] = ran.of_type(ev.TaskSentBack)
    assert "apps/api/test_page.py::test_size" in sent_back.reason
    assert [one["command"] for one in ran.report["checks"]] == [
        f"(cd apps/{name} && {PYTEST})" for name in ("api", "web")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["email-templates", "ab-test", "a/b/c/d"])
def test_the_report_names_a_changed_project_whose_tests_did_not_run(tmp_path, folder):
    needs.program("npm")
    fixture = "backend/tests/fixtures/a"
    files = at("backend", PYTHON) | at(folder, NODE) | at(fixture, NODE) | at("examples/a", NODE)
    repo = make_repo(tmp_path / "repo", files)
    worker = [[edit(f"{folder}/page.js", "1", "2"), write(f"{fixture}/a.txt", "a")], "Done."]
    script = {None: [plan(task("a")), "Done."], "a": worker}
    [caveat] = [one for one in deploy(repo, script).report["caveats"] if "project's tests" in one]
    assert f"`{folder}`" in caveat
    assert deploy(repo / folder, script, max_repairs=0).tasks["a"]["code"] == "tests_broken"


@pytest.mark.slow
def test_each_project_has_its_own_dependencies(tmp_path):
    def pinned(version):
        test = f"import six\n\n\ndef test_six():\n    assert six.__version__ == '{version}'\n"
        return {"requirements.txt": f"six=={version}\n", "setup.cfg": "", "test_six.py": test}

    repo = make_repo(tmp_path / "repo", at("one", pinned("1.16.0")) | at("two", pinned("1.17.0")))
    worker = [bash(f"cd two && {PYTEST}"), write("a.txt", "a"), "Done."]
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": worker})
    assert "1 passed" in ran.asked("a")[1].last
    assert [one["tests"]["passed"] for one in ran.report["checks"]] == [1, 1]


LOCKED = {**NODE, "package-lock.json": "{}\n"}


@pytest.mark.slow
@pytest.mark.parametrize("top", ["", "web/"])
def test_a_set_up_changes_a_lock_file_only_after_its_manifest(tmp_path, top):
    needs.program("npm")
    repo = make_repo(tmp_path / "repo", {top + name: text for name, text in LOCKED.items()})
    setup, lock = f"echo '[]' > {top}package-lock.json", f"{top}package-lock.json"
    script = {None: [plan(task("a")), "Done."], "a": [bash("touch a.txt"), "Done."]}
    assert deploy(repo, script, setup=setup).show(lock) == "{}"

    script["a"] = [edit(f"{top}package.json", '{"scripts', '{"name": "a", "scripts'), *script["a"]]
    assert deploy(repo, script, setup=setup).show(lock) == "[]"


@pytest.mark.slow
def test_a_lock_file_that_only_the_set_up_made_is_not_committed(tmp_path):
    needs.program("npm")
    repo, setup = make_repo(tmp_path / "repo", NODE), "echo '{}' > package-lock.json"
    script = {None: [plan(task("a")), "Done."], "a": [bash("touch a.txt"), "Done."]}
    assert deploy(repo, script, setup=setup).files() == sorted([*NODE, "a.txt"])

    script["a"] = [bash("echo '{\"mine\": 1}' > package-lock.json"), "Done."]
    assert "package-lock.json" in deploy(repo, script, setup=setup).files()


@pytest.mark.slow
def test_a_lock_file_follows_its_manifest_though_the_worker_runs_no_command(tmp_path):
    needs.program("npm")
    worker = [edit("package.json", '{"scripts', '{"name": "renamed", "scripts'), "Done."]
    repo, setup = make_repo(tmp_path / "repo", LOCKED), "cp package.json package-lock.json"
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": worker}, setup=setup)
    assert "renamed" in ran.show("package-lock.json")


@pytest.mark.slow
@pytest.mark.parametrize(("path", "verified"), [("a.txt", True), ("examples/a/page.js", None)])
def test_a_change_to_a_project_that_no_check_covers_is_not_verified(tmp_path, path, verified):
    repo = make_repo(tmp_path / "repo", PYTHON | at("examples/a", NODE))
    ran = run_flow(repo, [task("a")], {"a": [write(path, "broken("), "Done."]})
    assert (ran.status, ran.report["verified"]) == ("succeeded", verified)
    assert ("`examples/a`" in str(ran.report["caveats"])) == (verified is None)
