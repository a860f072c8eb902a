import subprocess

import pytest

from tests.cli.scenarios import python_task, run_flow
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow, start
from tests.support.repos import git

AWKWARD = {
    "latin.txt": b"caf\xe9\r\nno newline",
    "escape.txt": b"\x1b]0;title\x07 [red]\n",
    "blob.bin": bytes(range(256)),
}
WRITE = python_task("write", f"for n, data in {AWKWARD!r}.items(): open(n, 'wb').write(data)")


@pytest.mark.slow
def test_a_diff_is_exact_in_a_pipe_and_harmless_on_a_terminal(repo):
    run_flow(repo, WRITE)

    with start(repo, "diff") as diff:
        subprocess.run(["git", "apply"], cwd=repo, stdin=diff.stdout, check=True)
    with Terminal(repo, "diff") as terminal:
        terminal.finish()

    assert {name: (repo / name).read_bytes() for name in AWKWARD} == AWKWARD
    assert "+␛]0;title␇ [red]" in terminal.text
    assert "3 files changed" in agentflow(repo, "diff", "--stat").stdout


@pytest.mark.slow
def test_apply_names_what_is_in_its_way_and_works_after_clean(repo):
    report = run_flow(repo, WRITE)
    (repo / "latin.txt").write_text("mine")

    refused = agentflow(repo, "apply")
    (repo / "latin.txt").unlink()
    cleaned = agentflow(repo, "clean").stdout

    assert (refused.returncode, "latin.txt" in refused.stderr) == (1, True)
    assert git(repo, "branch") == "* main"
    saved = cleaned.partition("git branch NAME ")[2].split()[0]
    assert git(repo, "rev-parse", saved) == report["tip"]
    assert agentflow(repo, "apply").returncode == 0
    assert (repo / "blob.bin").read_bytes() == AWKWARD["blob.bin"]


@pytest.mark.slow
def test_a_purge_asks_on_a_terminal(repo):
    run_flow(repo, WRITE)

    for answer, refs_remain in (("n", True), ("y", False)):
        with Terminal(repo, "clean", "--purge") as terminal:
            terminal.expect("[y/N]")
            terminal.type(f"{answer}\n")
            terminal.finish()

        assert ("agentflow" in git(repo, "for-each-ref")) == refs_remain
