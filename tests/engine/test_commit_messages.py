"""The result's commits are ones that a maintainer would take."""

import random
import subprocess

import pytest

from agentflow import Project
from agentflow.core.plan import Task
from agentflow.engine.commit_messages import close_only, commit_message
from tests.support import cli, needs
from tests.support.errors import refusal
from tests.support.model_server import plan
from tests.support.repos import commit_files, git, write_program
from tests.support.runs import drop, follow_up, run_flow, run_scripted, task, write

TWO = {name: [write(name, name), "I added it. OPEN QUESTION for the user."] for name in "ab"}
CONVENTIONAL = """grep -q '^feat: ' "$1" || { echo 'Start with feat:'; exit 1; }"""


def message(written, goal="Do it."):
    return commit_message(Task(id="a", goal=goal), written, pushed=False)


def test_the_worker_sees_the_logs_style_and_its_message_is_wrapped(repo):
    commit_files(repo, {"x": ""}, "docs(x): add x")
    body = "So that " + "every reader " * 12 + "can."
    script = {**TWO, "a": [write("a", "a"), f"I added it.\n<commit>feat: a\n\n{body}</commit>"]}

    ran = run_flow(repo, [task("a"), task("b", "Add b\nSee `x`.")], script, count=1)

    assert "docs(x): add x" in ran.requests[0].text and len(ran.requests) == 4
    first, second = (text.partition("\n\nAgentflow-Run")[0] for text in ran.log("%B"))
    assert (first.split(), second) == (["feat:", "a", *body.split()], "Add b")
    assert max(map(len, first.split("\n"))) <= 72
    assert ran.tasks["a"]["summary"] == "I added it."


@pytest.mark.parametrize(
    "kept",
    [
        "    indented code " + "x " * 40 + "y",
        "```\na\n\n" + "long " * 20 + "\n```",
        "https://example.com/" + "a-b" * 40,
        "Fixes: #12\nReviewed-by: A <a@example.com>",
        "- one\n- two",
    ],
)
def test_wrapping_spares_what_it_would_break(kept):
    assert message(f"Subject\n\n{kept}") == f"Subject\n\n{kept}"


def test_wrapping_keeps_every_word_in_its_order():
    chance = random.Random(0)
    for _ in range(200):
        words = chance.choices(
            ["word", "a", "- item", "\n", "\n\n", "\n- ", "Note:", "é" * 9], k=80
        )
        body = "Why " + " ".join(words)
        assert message(f"Subject\n\n{body}").split() == ["Subject", *body.split()]


def test_a_long_goal_is_whole_in_the_body_and_no_trailer_can_be_forged():
    goal = "Rename " + "everything " * 10 + "now"
    subject, _, body = message("", goal).partition("\n\n")
    assert len(subject) <= 72 and body.split() == goal.split()
    assert message("Subject\\n\\nBody") == message("Subject\n\nBody\nAgentflow-Task: b")


@pytest.mark.slow
def test_the_commit_msg_hook_sends_a_message_back_and_may_add_to_it(repo):
    adds = """git interpret-trailers --in-place --trailer 'Change-Id: I1' "$1\""""
    write_program(repo / ".git/hooks/commit-msg", f"{CONVENTIONAL}\n{adds}")
    script = {"a": [write("a", "a"), "Done.", "Done. <commit>feat: a</commit>"]}

    ran = run_flow(repo, [task("a")], script)

    assert "Start with feat:" in ran.requests[-1].last
    assert ran.log("%s|%(trailers:key=Change-Id,separator=)") == ["feat: a|Change-Id: I1"]
    assert (ran.log(), ran.report["warnings"]) == (["a"], [])


@pytest.mark.slow
def test_a_hook_that_cannot_run_or_a_command_that_cannot_reword_gives_a_warning(repo):
    write_program(repo / ".git/hooks/commit-msg", 'made-up-lint "$1"')
    ran = run_flow(repo, [task("a")], TWO)
    assert ran.status == "succeeded" and "cannot run here" in ran.report["warnings"][0]

    write_program(repo / ".git/hooks/commit-msg", CONVENTIONAL)
    ran = run_flow(repo, [task("a", command=["touch", "a"])])
    assert ran.status == "succeeded" and "cannot reword it" in ran.report["warnings"][0]


@pytest.fixture
def signing(repo, tmp_path):
    """The file in which each use of the key leaves a line."""
    key, uses = tmp_path / "key", tmp_path / "uses"
    needs.program("ssh-keygen")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "signers").write_text(f"* {key.with_suffix('.pub').read_text()}")
    counts = f'[ "$2" != sign ] || echo >> {uses}; exec ssh-keygen "$@"'
    write_program(tmp_path / "signer", counts)
    settings = {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "true"}
    settings["gpg.ssh.program"] = tmp_path / "signer"
    for name, value in {**settings, "gpg.ssh.allowedSignersFile": tmp_path / "signers"}.items():
        git(repo, "config", name, value)
    return uses


@pytest.mark.slow
def test_the_result_is_signed_once_and_again_after_a_drop(repo, signing):
    ran = run_flow(repo, [task("a"), task("b")], TWO, count=1, check="true")

    assert (ran.log("%G?"), len(signing.read_text())) == (["G", "G"], 2)
    assert [one["commit"] for one in ran.report["tasks"]] == ran.commits()
    assert (ran.report["tip"], ran.report["verified"]) == (ran.commits()[-1], True)
    assert drop(repo, "a").log("%G?") == ["G"]
    commit_files(repo, {"moved": ""})
    Project(repo).apply()
    assert git(repo, "log", "-1", "--format=%G? %s").startswith("G Merge")


def test_a_result_that_cannot_be_signed_is_kept(repo, signing):
    git(repo, "config", "user.signingKey", signing.parent / "missing")
    ran = run_flow(repo, [task("a")], TWO)
    assert (ran.status, ran.log("%G?")) == ("succeeded", ["N"])
    assert "The commits are not signed" in ran.report["warnings"][0]


def named(repo, branch, name="a"):
    script = {None: [plan(task(name)), "Done."], **TWO}
    return run_scripted(repo, script, lambda project: project.deploy("Go.", branch=branch))


@pytest.mark.slow
def test_a_named_branch_lasts_through_a_follow_up_and_a_clean(repo):
    assert named(repo, "fix/login").report["branch"] == "fix/login"
    ran = follow_up(repo, {None: [plan(task("b")), "Done."], **TWO})
    assert (ran.report["branch"], ran.files()) == ("fix/login", ["README.md", "a", "b"])

    cleaned = cli.agentflow(repo, "clean")

    assert git(repo, "branch", "--format=%(refname:short)").split() == ["fix/login", "main"]
    assert "lack" not in cleaned.stdout


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", ["main", "main/x", "a b", "-D", "", "HEAD", "agentflow", "@{-1}"])
def test_a_branch_that_exists_or_cannot_is_refused(repo, name):
    with refusal("bad_branch"):
        named(repo, name)
    assert (Project(repo).runs.all(), git(repo, "branch")) == ([], "* main")


@pytest.mark.slow
def test_a_message_closes_only_an_issue_that_the_user_named(repo):
    written = "Done.\n<commit>Add a\n\nFixes #7\nCloses #99</commit>"
    ran = run_flow(repo, [task("a", "See to #7.")], {"a": [write("a", "a"), written]})
    assert "Fixes #7\nCloses (#99)" in ran.log("%B")[0]


@pytest.mark.parametrize("named", ["other/repo#7", "#7, #99 and #100", "#7 #8", "GH-9"])
def test_another_projects_issue_or_a_list_is_not_closed(named):
    assert close_only(f"Fixes {named}.", {"#7"}) == f"Fixes ({named})."
    assert close_only("Fixes #7 and #8.", {"#7", "#8"}) == "Fixes #7 and #8."
