import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentflow import __version__
from agentflow.cli.app import COMMANDS
from tests.cli.journals import finished
from tests.support.cli import agentflow
from tests.support.ports import closed_address
from tests.support.repos import git

NOBODY = {"AGENTFLOW_BASE_URL": f"{closed_address()}/v1", "AGENTFLOW_MODEL": "openai:none"}
HEAVY = {"asyncio", "git", "langchain_core", "langgraph", "pydantic"}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (["deploy", "-t", " "], "empty_task", "task"),
        (["deploy", "-t", "x", "-n", "0"], "bad_usage", "-n"),
        (["deploy", "-t", "x", "--timeout", "-1"], "bad_value", "timeout"),
        (["deploy", "-t", "Add", "login"], "bad_usage", "'login'"),
        (["deploy", "Add login"], "bad_usage", "after -t"),
        (["validate"], "bad_path", "agentflow.yaml"),
        (["deploy", "-t", "@missing.md"], "bad_path", "missing.md"),
        (["deploy", "-t", "x", "--save", "plan.yaml"], "bad_usage", "--dry-run"),
        (["deploy", "-t", "x", "--dry-run", "--save", "no/plan.yaml"], "cannot_write", "no/plan"),
        (["deploy", "-t", "x", "--check", "true", "--no-check"], "bad_usage", "--no-check"),
        (["deploy", "-t", "x", "--pr"], "no_remote", "remote"),
        (["run", "../broken.yaml"], "unknown_key", "broken.yaml:2"),
        (["run", "../broken.yaml", "--inputs", "[1]"], "bad_usage", "--inputs"),
        (["diff", "nope"], "unknown_run", "'nope'"),
        (["answer", "use", "two", "tabs"], "bad_usage", "'tabs'"),
        (["init", "--template", "bugfx"], "unknown_template", "bugfix"),
        (["statsu"], "bad_usage", "Did you mean 'status'"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(repo, arguments, code, named):
    (repo.parent / "broken.yaml").write_text("tasks:\n  - {id: a, gaol: Go}\n")

    done = agentflow(repo, *arguments, env=NOBODY)

    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr and done.stderr.count("Error") == 1
    assert re.match(rf"Error: .+ \[{code}\]\n", done.stderr)
    assert not Path(os.environ["AGENTFLOW_HOME"]).exists()
    assert git(repo, "status", "--short", "--branch") == "## main"


def test_a_crash_is_logged_without_keys(repo, tmp_path):
    (repo / ".env").write_text("GROQ_API_KEY=gsk-made-up-1234\n")
    crash = """
from agentflow.cli.error_handler import handle_errors
raise SystemExit(handle_errors(lambda: {}["gsk-made-up-1234"]))
"""
    env = {**os.environ, "TMPDIR": str(tmp_path)}

    done = subprocess.run(
        [sys.executable, "-"], input=crash, cwd=repo, env=env, capture_output=True, text=True
    )

    log = Path(re.search(r"\S+\.log", done.stderr)[0]).read_text()
    assert (done.returncode, "[crashed]" in done.stderr) == (1, True)
    assert "Traceback" in log and "Traceback" not in done.stderr
    assert "gsk-made-up" not in log + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["deploy", "--help"]])
def test_quick_commands_import_nothing_heavy(repo, arguments):
    finished(repo)

    done = agentflow(repo, *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert done.returncode == 0
    assert "typer" in imported and not imported & HEAVY


@pytest.mark.slow
def test_every_command_loads_and_is_in_the_manual():
    names = [name for section in COMMANDS.values() for name in section]
    helps = f"""
import sys
from agentflow.cli import main
for name in {names!r}:
    sys.argv[1:] = [name, "--help"]
    assert main() == 0
"""
    shown = subprocess.check_output([sys.executable, "-c", helps], text=True)

    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    assert [name for name in names if f"Usage: agentflow {name} " not in shown] == []
    assert "send [OPTIONS] RUN TASK TEXT" in shown and "Default: 4." in shown
    assert re.findall(r"<str>|<path>|x>=|\{[A-Z]", shown) == []
    assert [name for name in names if f"`{name}" not in manual] == []


@pytest.mark.slow
def test_version_and_shell_completion(repo):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        return agentflow(repo, env={"_AGENTFLOW_COMPLETE": "complete_bash", **words}).stdout.split()

    assert agentflow(repo, "--version").stdout == f"agentflow {__version__}\n"
    assert complete("agentflow st") == ["status", "stop"]
    assert complete("agentflow deploy --dry") == ["--dry-run"]
