"""`diff` shows exactly what `apply` would add."""

import shutil
import subprocess

import pytest

from tests.cli.scenarios import python_task, run_flow
from tests.support.cli import agentflow
from tests.support.model_server import plan
from tests.support.repos import commit_files, git, make_repo, write_files
from tests.support.runs import run_scripted, task, write
from tests.support.server import serving

pytestmark = pytest.mark.slow

LINES = "".join(f"{number}\n" for number in range(20))
FIRST = python_task("first", f"open('shared', 'w').write('top\\n' + {LINES!r})")
SECOND = python_task("second", "open('second', 'w').write('2\\n')", needs=["first"])


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"shared": LINES, "mine": "old\n"})


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def changed_files(patch):
    return [line.split(" b/")[1] for line in patch.splitlines() if line.startswith("diff --git")]


def follow_up(repo, *steps):
    script = {None: [plan(task("more")), "Done."], "more": [*steps, "Done."]}
    run_scripted(repo, script, lambda project: project.deploy("More.", follows=""))


def continued(repo, report):
    follow_up(repo, write("third", "3\n"))
    return ["second", "shared", "third"]


def continued_with_a_question(repo, report):
    follow_up(repo)
    return ["second", "shared"]


def continued_after_apply(repo, report):
    agentflow(repo, "apply")
    follow_up(repo, write("third", "3\n"))
    return ["third"]


def renamed(repo, report):
    git(repo, "mv", "shared", "renamed")
    commit_files(repo, {"renamed": LINES + "bottom\n"})
    return ["renamed", "second"]


def picked(repo, report):
    git(repo, "cherry-pick", report["tasks"][0]["commit"])
    return ["second"]


def squashed(repo, report):
    git(repo, "merge", "--squash", report["branch"])
    commit_files(repo, {"mine": "new\n"})
    return []


def uncommitted_kept(repo, report):
    return ["second", "shared"]


def uncommitted_dropped(repo, report):
    git(repo, "checkout", "mine")
    return ["second", "shared"]


@pytest.mark.parametrize(
    "then",
    [
        continued,
        continued_with_a_question,
        continued_after_apply,
        renamed,
        picked,
        squashed,
        uncommitted_kept,
        uncommitted_dropped,
    ],
)
def test_the_patch_and_apply_give_the_same_files(repo, tmp_path, then):
    uncommitted = then.__name__.startswith("uncommitted")
    write_files(repo, {"mine": "unfinished\n"} if uncommitted else {})
    options = ["--include-uncommitted"] * uncommitted
    expected = then(repo, run_flow(repo, FIRST, SECOND, options=options))
    patched = shutil.copytree(repo, tmp_path / "patched")

    shown = agentflow(repo, "diff")
    assert agentflow(repo, "apply").returncode == 0

    assert changed_files(shown.stdout) == expected
    apply = ["git", "apply", "--allow-empty"]
    subprocess.run(apply, cwd=patched, input=shown.stdout, text=True, check=True)
    assert files_of(patched) == files_of(repo)
    assert ("took along: mine" in shown.stderr) == (then is uncommitted_kept)
    assert ("already has" in shown.stderr) == (then is squashed)


def test_a_conflict_is_named_and_the_server_shows_the_same(repo):
    run = run_flow(repo, FIRST, SECOND)["run"]
    commit_files(repo, {"shared": f"head\n{LINES}"})

    shown = agentflow(repo, "diff")
    with serving(repo) as server:
        served = server.get(f"/runs/{run}/diff")

    assert "conflicts with main in: shared" in shown.stderr
    assert (changed_files(shown.stdout), "<<<" in shown.stdout) == (["second", "shared"], False)
    assert changed_files(served["diff"]) == ["second", "shared"] and "+top" in served["diff"]
    assert served["note"] == shown.stderr.strip()
