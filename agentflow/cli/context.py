"""The repository that a command was typed in. Its heavier parts are imported on first use."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from agentflow.cli.output import say
from agentflow.cli.streams import can_ask
from agentflow.settings.paths import Paths, locate
from agentflow.store.runs import RunStore

if TYPE_CHECKING:
    from agentflow.api import Project
    from agentflow.git.repository import Repository
    from agentflow.settings.config import Config


def paths() -> Paths:
    return locate(Path.cwd(), os.environ)


def runs() -> RunStore:
    from agentflow.git.stale_verdicts import open_runs

    return open_runs(paths(), os.environ, _warn_once)


def run_and_tasks(names: list[str]) -> tuple[str | None, list[str]]:
    """The run may be left out before tasks of the newest."""
    if not names:
        return None, names
    newest = [task["id"] for run in runs().all()[:1] for task in run.recorded_report()["tasks"]]
    if names[0] in newest:
        return None, names
    return names[0], names[1:]


@cache
def _warn_once(warning: str) -> None:
    say(("Warning: ", "bold yellow"), warning, err=True)


def config(*, ask: bool = True, **options: Any) -> "Config":
    from agentflow.settings.load import load_config

    return load_config(Path.cwd(), options=options, confirm=confirm_trust if ask else None)


def open_project(**settings: Any) -> "Project":
    from agentflow.api import Project

    return Project(Path.cwd(), confirm=confirm_trust, **settings)


def repository() -> "Repository":
    from agentflow.git.repository import Repository

    return Repository.open(paths(), os.environ)


def confirm_trust(reasons: list[str]) -> bool:
    if not can_ask():
        return False
    say(("This repository's settings ask for your trust:", "bold yellow"), err=True)
    for reason in reasons:
        say("  - ", reason, err=True)
    return typer.confirm("Trust them?", err=True)
