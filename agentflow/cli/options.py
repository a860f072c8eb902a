"""The options that several commands share."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated, Any

import typer

from agentflow.cli.error_handler import UsageError


def option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **limits)


def flag(name: str, help: str, *names: str) -> Any:
    return typer.Option(*names, name, help=help)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


RUN_HELP = "A run's id, or its start or last part."
RunArgument = Annotated[str | None, argument("RUN", f"{RUN_HELP} Default: the newest.")]
AsJson = Annotated[bool, flag("--json", "Print the result as JSON.")]
Verbose = Annotated[bool, flag("--verbose", "Show every step.", "-v")]
Network = Annotated[bool, flag("--network", "Let sandboxed commands use the network.")]
NoSandbox = Annotated[bool, flag("--no-sandbox", "Run commands without the sandbox.")]


def sandbox_settings(no_sandbox: bool) -> dict[str, Any]:
    return {"sandbox": {"enabled": False}} if no_sandbox else {}


@dataclass(frozen=True)
class RunOptions:
    """An option that has its default was not given, so the settings files decide."""

    count: Annotated[
        int | None, option("N", "How many workers run at once. Default: 4.", "-n", "--count", min=1)
    ] = None
    model: Annotated[str | None, option("[PROVIDER:]NAME", "The model to use.")] = None
    effort: Annotated[str | None, option("low|medium|high", "Reasoning effort.")] = None
    agent: Annotated[
        str | None, option("NAME", "The role or external agent that does the tasks.")
    ] = None
    check: Annotated[str | None, option("CMD", "The test command. Default: detected.")] = None
    no_check: Annotated[bool, flag("--no-check", "Merge without running tests.")] = False
    setup: Annotated[str | None, option("CMD", "The install command. Default: detected.")] = None
    protect: Annotated[list[str] | None, option("GLOB", "Paths that no task may change.")] = None
    attempts: Annotated[
        str | None, option("N|AGENT,…", "Try each task N times or with each agent. Keep the best.")
    ] = None
    review_plan: Annotated[
        bool | None, flag("--review-plan/--no-review-plan", "Ask for your approval of the plan.")
    ] = None
    ask: Annotated[
        bool | None,
        flag("--ask/--no-ask", "Let agents wait for your answers. Default: on in a terminal."),
    ] = None
    include_uncommitted: Annotated[
        bool, flag("--include-uncommitted", "Start from the working tree, not HEAD.")
    ] = False
    timeout: Annotated[
        float | None,
        option("MINUTES", "The run's time limit, or 0 for none. Default: 10 without progress."),
    ] = None
    max_tokens: Annotated[int | None, option("N", "The run's token limit.")] = None
    max_cost: Annotated[float | None, option("DOLLARS", "The run's cost limit.")] = None
    max_tasks: Annotated[
        int | None, option("N", "The most tasks that models may create. Default: 50.")
    ] = None
    max_rounds: Annotated[int | None, option("N", "The most rounds for a task. Default: 20.")] = (
        None
    )
    iterations: Annotated[int | None, option("N", "Model calls per round. Default: 5.")] = None
    context_window: Annotated[int | None, option("TOKENS", "The model's context size.")] = None
    memory: Annotated[
        str | None,
        option(
            "off|local|hosted", "Remember runs with Mem0. Default: hosted if MEM0_API_KEY is set."
        ),
    ] = None
    network: Network = False
    no_sandbox: NoSandbox = False
    temporal: Annotated[str | None, option("ADDRESS", "Run tasks on Temporal workers.")] = None
    remote: Annotated[str | None, option("GIT_URL", "The git remote shared with them.")] = None
    apply: Annotated[bool, flag("--apply", "On success, merge into the current branch.")] = False
    pr: Annotated[bool, flag("--pr", "On success, push and open a pull request.")] = False
    json: Annotated[bool, flag("--json", "Print only the JSON report on stdout.")] = False
    dashboard: Annotated[bool, flag("--dashboard", "Show the run in the browser too.")] = False
    verbose: Verbose = False

    def settings(self) -> dict[str, Any]:
        """The options that were given and are settings, as `Project` takes them."""
        from agentflow.settings.schema import Settings

        given = {
            name: value
            for name, value in vars(self).items()
            if name in Settings.model_fields and value is not getattr(RunOptions, name)
        }
        if (attempts := self.attempts) is not None:
            names = [name.strip() for name in attempts.split(",")]
            given["attempts"] = int(attempts) if re.fullmatch(r"-?\d+", attempts) else names
        if self.no_check:
            if "check" in given:
                raise UsageError("--check and --no-check contradict each other.", "Use only one.")
            given["check"] = False
        if self.network:
            given.setdefault("sandbox", {})["network"] = True
        if self.no_sandbox:
            given.setdefault("sandbox", {})["enabled"] = False
        return given


def with_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of RunOptions in place of the command's first parameter."""
    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(RunOptions).parameters.values()

    @wraps(command)
    def call(**values: Any) -> None:
        options = RunOptions(**{field.name: values.pop(field.name) for field in fields(RunOptions)})
        command(options, **values)

    call.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return call
