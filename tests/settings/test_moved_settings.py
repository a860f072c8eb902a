"""Trust, and the paths in a run's settings, follow a repository that moves."""

import shutil

import pytest

from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.model_server import call, http_error
from tests.support.repos import commit_files
from tests.support.runs import resume, run_flow, task

TOOL = 'def where() -> str:\n    """Say where this is."""\n    return __file__\n'


@pytest.mark.slow
def test_a_resume_uses_the_new_folder_and_a_copy_is_not_trusted(repo):
    commit_files(repo, {"agentflow.yaml": "tool_folders: [tools]\n", "tools/where.py": TOOL})
    agentflow(repo, "trust")
    tasks = [task("a"), task("b", command=["touch", "here"], in_place=True, needs=["a"])]
    assert run_flow(repo, tasks, {"a": [http_error(401)]}).status == "interrupted"
    moved = repo.rename(repo.with_name("moved"))
    other = shutil.copytree(moved, repo.with_name("other"))

    assert "Nothing here is waiting" in agentflow(moved, "trust").stdout
    with refusal("untrusted"):
        run_flow(other, tasks)
    ran = resume(moved, {"a": [call("where"), "Done."]})

    assert (ran.status, ran.requests[-1].last) == ("succeeded", str(moved / "tools/where.py"))
    assert (moved / "here").exists()
