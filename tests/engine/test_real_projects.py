"""Real packages and real dependencies, through the command, with default settings."""

import json
import subprocess
import sys

import pytest

from tests.support import cli, needs
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files, git, make_repo
from tests.support.runs import bash, edit, task, write

pytestmark = pytest.mark.slow

CACHES, KEYS, FUNC = (f"src/cachetools/{name}.py" for name in ("__init__", "keys", "func"))
FIRST_IN = 'first inserted."""\n        try:\n            key = next({}(self.__order))'
# For each task: the file, the right text, the broken text, and the tests that it breaks.
FAULTS = {
    "fifo": (CACHES, FIRST_IN.format("iter"), FIRST_IN.format("reversed"), "fifo"),
    "random": (CACHES, "key = self.__choice(keys)", "key = keys[-1]", "rr"),
    "keys": (KEYS, "args))\n\n\ndef typedmethodkey", "()))\n\n\ndef typedmethodkey", "keys"),
    "func": (
        FUNC,
        "def maxsize(self):  # type: ignore\n        return None",
        "def maxsize(self):\n        return 0",
        "func",
    ),
}


@pytest.fixture
def no_overlap():
    """These checks are slow in earnest, so work overlaps them as it would for a user."""


def broken_cachetools(folder):
    download = [
        "download",
        "--quiet",
        "--no-deps",
        "--no-binary",
        "cachetools",
        "cachetools==8.0.5",
    ]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    subprocess.run(["tar", "-xzof", "cachetools-8.0.5.tar.gz"], cwd=folder, check=True)
    repo = make_repo(folder / "cachetools-8.0.5", {".gitignore": "*.egg-info\n"})
    for path, right, wrong, _ in FAULTS.values():
        text = (repo / path).read_text()
        assert text.count(right) == 1
        commit_files(repo, {path: text.replace(right, wrong)})
    return repo


def deploy(repo, script, *options):
    with ModelServer(by_task(script)) as server:
        done = cli.agentflow(repo, "deploy", "-t", "Do it.", "--json", *options, env=server.env)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["verified"] is True
    return report, server.requests


@pytest.mark.parametrize("model", ["nvidia:scripted", "openai:scripted"])
def test_four_broken_functions_in_cachetools_are_mended(tmp_path, model):
    repo = broken_cachetools(tmp_path)
    tasks, script = [], {}
    for name, (path, right, wrong, tests) in FAULTS.items():
        # The tests of the decorators need every other mend.
        needed = list(script) if name == "func" else []
        check = f"python -m pytest -q tests/test_{tests}.py"
        tasks.append(task(name, files=[path], check=check, needs=needed))
        script[name] = [bash(check), edit(path, wrong, right), "Mended."]
    script[None] = [plan(*tasks), plan(*tasks), "All four are mended."]
    report, requests = deploy(repo, script, "-n", "4", "--model", model)
    # So many failures also start the setup conversation, which here finds nothing to change.
    second = [one for one in requests if one.task not in (None, "setup") and one.turn == 1]
    assert ["failed" in one.messages[3]["content"] for one in second] == [True] * 4
    assert git(repo, "diff", "main~4", report["branch"]) == ""
    assert git(repo, "status", "--porcelain") == ""
    assert cli.agentflow(repo, "apply").returncode == 0
    assert git(repo, "diff", "HEAD~8") == ""


def test_a_python_project_with_a_dependency(tmp_path):
    manifest = '[project]\nname = "slugs"\nversion = "1"\ndependencies = ["python-slugify"]\n'
    files = {
        "pyproject.toml": manifest,
        "src/slugs/__init__.py": "def slug(text):\n    return text\n",
        "tests/test_it.py": "import slugs\ndef test_it():\n    assert slugs.slug('A b') == 'a-b'\n",
    }
    repo = make_repo(tmp_path / "slugs", files)
    mend = write("src/slugs/__init__.py", "from slugify import slugify as slug\n")
    script = {None: [plan(task("a")), "Done."], "a": [mend, bash("python -m pytest -q"), "Done."]}
    report, requests = deploy(repo, script)
    assert "1 passed" in requests[-2].last
    assert git(repo, "diff", "--name-only", "main", report["branch"]) == "src/slugs/__init__.py"


APP = """const app = require("express")();
app.get("/ping", (request, response) => response.json({ pong: true }));
module.exports = app;
"""
APP_TEST = """const assert = require("node:assert");
require("node:test")("ping", async (test) => {
  const server = require("./app").listen(0);
  test.after(() => server.close());
  const response = await fetch(`http://127.0.0.1:${server.address().port}/ping`);
  assert.deepEqual(await response.json(), { pong: true });
});
"""


def test_an_express_service_from_an_empty_repository(tmp_path):
    needs.program("npm")
    repo = make_repo(tmp_path / "service")
    manifest = {
        "name": "api",
        "scripts": {"test": "node --test"},
        "dependencies": {"express": "^5"},
    }
    files = {"package.json": json.dumps(manifest), "app.js": APP, "app.test.js": APP_TEST}
    fetch = "fetch('http://127.0.0.1:' + process.env.PORT + '/ping')"
    worker = [
        [write(path, text) for path, text in files.items()],
        call("install"),
        bash("node -e \"require('./app').listen(process.env.PORT)\"", background=True),
        bash(f'until node -e "{fetch}.then(r => r.text()).then(console.log)"; do sleep 0.2; done'),
        "It answers.",
    ]
    report, requests = deploy(
        repo,
        {None: [plan(task("api", files=[*files, "package-lock.json"])), "Done."], "api": worker},
    )
    assert '{"pong":true}' in requests[-2].last
    committed = git(repo, "ls-tree", "--name-only", report["branch"]).split()
    assert set(committed) == {*files, "package-lock.json"}
