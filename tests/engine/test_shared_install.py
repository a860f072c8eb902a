"""One install serves every worktree."""

import json
import os
import shutil
from pathlib import Path

import pytest

from agentflow.checks.setup import shared_install
from agentflow.core import events as ev
from tests.support import needs
from tests.support.repos import make_repo
from tests.support.runs import Cues, bash, edit, run_flow, task, write

pytestmark = pytest.mark.slow
MANIFEST = """\
[project]
name = "shop"
version = "1"
dependencies = ["six"]
scripts = {shop = "shop:main"}
"""
FILES = {
    "pyproject.toml": MANIFEST,
    "requirements.txt": "six\n# As pip-compile has it, these are unsafe in a requirements file:\n",
    "src/shop/__init__.py": "def main():\n    print('base', __file__)\n",
    "tests/test_it.py": "import shop, six\ndef test_it():\n    assert six.PY3\n",
}


@pytest.fixture
def no_overlap():
    """These checks are slow in earnest, so work overlaps them as it would for a user."""


@pytest.fixture(autouse=True)
def copying_is_quicker(monkeypatch):
    monkeypatch.setattr(shared_install, "_is_worth_it", lambda install, pack: True)


def set_ups(ran, name):
    started = ran.of_type(ev.CheckStarted)
    return [one.command for one in started if (one.kind, one.task) == ("setup", name)]


def outputs(ran, name):
    return [one.output for one in ran.of_type(ev.ToolFinished) if one.task == name]


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_each_worker_gets_a_copy_that_runs_its_own_code(tmp_path, installer):
    folders = os.environ["PATH"].split(":")
    kept = [one for one in folders if installer == "uv" or not shutil.which("uv", path=one)]
    cues = Cues()
    spoil = "echo 'PY3 = False' >> $(python -c 'import six; print(six.__file__)')"
    own = [edit("src/shop/__init__.py", "base", "mine"), bash(f"shop && {spoil}; pytest -q")]
    script = {
        "a": [cues.after(ev.CheckStarted, None, own, count=2), "Done."],
        "b": [cues.after(ev.TaskFinished, "a", bash("pytest -q")), "Done."],
        "c": [
            cues.after(ev.TaskFinished, "a", edit("pyproject.toml", '"six"', '"six", "idna"')),
            bash("python -c 'import idna; print(42)'"),
            "Done.",
        ],
    }
    repo = make_repo(tmp_path / "shop", FILES)
    ran = run_flow(repo, [*map(task, script)], script, cues=cues, env={"PATH": ":".join(kept)})
    assert set_ups(ran, "a") == set_ups(ran, "b") == [shared_install.COPY]
    assert shared_install.COPY not in set_ups(ran, "c")
    words, file = outputs(ran, "a")[-1].split()[:2]
    assert (words, Path(file).parents[2].name) == ("mine", "a")
    assert ("1 failed" in outputs(ran, "a")[-1], "1 passed" in outputs(ran, "b")[-1]) == (
        True,
        True,
    )
    assert "42" in outputs(ran, "c")[-1]
    assert (ran.report["verified"], ran.files()) == (True, sorted(FILES))


@pytest.mark.parametrize("builds", [False, True])
def test_nodes_packages_are_copied_unless_the_install_builds_the_project(tmp_path, builds):
    needs.program("npm")
    scripts = {"test": "node --test", **({"postinstall": "cp a.js built.js"} if builds else {})}
    manifest = json.dumps({"scripts": scripts, "dependencies": {"semver": "7"}})
    files = {"package.json": manifest, "a.js": "", "a.test.js": "", ".gitignore": "built.js\n"}
    cues = Cues()
    work = [write("a.js", "1"), bash("semver 1.2.3; cat built.js")]
    script = {"a": [cues.after(ev.CheckStarted, None, work, count=2), "Done."]}
    ran = run_flow(make_repo(tmp_path / "page", files), [task("a")], script, cues=cues)
    assert (set_ups(ran, "a") == [shared_install.COPY]) is not builds
    assert outputs(ran, "a")[-1].startswith("1.2.3\n1" if builds else "1.2.3\n")
    assert ran.files() == sorted(files)
