"""`init`, `templates`, `validate` and `trust`."""

from pathlib import Path
from typing import Annotated

import typer

from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_inputs
from agentflow.cli.output import console, say, table
from agentflow.cli.plans import show_plan
from agentflow.cli.results import show_commands
from agentflow.cli.words import count, mark
from agentflow.cli.workplace import config, paths
from agentflow.core.errors import InputError
from agentflow.core.events import ignore


def init(
    template: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start from a ready-made team.")
    ] = None,
    describe: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Have the model design a team.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="[PROVIDER:]NAME", help="The model for --describe.")
    ] = None,
) -> None:
    """It overwrites nothing."""
    import asyncio

    from agentflow.flows import starter
    from agentflow.settings.layers import SETTINGS_FILE

    root = paths().root
    if template is not None and describe is not None:
        raise InputError("--template and --describe each give a team.", "Choose one.")
    if (template or describe) and (root / SETTINGS_FILE).exists():
        raise InputError(
            f"{SETTINGS_FILE} exists, and is never overwritten.", "Move it away first."
        )
    team = None if describe is None else asyncio.run(_design(describe, model))
    started = starter.init(root, template, team)
    for path in started.written:
        say(mark("succeeded"), f" Wrote {path.name}")
    for path in started.kept:
        say(mark("pending"), f" Kept {path.name}, which was there already")
    has_keys = (root / ".env").exists()
    first = [] if has_keys else [("cp .env.example .env", "add a key; keep it out of git")]
    then = [("agentflow doctor", "check the set-up"), ('agentflow deploy -t "TASK"', "start a run")]
    show_commands(first + then)


async def _design(description: str, model: str | None) -> str:
    from agentflow.flows.starter import design_team
    from agentflow.models.registry import ModelRegistry

    models = ModelRegistry(config(model=model), ignore)
    try:
        with console(err=True).status("Designing the team"):
            return await design_team(models.get(), description)
    finally:
        await models.close()


def templates() -> None:
    from agentflow.flows.templates import list_templates

    table(((name, "bold"), description) for name, description in list_templates().items())
    show_commands([("agentflow init --template NAME", "write it as agentflow.yaml")])


def validate(
    file: FlowArgument = None,
    config: FlowOption = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="JSON", help="Check these inputs too.")
    ] = None,
) -> None:
    """With no FILE, it checks this repository's agentflow.yaml."""
    from agentflow.flows.load import load_flow
    from agentflow.settings.layers import SETTINGS_FILE

    path = flow_file(file, config) if file or config else paths().root / SETTINGS_FILE
    flow = load_flow(path, paths=paths())
    if inputs is not None:
        load_flow(path, read_inputs(inputs))
    roles = len(flow.settings.get("agents", ()))
    team = f"a team of {count(roles, 'role')}" if roles else "settings, with no roles or tasks"
    holds = count(len(flow.tasks), "task") if flow.tasks else team
    say(mark("succeeded"), f" {path} is valid: {holds}.")
    if flow.tasks:
        say()
        show_plan(flow.tasks)


def trust(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A flow or team, so that HTTP and MCP may start it."),
    ] = None,
) -> None:
    """They need it if they start a program outside the sandbox, loosen it or move the model's
    endpoint, and need it again when they change."""
    from agentflow.settings.trust import accept, pending

    if file:
        from agentflow.server.flows import accept_flow

        reasons = accept_flow(paths(), str(file.absolute()))
    elif reasons := pending(paths()):
        accept(paths())
    if not reasons:
        say("Nothing here is waiting for your trust.")
        return
    say(mark("succeeded"), " Trusted, until they change:")
    for reason in reasons:
        say("  - ", reason)
