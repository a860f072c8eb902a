"""The table of commands. Only the module of the command that was typed is imported."""

import atexit
import gc
import inspect
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from agentflow import __version__
from agentflow.cli.error_handler import handle_errors
from agentflow.cli.help import tidy_help

# Under each heading of `--help`: a command's name, its function or Typer app, and its summary.
COMMANDS = {
    "Do work": {
        "deploy": ("start:deploy", "Plan a task, run agents on it, and test the result."),
        "run": ("start:run", "Run a flow or team file."),
        "resume": ("start:resume", "Continue an interrupted run."),
        "demo": ("demo:demo", "Watch a run on a sample project, with no API key."),
        "eval": ("evals:evaluate", "Compare models, teams and worker counts."),
        "worker": ("worker:worker", "Start a remote worker for a Temporal server."),
    },
    "Watch and control": {
        "status": ("history:status", "List this repository's runs, or show one."),
        "logs": ("history:logs", "Show what happened in a run."),
        "send": ("control:send", "Send a message to a running worker or the supervisor."),
        "approve": ("control:approve", "Approve or decline what a run is waiting for."),
        "answer": ("control:answer", "Answer a run's question with text."),
        "stop": ("control:stop", "Interrupt a live run. It can be resumed."),
        "dashboard": ("serve:dashboard", "Watch and start runs in the browser."),
        "serve": ("serve:serve", "Serve the HTTP API, the dashboard and MCP."),
    },
    "Review and take the result": {
        "diff": ("diff:diff", "Show the changes of a run, or of one task."),
        "open": ("changes:open_result", "Print the path of a worktree with the result."),
        "retry": ("reopen:retry", "Try failed tasks again, or correct a merged one."),
        "drop": ("reopen:drop", "Remove a task from the result."),
        "rebase": ("reopen:rebase", "Move the result onto your current branch."),
        "apply": ("changes:apply", "Merge a run's result into the current branch."),
        "pr": ("changes:pull_request", "Open the run's pull request, or update it."),
        "clean": ("clean:clean", "Remove the worktrees and branches of past runs."),
    },
    "Set up": {
        "init": ("init:init", "Choose a model or an installed agent, and try it."),
        "templates": ("project:templates", "List the teams that `init --template` can write."),
        "validate": ("project:validate", "Check a flow, a team or the settings."),
        "trust": ("project:trust", "Trust this repository's settings."),
        "doctor": ("doctor:doctor", "Check that everything a run needs is in place."),
        "mcp": ("mcp:app", "List, install and call MCP servers."),
        "memory": ("memory:app", "List and forget this repository's memories."),
    },
}
_HELP = ["-h", "--help"]
_BY_NAME = {name: entry for section in COMMANDS.values() for name, entry in section.items()}


def _load(name: str) -> Any:
    target, summary = _BY_NAME[name]
    module, _, attribute = target.partition(":")
    found = getattr(import_module(f"agentflow.cli.{module}"), attribute)
    # Help is plain, since Rich's takes longer to import than all else that `--help` does.
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name)
    else:
        holder.command(name, help=f"{summary}\n\n{inspect.getdoc(found) or ''}")(found)
    return _skip_needless_conversion(tidy_help(typer.main.get_group(holder).commands[name]))


def _skip_needless_conversion(command: Any) -> Any:
    """Typer imports pydantic to convert any value, even an absent one. That is half of `status`."""

    def process(parameter: Any, convert: Any, context: Any, value: Any) -> Any:
        return value if value is None or parameter.metavar == "RUN" else convert(context, value)

    for parameter in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if not parameter.required:
            parameter.process_value = partial(process, parameter, parameter.process_value)
    return command


class _LazyGroup(TyperGroup):
    """Holds only names and summaries, which is all that help and completion ask for."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for name, (_, summary) in _BY_NAME.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, _load(name) if name else None, rest

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _BY_NAME))
        for heading, section in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), section[name][1]) for name in section])


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run coding agents in parallel and get one tested branch.

    Try `agentflow demo`. Then run `agentflow init` once, and `agentflow deploy -t "TASK"` in a
    repository.
    """
    if version or not context.invoked_subcommand:
        typer.echo(f"agentflow {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> int:
    # The libraries make a great many lasting objects, which the collector would go through
    # again and again while they are imported, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": _HELP})
    app.callback(cls=_LazyGroup, invoke_without_command=True)(_root)
    command = _skip_needless_conversion(typer.main.get_command(app))
    return handle_errors(lambda: command.main(prog_name="agentflow", standalone_mode=False))
