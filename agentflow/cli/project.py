"""`templates`, `validate` and `trust`."""

from pathlib import Path
from typing import Annotated

from agentflow.cli.context import paths
from agentflow.cli.format import count, mark
from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_inputs
from agentflow.cli.options import argument, option
from agentflow.cli.output import say, table
from agentflow.cli.plans import show_plan
from agentflow.cli.results import show_commands
from agentflow.flows.load import check_flow_tools, load_flow
from agentflow.flows.templates import list_templates
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.trust import accept, pending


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
        Path | None, argument("FILE", "A flow or team that HTTP and MCP clients may then start.")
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
