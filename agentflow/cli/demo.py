"""`demo`."""

import shlex

import typer

from agentflow.cli.error_handler import FAILED
from agentflow.cli.options import AsJson, Verbose
from agentflow.cli.output import console, say
from agentflow.cli.results import show_commands
from agentflow.cli.start import wait_for

_SECONDS_TO_WATCH_A_REPLY = 0.6


def demo(as_json: AsJson = False, verbose: Verbose = False) -> None:
    """The demo works in a temporary folder, and uses no network and none of your settings."""
    from agentflow.demo.setup import demo_run

    pause = _SECONDS_TO_WATCH_A_REPLY if console(as_json).is_terminal else 0
    with demo_run(pause) as run:
        real = "The engine, worktrees and tests are real."
        say(("The model's replies are prerecorded. ", "bold"), real, "\n", err=as_json)
        report = wait_for(run, verbose=verbose, as_json=as_json)
    commands = [
        (f"cd {shlex.quote(run.state.start.folder)}", "look at the result"),
        (f"git log -p {report['branch']}", "one commit for each task"),
        ("AGENTFLOW_HOME=../state agentflow logs", "every step"),
    ]
    show_commands(commands, err=as_json)
    say("\nNext, in your own repository: ", ("agentflow init", "cyan"), err=as_json)
    if report["status"] != "succeeded":
        raise typer.Exit(FAILED)
