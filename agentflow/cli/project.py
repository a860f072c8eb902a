"""`init`, `templates`, `validate` and `trust`."""

import asyncio
from pathlib import Path
from typing import Annotated

from agentflow.cli.context import config, paths
from agentflow.cli.error_handler import UsageError
from agentflow.cli.format import count, mark
from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_inputs
from agentflow.cli.options import argument, option
from agentflow.cli.output import console, say, table
from agentflow.cli.plans import show_plan
from agentflow.cli.results import show_commands
from agentflow.core.errors import InputError
from agentflow.core.events import ignore
from agentflow.flows import starter
from agentflow.flows.load import check_flow_tools, load_flow
from agentflow.flows.templates import list_templates
from agentflow.models.registry import ModelRegistry
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.trust import accept, pending


def init(
    template: Annotated[str | None, option("NAME", "Start from a ready-made team.")] = None,
    describe: Annotated[str | None, option("TEXT", "Have the model design a team.")] = None,
    model: Annotated[str | None, option("[PROVIDER:]NAME", "The model for --describe.")] = None,
) -> None:
    """It overwrites nothing."""
    root = paths().root
    if template is not None and describe is not None:
        raise UsageError("--template and --describe each give a team.", "Choose one.")
    if (template or describe) and (root / SETTINGS_FILE).exists():
        cause = f"{SETTINGS_FILE} exists, and is never overwritten."
        raise InputError(cause, "Move it away first.", code="file_exists")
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
    models = ModelRegistry(config(model=model), ignore)
    try:
        with console(err=True).status("Designing the team"):
            return await starter.design_team(models.get(), description, models.config.paths.root)
    finally:
        await models.close()


def templates() -> None:
    table(((name, "bold"), description) for name, description in list_templates().items())
    show_commands([("agentflow init --template NAME", "write it as agentflow.yaml")])


def validate(
    file: FlowArgument = None,
    config: FlowOption = None,
    inputs: Annotated[str | None, option("JSON", "Check these inputs too.")] = None,
) -> None:
    """With no FILE, it checks this repository's agentflow.yaml."""
    path = flow_file(file, config) if file or config else paths().root / SETTINGS_FILE
    flow = load_flow(path, paths=paths())
    check_flow_tools(flow, paths())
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
        Path | None, argument("FILE", "A flow or team, so that HTTP and MCP may start it.")
    ] = None,
) -> None:
    """Settings need your trust if they start a program outside the sandbox, loosen the sandbox
    or move the model's endpoint. They need it again when they change."""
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
