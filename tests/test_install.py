"""The wheel, installed with no extras in an environment of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from tests.memory.service import Mem0Service
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files
from tests.support.runs import task, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
UV = uv.find_uv_bin()
PINS = {"UV_CONSTRAINT": str(ROOT / "constraints.txt")}
WORK = by_task({None: [plan(task("a")), "Done."], "a": [write("a.txt", "a"), "Wrote it."]})


def script(request):
    return call("ready") if request.tools == ["ready"] else WORK(request)


class Install:
    def __init__(self, folder):
        self.bin = folder / "venv/bin"
        for arguments in (
            ["build", "--wheel", "--out-dir", folder, ROOT],
            ["venv", "--python", sys.executable, folder / "venv"],
        ):
            subprocess.run([UV, *arguments], check=True, cwd=folder)
        command = [UV, "pip", "install", "--python", self.bin / "python", *folder.glob("*.whl")]
        subprocess.run(command, check=True, cwd=folder, env={**os.environ, **PINS})
        self.packages = {path.name.split("-")[0] for path in folder.glob("venv/**/*.dist-info")}

    def run(self, folder, *arguments, env):
        return subprocess.run(
            [self.bin / "agentflow", *arguments],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": "", **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return Install(tmp_path_factory.mktemp("install"))


def test_the_main_job_needs_no_extra(install, repo):
    commit_files(repo, {"agentflow.yaml": "check: test -f README.md\n"})

    with ModelServer(script) as server:
        for command in (["doctor"], ["deploy", "-t", "Write a."], ["apply"], ["mcp", "list"]):
            done = install.run(repo, *command, env=server.env)
            assert done.returncode == 0, done.stdout + done.stderr

    assert (repo / "a.txt").read_text() == "a"
    assert "anthropic" in install.packages
    assert not install.packages & {"mem0ai", "numpy", "grpcio", "temporalio"}


def test_only_the_modules_of_an_extra_import_it(install, tmp_path):
    code = """
import importlib, pkgutil, agentflow
for module in pkgutil.walk_packages(agentflow.__path__, "agentflow.", lambda name: None):
    if not module.name.endswith("__main__") and ".scripts." not in module.name:
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            print(error.name.partition(".")[0])
"""
    missing = subprocess.check_output([install.bin / "python", "-Ic", code], text=True)
    assert set(missing.split()) == {"temporalio", "opentelemetry"}


def test_memory_names_the_command_that_adds_it(tmp_path_factory, repo):
    install = Install(tmp_path_factory.mktemp("memory"))
    deploy = ("deploy", "-t", "Write a.", "--json")

    with ModelServer(script) as server, Mem0Service() as service:
        env = {**server.env, **service.env}
        for arguments in (["memory", "list"], [*deploy, "--memory=hosted"]):
            refused = install.run(repo, *arguments, env=env)
            assert (refused.returncode, "[missing_extra]" in refused.stderr) == (2, True)
        command = re.search("Add it with: (.*)", refused.stderr)[1]
        report = json.loads(install.run(repo, *deploy, env=env).stdout)
        assert report["status"] == "succeeded" and command in report["warnings"][-1]
        assert command in install.run(repo, "doctor", env=env).stdout

        path = f"{Path(UV).parent}:{os.environ['PATH']}"
        subprocess.run(command, shell=True, check=True, env={**os.environ, **PINS, "PATH": path})
        install.run(repo, *deploy, env=env)
        assert "Wrote it." in install.run(repo, "memory", "list", env=env).stdout
