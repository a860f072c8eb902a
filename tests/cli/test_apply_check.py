"""`apply` lands no tree that nobody has tested."""

import signal

import pytest

from agentflow import AgentflowError, Project
from tests.cli.scenarios import python_task, run_flow, wait_until, write_flow
from tests.git.helpers import checkout_state
from tests.support.cli import agentflow, start
from tests.support.errors import has_code
from tests.support.repos import commit_files, git, make_repo, write_program
from tests.support.server import serving

USES_PRICES = python_task("cart", "open('cart.sh', 'w').write('. ./prices.sh\\n')")


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"prices.sh": "PRICE=1\n"})


@pytest.fixture
def check(tmp_path):
    """It runs every script. It counts its runs, and first runs `hook` once if that exists."""
    write_program(
        tmp_path / "check",
        f"""echo >> {tmp_path}/checks
if mv {tmp_path}/hook {tmp_path}/hooked 2>/dev/null; then sh {tmp_path}/hooked; fi
for script in *.sh; do sh $script || exit 1; done""",
    )
    return ["--check", tmp_path / "check"]


def checks_run(repo):
    return (repo.parent / "checks").read_text().count("\n")


def rename_prices(repo):
    git(repo, "mv", "prices.sh", "costs.sh")
    git(repo, "commit", "-qm", "Rename")


def meanwhile(repo, command):
    identity = "-c user.name=Test -c user.email=test@example.com"
    (repo.parent / "hook").write_text(f"cd {repo}; {command.replace('git', f'git {identity}')}")


def assert_refused(repo):
    before = checkout_state(repo)
    done = agentflow(repo, "apply")
    assert (done.returncode, "[merge_check_failed]" in done.stderr) == (1, True), done.stderr
    assert checkout_state(repo) == before
    return done.stderr


@pytest.mark.slow
def test_a_merge_that_breaks_is_refused_everywhere_unless_the_user_insists(repo, check):
    run = run_flow(repo, USES_PRICES, options=check)["run"]
    rename_prices(repo)

    said = assert_refused(repo)
    with pytest.raises(AgentflowError, match="main", check=has_code("merge_check_failed")):
        Project(repo).apply()
    with serving(repo) as server:
        refused = server.request("POST", f"/runs/{run}/apply")
        assert (refused.status_code, (repo / "cart.sh").exists()) == (409, False)
        assert "Applied" in server.post(f"/runs/{run}/apply", {"check": False})["message"]
    git(repo, "reset", "-q", "--keep", "ORIG_HEAD")

    assert "Checking it first" in said and "prices.sh" in said and "--no-check" in said
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    assert agentflow(repo, "apply", "--no-check").returncode == 0
    assert (repo / "cart.sh").exists()


@pytest.mark.slow
def test_only_a_tree_that_the_run_did_not_judge_is_checked(repo, check):
    run_flow(repo, USES_PRICES, options=check)
    git(repo, "commit", "-qm", "Nothing", "--allow-empty")
    before = checks_run(repo)
    assert (agentflow(repo, "apply").returncode, checks_run(repo)) == (0, before)

    git(repo, "reset", "-q", "--keep", "ORIG_HEAD")
    commit_files(repo, {"other.sh": ""})
    assert agentflow(repo, "apply").returncode == 0
    assert checks_run(repo) > before and (repo / "cart.sh").exists()


@pytest.mark.slow
def test_a_project_with_no_check_is_merged_and_told_so(repo):
    run_flow(repo, USES_PRICES)
    commit_files(repo, {"other.sh": ""})
    done = agentflow(repo, "apply")
    assert (done.returncode, "it is not tested" in done.stderr) == (0, True)


@pytest.mark.slow
def test_a_commit_on_the_runs_branch_is_checked_though_it_would_fast_forward(repo, check):
    git(repo, "switch", "-q", run_flow(repo, USES_PRICES, options=check)["branch"])
    commit_files(repo, {"broken.sh": "false\n"})
    git(repo, "switch", "-q", "main")
    assert_refused(repo)


@pytest.mark.slow
def test_the_option_checks_a_branch_that_moved_during_the_run(repo, check):
    meanwhile(repo, "git mv prices.sh costs.sh; git commit -qm Rename")
    done = agentflow(repo, "run", write_flow(repo, USES_PRICES), "--apply", *check)
    assert (done.returncode, "[merge_check_failed]" in done.stderr) == (1, True)
    assert not (repo / "cart.sh").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("git mv prices.sh costs.sh; git commit -qm Rename", "[merge_check_failed]"),
        ("git switch -qc side", "You switched from main to side"),
        ("echo mine > cart.sh", "your own files: cart.sh"),
        ("touch late.sh; git add .; git commit -qm Late", "Applied"),
    ],
)
def test_the_user_works_on_while_the_check_runs(repo, check, command, words):
    run_flow(repo, USES_PRICES, options=check)
    commit_files(repo, {"other.sh": ""})
    meanwhile(repo, command)

    done = agentflow(repo, "apply")

    assert words in done.stdout + done.stderr
    files = git(repo, "ls-tree", "--name-only", "HEAD").split()
    assert ("cart.sh" in files, "late.sh" in files, done.returncode == 0) == (
        (words == "Applied",) * 3
    )


@pytest.mark.slow
def test_a_signal_during_the_check_leaves_nothing(repo, check):
    run_flow(repo, USES_PRICES, options=check)
    commit_files(repo, {"other.sh": ""})
    meanwhile(repo, "touch ../begun; sleep 600")
    before = checkout_state(repo)

    with start(repo, "apply") as process:
        wait_until((repo.parent / "begun").exists, process)
        process.terminate()

    assert (process.returncode, checkout_state(repo)) == (-signal.SIGTERM, before)
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.mark.slow
def test_a_run_whose_check_never_worked_is_refused_though_it_would_fast_forward(repo):
    commit_files(repo, {"agentflow.yaml": "check: sh test.sh\n", "test.sh": "echo boom; exit 1\n"})
    done = agentflow(repo, "run", write_flow(repo, USES_PRICES))
    assert (done.returncode, "No test of" in done.stdout) == (1, True), done.stdout + done.stderr

    assert "boom" in assert_refused(repo)

    assert agentflow(repo, "retry", "--check", "sh cart.sh || ! test -e cart.sh").returncode == 0
    assert Project(repo).runs.find().report()["verified"] is True
    assert agentflow(repo, "apply").returncode == 0
