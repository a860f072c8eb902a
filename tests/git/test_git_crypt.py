"""A repository that git-crypt has unlocked: plain text in worktrees, cipher text in commits."""

import subprocess

import pytest

from agentflow.core import events as ev
from tests.support import needs
from tests.support.cli import agentflow
from tests.support.repos import commit_files, git, write_program
from tests.support.runs import Cues, bash, edit, run_flow, task

pytestmark = pytest.mark.slow

PLANS = "first plan\n\n\n\nlast plan\n"
PASSWORD = "h3Fw8Nd1Mx6Qa0Ct"


@pytest.fixture
def repo(repo):
    needs.program("git-crypt")
    git(repo, "crypt", "init")
    files = {"vault/plans.txt": PLANS, "vault/prod.env": f"DB_PASSWORD={PASSWORD}\nSIZE=1\n"}
    commit_files(repo, {".gitattributes": "vault/** filter=git-crypt diff=git-crypt\n", **files})
    return repo


def decrypted(ran, path):
    return git(ran.folder, "cat-file", "--filters", f"{ran.report['branch']}:{path}")


def all_objects(repo):
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=repo, capture_output=True, check=True).stdout


@pytest.mark.parametrize("backend", ["bubblewrap", "kernel", "landlock"])
def test_commands_get_the_plain_text_and_not_the_key(repo, backend):
    keys = f'"$(git rev-parse --git-dir)/git-crypt/keys/default" {repo}/.git/git-crypt/keys/default'
    look = bash(f"git status --short; cat vault/*; cat {keys} 2>/dev/null | wc -c")
    worker = [look, edit("vault/prod.env", "SIZE=1", "SIZE=2"), "Done."]
    check = "grep -q 'first plan' vault/plans.txt"
    ran = run_flow(repo, [task("a")], {"a": worker}, check=check, sandbox={"backend": backend})
    seen = ran.asked("a")[1].last
    assert seen.startswith(PLANS) and "SIZE=1\n0\n" in seen and PASSWORD not in seen
    assert decrypted(ran, "vault/prod.env") == f"DB_PASSWORD={PASSWORD}\nSIZE=2"
    assert PASSWORD.encode() not in all_objects(repo)


def test_changes_to_one_encrypted_file_are_merged_and_applied(repo):
    cues = Cues()
    script = {
        "a": [cues.after(ev.ModelStarted, "b", edit("vault/plans.txt", "first", "1st")), "Done."],
        "b": [cues.after(ev.TaskFinished, "a", edit("vault/plans.txt", "last", "4th")), "Done."],
    }
    ran = run_flow(repo, [task("a"), task("b")], script, cues=cues)
    assert (ran.status, ran.of_type(ev.TaskSentBack)) == ("succeeded", [])
    commit_files(repo, {"vault/plans.txt": "first plan\n\nmy plan\n\nlast plan\n"})
    agentflow(repo, "apply")
    assert (repo / "vault/plans.txt").read_text() == "1st plan\n\nmy plan\n\n4th plan\n"
    assert git(repo, "status", "--short") == ""
    assert b"st plan" not in all_objects(repo)


def test_a_conflict_is_shown_in_plain_text_and_its_markers_do_not_land(repo):
    cues = Cues()
    script = {
        "a": [cues.after(ev.ModelStarted, "b", edit("vault/plans.txt", "first", "a's")), "Done."],
        "b": [
            cues.after(ev.TaskFinished, "a", edit("vault/plans.txt", "first", "b's")),
            *("Done.", "Left as it is."),
            bash("sed -i '/^[<=>]/d' vault/plans.txt"),
            "Kept both.",
        ],
    }
    ran = run_flow(repo, [task("a"), task("b")], script, cues=cues)
    assert [one.code for one in ran.of_type(ev.TaskSentBack)] == ["conflict", "conflict_markers"]
    assert decrypted(ran, "vault/plans.txt").startswith("b's plan\na's plan\n")
    assert b"last plan" not in all_objects(repo)


def test_what_the_pre_commit_hook_rewrites_is_encrypted_too(repo):
    write_program(repo / ".git/hooks/pre-commit", "sed -i s/teh/the/ vault/plans.txt; git add -u")
    ran = run_flow(repo, [task("a")], {"a": [edit("vault/plans.txt", "first", "teh"), "Done."]})
    assert decrypted(ran, "vault/plans.txt").startswith("the plan\n")
    assert b"last plan" not in all_objects(repo)


def test_a_secret_in_any_encrypted_file_is_hidden_and_does_not_land_as_plain_text(repo):
    token = "Zq8vN3xLp0Rt7Ym2Kd"
    commit_files(repo, {"vault/prod.yaml": f"db_password: {token}\n"})
    worker = [bash("cat vault/prod.yaml; cp vault/prod.yaml example.yaml"), "Done."]
    ran = run_flow(repo, [task("a")], {"a": worker})
    seen = ran.asked("a")[1].last
    assert "db_password" in seen and token not in seen
    assert token.encode() not in all_objects(repo)


def test_a_secret_under_a_named_key_is_hidden_too(repo):
    token = "Wm4cK9sPd2Xb6Qh1Lz"
    subprocess.run(["git-crypt", "init", "--key-name", "ops"], cwd=repo, check=True)
    commit_files(repo, {"ops/.gitattributes": "*.yaml filter=git-crypt-ops\n"})
    commit_files(repo, {"ops/prod.yaml": f"db_password: {token}\n"})
    ran = run_flow(repo, [task("a")], {"a": [bash("cat ops/prod.yaml"), "Done."]})
    seen = ran.asked("a")[1].last
    assert "db_password" in seen and token not in seen
