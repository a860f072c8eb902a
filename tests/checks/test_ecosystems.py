"""A language is added by one file and one line, and no other module knows of it."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import agentflow
from agentflow.settings.paths import bundled
from tests.support.repos import make_repo

PACKAGE = Path(agentflow.__file__).parent
ECOSYSTEM = r"""
import re

from agentflow.core.outcomes import TestResult
from agentflow.ecosystems.base import Ecosystem, Packages, Tests, Toolchain
from agentflow.ecosystems.generated import DEPENDENCIES

INSTALL = 'mkdir -p toy_modules && echo "$TOY_CACHE" >toy_modules/cache'


def detect(project):
    return ("sh toy", "toy.toml") if "toy.toml" in project.files else None


def read(check, log):
    if found := re.findall(r"^toy: (\S+) (passed|failed)$", log, re.M):
        yield {f"{file}::all": TestResult(status, file) for file, status in found}


ECOSYSTEM = Ecosystem(
    name="toy",
    suffixes=[".toy"],
    generated={"toy_modules": DEPENDENCIES},
    tests=Tests(detect=detect, prepare=lambda check: check.prepend("TOY_LIST", "1"), read=read),
    packages=Packages(manifests=["toy.toml"], install=lambda request: INSTALL),
    toolchain=Toolchain(passed_variables="TOY_WORD", caches={"TOY_CACHE": "toy"}),
)
"""
# It lists its tests only if asked, and needs the setup and one of the user's variables.
RUNNER = """
grep -q '/packages/.*/toy$' toy_modules/cache && [ "$TOY_LIST" ] || exit 2
for file in *.toy; do
  if grep -qx "$TOY_WORD" "$file"; then echo "toy: $file passed"
  else echo "toy: $file failed"; status=1; fi
done
exit ${status:-0}
"""
RUN = """
import json, sys
from pathlib import Path
from tests.support.runs import bash, run_flow, task

turns = [bash("echo right >b.toy; echo wrong >a.toy"), "Done.", bash("echo right >a.toy"), "Done."]
ran = run_flow(Path(sys.argv[1]), [task("a")], {"a": turns}, env={"TOY_WORD": "right"})
print(json.dumps([ran.report, ran.files(), ran.asked("a")[-1].body["messages"]]))
"""


@pytest.mark.slow
def test_a_new_ecosystem_is_detected_installed_run_and_read(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "source/agentflow")
    shutil.copy(bundled("agents_mcp_config.json"), copy)
    (copy / "ecosystems/toy.py").write_text(ECOSYSTEM)
    registry = copy / "ecosystems/registry.py"
    registry.write_text(registry.read_text().replace('    "make",\n', '    "toy",\n    "make",\n'))
    files = {"toy.toml": "", "toy": RUNNER, "a.toy": "right\n", "b.toy": "wrong\n"}
    repo = make_repo(tmp_path / "repo", files)

    env = {**os.environ, "PYTHONPATH": f"{copy.parent}:{Path(__file__).parents[2]}"}
    printed = subprocess.check_output([sys.executable, "-c", RUN, repo], cwd=tmp_path, env=env)

    report, committed, messages = json.loads(printed)
    counts = {"passed": 2, "failed": 0, "skipped": 0}
    assert (report["status"], report["verified"]) == ("succeeded", True)
    assert report["checks"] == [{"command": "sh toy", "passed": True, "tests": counts}]
    assert "did not before: a.toy::all" in json.dumps(messages)  # The first attempt went back.
    assert committed == sorted(files)


def test_no_module_that_asks_the_ecosystems_names_a_tool_itself():
    tools = re.compile(
        r"python|pytest|venv|\bpip3?\b|pip_|\buv\b|node_modules|npm|yarn|jest|package\.json"
        r"|cargo|gradle|go\.mod|gemfile|makefile|cmake|mise/|KeyError|\.(py|js|ts|rs|go|rb|java)$",
        re.I,
    )
    globs = ("checks/**/*.py", "sandbox/*.py", "sandbox/backends/*.py", "git/artifacts.py")
    modules = [path for glob in globs for path in PACKAGE.glob(glob)]
    named = [
        (path.name, node.value)
        for path in modules
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and tools.search(str(node.value))
    ]
    assert named == []
