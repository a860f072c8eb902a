import json

import pytest

from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task


class EvalFolder:
    """A folder with an eval file, and the real command."""

    def __init__(self, folder, temporary):
        self.folder = folder
        self.temporary = temporary
        self.env = {"TMPDIR": str(temporary)}
        self.requests = []

    def write(self, *cases, **rest):
        (self.folder / "eval.json").write_text(json.dumps({"cases": cases, **rest}, indent=1))

    def run(self, script, *options, env=None):
        script = by_task(script) if isinstance(script, dict) else script
        with ModelServer(script) as server:
            done = self.offline(*options, env={**server.env, **(env or {})})
        self.requests = server.requests
        return done

    def offline(self, *options, env=None):
        done = agentflow(self.folder, "eval", "eval.json", *options, env=self.env | (env or {}))
        assert not list(self.temporary.glob("agentflow-*"))
        if "--json" in options and done.stdout:
            done.report = json.loads(done.stdout)
        return done


@pytest.fixture
def evals(tmp_path):
    for name in ("evals", "tmp"):
        (tmp_path / name).mkdir()
    return EvalFolder(tmp_path / "evals", tmp_path / "tmp")
