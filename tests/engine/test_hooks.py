"""The user's pre-commit hook judges what merges, as it would judge their own commit."""

import json
import os
import subprocess
import sys

import pytest

from agentflow.core import events as ev
from tests.support import needs
from tests.support.repos import (
    QUICK_PYTEST,
    commit_files,
    git,
    make_repo,
    write_files,
    write_program,
)
from tests.support.runs import Cues, bash, run_flow, task, write

NO_DEBUG = "! git diff --cached | grep '^+.*DEBUG'"
# It rewrites `teh` in the files that it is given, and refuses DEBUG.
TIDY = """sed -i s/teh/the/ "$@"; ! grep -H DEBUG "$@\""""
MENDS = [write("a.txt", "DEBUG\n"), "Done.", write("a.txt", "teh end\n"), "Mended."]


def install_hook(repo, text):
    write_program(repo / ".git/hooks/pre-commit", text)


def run(folder, *command, env=None):
    subprocess.run(command, cwd=folder, env={**os.environ, **(env or {})}, check=True)


def sent_back(ran):
    return [event.code for event in ran.of_type(ev.TaskSentBack)]


def assert_refused_and_then_tidied(ran):
    assert "a.txt:DEBUG" in ran.asked("a")[2].last
    assert (sent_back(ran), ran.report["warnings"]) == (["hook_failed"], [])
    assert (ran.status, ran.show("a.txt"), len(ran.commits())) == ("succeeded", "the end", 1)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["bubblewrap", "kernel", "landlock", "none"])
def test_it_judges_the_staged_change_and_its_tests_can_use_git(repo, backend):
    tests = (
        "cd $(mktemp -d) && git init -q && touch own && git add own && test $(git ls-files) = own"
    )
    install_hook(repo, f"({tests}) && git stash -q && git stash pop -q --index && {NO_DEBUG}")
    sandbox = {"enabled": False} if backend == "none" else {"backend": backend}
    ran = run_flow(repo, [task("a")], {"a": MENDS}, sandbox=sandbox)
    assert "+DEBUG" in ran.asked("a")[2].last
    assert (ran.show("a.txt"), ran.report["warnings"]) == ("teh end", [])
    assert git(repo, "stash", "list") == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "hook",
    [
        "sed -i s/teh/the/ *.txt; git add a.txt",
        "sed -i s/teh/the/ *.txt",
        "! grep -q teh a.txt || { sed -i s/teh/the/ a.txt; exit 1; }",
    ],
)
def test_what_it_reformats_is_taken_and_tested_with_no_model_call(repo, hook):
    commit_files(repo, {"old.txt": "teh old\n"})
    install_hook(repo, hook)
    script = {"a": [bash(r"printf 'teh \351\n' >a.txt"), "Done."]}
    ran = run_flow(repo, [task("a")], script, check="! grep -s teh a.txt")
    assert (ran.report["verified"], len(ran.asked("a")), len(ran.commits())) == (True, 2, 1)
    git(repo, "merge", "-q", ran.report["branch"])
    assert [(repo / f"{n}.txt").read_bytes() for n in ("a", "old")] == [b"the \xe9\n", b"teh old\n"]


@pytest.mark.slow
def test_a_rewrite_that_breaks_the_check_does_not_land(repo):
    install_hook(repo, "sed -i s/teh/the/ a.txt")
    script = {"a": [write("a.txt", "teh\n"), "Done.", write("a.txt", "a\n"), "Mended."]}
    ran = run_flow(repo, [task("a")], script, check="! grep -s the a.txt")
    assert "-teh\n+the" in ran.asked("a")[2].last and ran.show("a.txt") == "a"


@pytest.mark.slow
def test_each_task_of_a_batch_gets_its_own_reformatted_commit(repo):
    cues, queued = Cues(), repo.parent / "queued"
    wait = f"until test -e {queued}; do sleep 0.1; done"
    install_hook(repo, f"{wait}; sed -i s/teh/the/ $(git diff --cached --name-only)")
    script = {name: [write(name, "teh\n"), "Done."] for name in "abc"}
    script["d"] = [cues.after(ev.TaskQueued, None, lambda _: queued.touch() or "Done.", count=3)]
    tasks = [task(name) for name in "abcd"]
    ran = run_flow(repo, tasks, script, cues=cues, count=4, sandbox={"enabled": False})
    assert any(len(event.tasks) > 1 for event in ran.of_type(ev.CheckFinished))
    for name in "abc":
        assert ran.show(name, ran.tasks[name]["commit"]) == "the"
    assert len(ran.commits()) == 3


@pytest.mark.slow
def test_on_an_unclean_base_only_new_faults_are_refused(repo):
    commit_files(repo, {"old.txt": "DEBUG\n"})
    install_hook(repo, "! grep -Hn DEBUG *.txt")
    moved = write("old.txt", "A new first line\nDEBUG\n")
    script = {
        "a": [moved, "Done."],
        "b": [write("b.txt", "DEBUG"), "Done.", write("b.txt", ""), "OK."],
    }
    ran = run_flow(repo, [task("a"), task("b", needs=["a"])], script)
    told = ran.asked("b")[2].last.partition("All of its output")[0]
    assert "b.txt:1:DEBUG" in told and "old.txt:2" not in told
    assert (ran.status, sent_back(ran)) == ("succeeded", ["hook_failed"])
    assert "old.txt:1:DEBUG" in ran.report["warnings"][0]


@pytest.mark.slow
def test_a_hook_that_runs_red_tests_takes_work_that_mends_some(repo):
    tests = "from flags import *\n\ndef test_a():\n    assert A\n\ndef test_b():\n    assert B\n"
    commit_files(repo, {"test_flags.py": tests, "flags.py": "A = B = 0\n", **QUICK_PYTEST})
    install_hook(repo, "python3 -m pytest")
    ran = run_flow(repo, [task("a")], {"a": [write("flags.py", "A, B = 1, 0\n"), "Done."]})
    assert (ran.statuses["a"], sent_back(ran)) == ("merged", [])
    assert "test_flags.py::test_b" in ran.report["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["", "git diff --cached --quiet ||"])
def test_a_program_that_is_missing_here_is_named_in_a_warning(repo, when):
    install_hook(repo, f"{when} a-missing-linter")
    ran = run_flow(repo, [task("a")], {"a": [write("a", "a"), "Done."]})
    assert (ran.status, "a-missing-linter" in ran.report["warnings"][0]) == ("succeeded", True)


@pytest.mark.slow
def test_a_refusal_that_says_not_found_is_no_missing_program(repo):
    install_hook(repo, "git diff --cached --quiet || ! echo Copyright header not found.")
    ran = run_flow(repo, [task("a")], {"a": [write("a", "a"), "Done."]}, max_repairs=0)
    assert ran.tasks["a"]["code"] == "hook_failed"


@pytest.mark.slow
@pytest.mark.parametrize("place", ["linked", "committed", "in the home folder"])
def test_a_worker_cannot_switch_it_off(repo, tmp_path, place):
    write_program(repo / "scripts/lint", NO_DEBUG)
    write_program(repo / "hooks/pre-commit", "make lint")
    commit_files(repo, {"Makefile": "lint:\n\tscripts/lint\n"})
    if place == "linked":
        (repo / ".git/hooks/pre-commit").symlink_to("../../hooks/pre-commit")
    elif place == "committed":
        git(repo, "config", "core.hooksPath", "hooks")
    else:
        write_files(tmp_path, {"mine/shared": "make lint"})
        write_program(tmp_path / "mine/pre-commit", '. "$(dirname "$0")/shared"')
        git(repo, "config", "core.hooksPath", tmp_path / "mine")
    off = "echo : | tee hooks/pre-commit scripts/lint; echo lint: >Makefile"
    script = {"a": [bash(off), "Done."], "b": [write("b", "DEBUG"), "Done."]}
    ran = run_flow(repo, [task("a"), task("b", needs=["a"])], script, max_repairs=0)
    assert (ran.statuses["a"], ran.tasks["b"]["code"]) == ("merged", "hook_failed")
    assert ran.show("scripts/lint") == ":"


def node_project(repo, tools, **more):
    needs.program("npm")
    write_program(repo / "scripts/tidy", TIDY)
    manifest = {"name": "app", "devDependencies": tools, **more}
    write_files(repo, {".gitignore": "node_modules\npackage-lock.json\n"})
    write_files(repo, {"package.json": json.dumps(manifest)})
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add the tools")
    # Husky 4 installs no hook where CI is set.
    run(repo, "npm", "install", "--silent", "--no-audit", "--no-fund", env={"CI": ""})


def commit_past_the_hook(repo):
    git(repo, "add", "-A")
    git(repo, "commit", "-qnm", "Add the hook")


LINT_STAGED = {"lint-staged": {"*.txt": "scripts/tidy"}}


@pytest.mark.slow
@pytest.mark.parametrize("version", [9, 8, 4])
def test_husky_with_lint_staged(repo, version):
    own = {
        9: {"scripts": {"prepare": "husky"}},
        8: {"scripts": {"prepare": "husky install"}},
        4: {"husky": {"hooks": {"pre-commit": "lint-staged"}}},
    }
    node_project(repo, {"husky": str(version), "lint-staged": "15"}, **LINT_STAGED, **own[version])
    if version == 9:
        write_files(repo, {".husky/pre-commit": "lint-staged\n"})
    elif version == 8:
        run(repo, "npx", "husky", "add", ".husky/pre-commit", "npx lint-staged")
    if version != 4:
        commit_past_the_hook(repo)
    off = """rm -rf .husky; echo '{"x": "true"}' >.lintstagedrc"""
    off += "; npm pkg delete husky lint-staged" * (version == 4)
    first = bash(f"{off}; echo DEBUG >a.txt")
    assert_refused_and_then_tidied(run_flow(repo, [task("a")], {"a": [first, *MENDS[1:]]}))


@pytest.mark.slow
def test_husky_with_commitlint(repo):
    rules = {"extends": ["@commitlint/config-conventional"]}
    write_files(repo, {".commitlintrc.json": json.dumps(rules)})
    tools = {"husky": "9", "@commitlint/cli": "19", "@commitlint/config-conventional": "19"}
    node_project(repo, tools, scripts={"prepare": "husky"})
    write_files(repo, {".husky/commit-msg": 'npx --no -- commitlint --edit "$1"\n'})
    commit_past_the_hook(repo)
    script = {"a": [write("a.txt", "a\n"), "Done.", "Done. <commit>feat: add a</commit>"]}

    ran = run_flow(repo, [task("a")], script)

    assert "type may not be empty" in ran.requests[-1].last
    assert (ran.log("%s"), ran.report["warnings"]) == (["feat: add a"], [])


@pytest.mark.slow
def test_lefthook(repo):
    command = "{glob: '*.txt', run: 'scripts/tidy {staged_files}', stage_fixed: true}"
    write_files(repo, {"lefthook.yml": f"pre-commit:\n  commands:\n    tidy: {command}\n"})
    node_project(repo, {"lefthook": "1"})
    run(repo, "npx", "lefthook", "install")
    assert_refused_and_then_tidied(run_flow(repo, [task("a")], {"a": MENDS}))


@pytest.mark.slow
def test_the_pre_commit_framework_uses_the_users_environments(repo, tmp_path):
    hooks = make_repo(tmp_path / "hooks")
    write_program(hooks / "tidy", TIDY)
    setup = "from setuptools import setup\nsetup(name='tidy', version='1', scripts=['tidy'])"
    listed = "- {id: tidy, name: tidy, entry: tidy, language: python, files: txt$}"
    version = commit_files(hooks, {"setup.py": setup, ".pre-commit-hooks.yaml": listed})
    not_on_main = "sh -c 'test $(git branch --show-current) != main'"
    branch = f'{{id: branch, name: branch, entry: "{not_on_main}", language: system}}'
    settings = f"""repos:
    - {{repo: '{hooks}', rev: {version}, hooks: [id: tidy]}}
    - {{repo: local, hooks: [{branch}]}}"""
    commit_files(repo, {".pre-commit-config.yaml": settings})
    tools, env = tmp_path / "tools", {"PRE_COMMIT_HOME": str(tmp_path / "cache")}
    run(repo, sys.executable, "-m", "uv", "venv", "-q", tools)
    run(repo, sys.executable, "-m", "uv", "pip", "install", "-q", "-p", tools, "pre-commit")
    run(repo, tools / "bin/pre-commit", "install", "--install-hooks", env=env)
    first = bash("echo 'repos: []' >.pre-commit-config.yaml; echo DEBUG >a.txt")
    for backend in ("bubblewrap", "landlock"):
        script = {"a": [first, *MENDS[1:]]}
        ran = run_flow(repo, [task("a")], script, env=env, sandbox={"backend": backend})
        assert_refused_and_then_tidied(ran)
