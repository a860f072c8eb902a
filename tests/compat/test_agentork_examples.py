"""The example workflows of AgentOrk's source package, unchanged, through the real command."""

import json
import subprocess

import pytest
from filelock import FileLock

from tests.support import needs
from tests.support.cli import agentflow
from tests.support.repos import write_files

pytestmark = pytest.mark.slow
PACKAGE = "agentork-0.1.0"


@pytest.fixture
def run(tmp_path):
    archive = needs.DOWNLOADS / f"{PACKAGE}.tar.gz"
    needs.DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{archive}.lock"):
        if not archive.exists():
            pip = [needs.program("uvx"), "pip", "download", "--no-deps", "--no-binary", "agentork"]
            subprocess.run([*pip, "-d", needs.DOWNLOADS, "agentork==0.1.0"], check=True)
    subprocess.run(["tar", "-xzof", archive], cwd=tmp_path, check=True)

    def outputs(name, **inputs):
        given = ["-c", f"examples/{name}.yaml", "--inputs", json.dumps(inputs), "--json"]
        result = agentflow(tmp_path / PACKAGE, "run", *given)
        assert result.returncode == 0, result.stderr
        return {task["id"]: task["output"] for task in json.loads(result.stdout)["tasks"]}

    return outputs


def test_sequential_pipeline(run):
    store = run("sequential_pipeline")["store"]
    assert (store["input"]["agent"], store["input"]["input"]["agent"]) == ("validate", "extract")


def test_parallel_review(run):
    security, style = run("parallel_review")["aggregator"]["input"]["payload"]
    assert [one["input"]["item"] for one in security["results"]] == ["check auth"]
    assert style["input"]["repo_path"] == "/tmp/demo-repo"


def test_generator_verifier(run):
    review = run("generator_verifier")["draft-review"]["review"]
    assert (review["passed"], review["input"]["agent"]) == (True, "generator")


def test_combined_pipeline(run):
    review = run("combined_pipeline")["publish"]["input"]
    assert (review["passed"], review["input"]["input"]["agent"]) == (True, "merge")


@pytest.mark.parametrize("name", ["workflow", "workflow-gen-rev-act"])
@pytest.mark.parametrize("count", [1, 3])
def test_ai_pipeline(run, tmp_path, name, count):
    write_files(tmp_path / "source", {f"deep/{n}.txt": f"text {n}\n" for n in range(count)})
    folders = {"workspace": str(tmp_path / "out"), "source_dir": str(tmp_path / "source")}
    assert run(f"ai-pipeline/{name}", **folders)["finalize"]["files"] == count
    final = (tmp_path / "out" / "ai-reports" / "final.md").read_text()
    assert (final.count("[act]"), final.count("[rev-loop]")) == (count, 4 * count)
    assert all(f"text {n}" in final for n in range(count))
