"""Sets up the demo's repository and starts its run."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentflow.api import Project, Run
from agentflow.core.errors import InputError
from agentflow.demo.replies import Replies, serving
from agentflow.git.command import Git
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.files import read_yaml
from agentflow.settings.load import load_config

GOAL = "Add discount codes, sales tax and a printed receipt to the cart"
_HERE = Path(__file__).parent


@contextmanager
def demo_run(pause: float) -> Iterator[Run]:
    """Yield a run to wait for. Each reply takes `pause` seconds. Its state is in ../state."""
    folder = Path(tempfile.mkdtemp(prefix="agentflow-demo-"))
    try:
        with _start(folder / "shop", _environment(folder / "state"), pause) as run:
            yield run
    except (InputError, KeyboardInterrupt):
        shutil.rmtree(folder, ignore_errors=True)
        raise


@contextmanager
def _start(repository: Path, environ: dict[str, str], pause: float) -> Iterator[Run]:
    _make_repository(repository, environ)
    replies = Replies(read_yaml(_HERE / "replies.yaml"), pause)
    with serving(replies) as url:
        project = Project(
            repository,
            environ=environ,
            model="openai:prerecorded",
            base_url=url,
            setup=False,
            sandbox={"enabled": _has_sandbox(repository, environ)},
        )
        run = project.deploy(GOAL)
        replies.has_ended = lambda task: run.state.tasks[task].settled
        yield run


def _environment(state: Path) -> dict[str, str]:
    """None of the user's keys or settings, and a `python3` that is known to exist."""
    path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    return {
        "PATH": os.pathsep.join(path),
        "HOME": str(Path.home()),
        "AGENTFLOW_HOME": str(state),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }


def _make_repository(folder: Path, environ: dict[str, str]) -> None:
    git = Git.find(folder, environ).with_settings(
        ["user.name=agentflow", "user.email=demo@invalid"]
    )
    for name, text in read_yaml(_HERE / "project.yaml").items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    git.run("init", "--initial-branch=main")
    git.run("add", "--force", ".")
    git.run("commit", "--message=Add a shopping cart")


def _has_sandbox(folder: Path, environ: dict[str, str]) -> bool:
    """The demo runs only its own commands, so it is safe with no sandbox. The run says so."""
    try:
        create_sandbox(load_config(folder, environ=environ))
    except InputError:
        return False
    return True
