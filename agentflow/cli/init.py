"""`init`."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agentflow.cli.choose_model import Choice, choose
from agentflow.cli.context import config, paths
from agentflow.cli.doctor import FIRST_RUN, examine_set_up
from agentflow.cli.error_handler import FAILED, UsageError
from agentflow.cli.format import mark
from agentflow.cli.options import option
from agentflow.cli.output import console, say
from agentflow.cli.results import show_commands
from agentflow.cli.streams import can_ask
from agentflow.core.errors import InputError
from agentflow.core.events import ignore
from agentflow.flows import starter
from agentflow.flows.team_drafts import draft_team
from agentflow.settings.application_keys import prefer_stored_keys
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.load import load_config
from agentflow.settings.user_files import save_user_files
from agentflow.settings.variables import read_dotenv, read_stored_keys


def init(
    template: Annotated[str | None, option("NAME", "Write a ready-made team instead.")] = None,
    describe: Annotated[str | None, option("TEXT", "Have the model design a team.")] = None,
    model: Annotated[str | None, option("[PROVIDER:]NAME", "The model to use.")] = None,
) -> None:
    """On a terminal it asks, and stores the answers in your own settings, outside the repository.

    Off a terminal, or for a team, it writes .env.example and agentflow.yaml here, and overwrites
    nothing.
    """
    if template is None and describe is None and can_ask() and sys.stdout.isatty():
        _guide(model)
    else:
        _write_starter_files(template, describe, model)


def _guide(model: str | None) -> None:
    # What is stored is for every repository, so this one's settings must have no say in it.
    with tempfile.TemporaryDirectory(prefix="agentflow-") as empty:
        own = load_config(Path(empty), options={"model": model})
        try:
            choice = choose(own)
        except (KeyboardInterrupt, typer.Abort):
            say("\nNothing was stored.")
            raise
    folder = own.paths.user_settings
    written = save_user_files(folder, choice.settings, choice.variables)
    for path in written:
        say(mark("succeeded"), f" Wrote {path}")
    if not written:
        say(mark("succeeded"), f" Your settings in {folder} stay as they are.")
    commands = _unset_overrides(choice) + _dotenv_overrides(choice)
    say("\n", ("agentflow doctor --no-tests", "bold"))
    in_repository = (paths().root / ".git").exists()
    if not examine_set_up(probe=True, tests=False, needs_repository=in_repository):
        say("\nYour choice is stored. Fix what is marked ✗, then check again:")
        show_commands([*commands, ("agentflow doctor", "check that a run can start")])
        raise typer.Exit(FAILED)
    say("\nagentflow is ready. Next:")
    if not in_repository:
        commands.append(("cd YOUR_PROJECT", "any git repository"))
    show_commands([*commands, FIRST_RUN])


def _unset_overrides(choice: Choice) -> list[tuple[str, str]]:
    """Drop the exported variables that would override the choice, and tell the user to do so."""
    exported = {name: os.environ.get(name, "").strip() for name in choice.tried}
    names = [name for name, value in exported.items() if value not in ("", choice.tried[name])]
    for name in names:
        say(("! ", "yellow"), f"Your shell sets {name} to another value, which would win.")
        del os.environ[name]
    return [(f"unset {' '.join(names)}", "also in your shell's profile")] if names else []


def _dotenv_overrides(choice: Choice) -> list[tuple[str, str]]:
    """Name the variables of the repository's `.env` that override the choice."""
    here = paths()
    try:
        dotenv = read_dotenv(here.root, os.environ)
    except InputError:
        return []  # The check that follows reports it.
    stored = read_stored_keys(here.user_settings, os.environ)
    prefer_stored_keys(dotenv, stored.data, here.root, os.environ)
    names = [
        name
        for name, tried in choice.tried.items()
        if dotenv.data.get(name, "").strip() not in ("", tried) and not os.environ.get(name)
    ]
    for name in names:
        say(("! ", "yellow"), f"This repository's .env sets {name} to another value, which wins.")
    return [("$EDITOR .env", f"remove {', '.join(names)} to use your choice here")] if names else []


def _write_starter_files(template: str | None, describe: str | None, model: str | None) -> None:
    root = paths().root
    if template is not None and describe is not None:
        raise UsageError("--template and --describe each give a team.", "Choose one.")
    if (template or describe) and (root / SETTINGS_FILE).exists():
        cause = f"{SETTINGS_FILE} exists, and is never overwritten."
        raise InputError(cause, "Move it away first.", code="file_exists")
    team = None if describe is None else _design(describe, model)
    started = starter.init(root, template, team)
    for path in started.written:
        say(mark("succeeded"), f" Wrote {path.name}")
    for path in started.kept:
        say(mark("pending"), f" Kept {path.name}, which was there already")
    is_set_up = (root / ".env").exists() or (paths().user_settings / SETTINGS_FILE).exists()
    first = [
        ("agentflow init", "on a terminal: choose a model and store its key"),
        ("cp .env.example .env", "or add a key here, and keep it out of git"),
    ]
    show_commands(
        [
            *([] if is_set_up else first),
            ("agentflow doctor", "check that a run can start"),
            FIRST_RUN,
        ]
    )


def _design(description: str, model: str | None) -> str:
    loaded = config(model=model)  # It may ask for trust, so the spinner must not be running yet.
    with console(err=True).status("Designing the team"):
        return asyncio.run(draft_team(loaded, description, ignore))
