"""The one place where a failure becomes a message and an exit status."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import typer

from agentflow import __version__
from agentflow.cli.streams import ignore_broken_pipes, plain
from agentflow.core.errors import AgentflowError, InputError

FAILED, BAD_INPUT, CTRL_C = 1, 2, 130


class UsageError(InputError):
    """Arguments or options that are missing, malformed or contradict each other."""

    code = "bad_usage"


def handle_errors(command: Callable[[], int | None]) -> int:
    ignore_broken_pipes()
    try:
        return command() or 0
    except (KeyboardInterrupt, typer.Abort):
        return CTRL_C
    except AgentflowError as error:
        print_error(error.cause, error.cure, error.code)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        if context and error.format_message() == context.get_help():  # A bare group of commands.
            typer.echo(context.get_help())
            return BAD_INPUT
        path = context.command_path if context else "agentflow"
        print_error(error.format_message(), f"See `{path} --help`.", UsageError.code)
        return BAD_INPUT
    except Exception as error:
        _report_crash(error)
        return FAILED


def print_error(cause: str, cure: str, code: str) -> None:
    label = typer.style("Error:", fg="red", bold=True)
    typer.echo(f"{label} {plain(cause).rstrip()} [{code}]\n{plain(cure)}".rstrip(), err=True)


def _report_crash(error: Exception) -> None:
    import tempfile
    import traceback

    redact = _redactor()
    cause = redact(f"{type(error).__name__}: {error}")
    facts = f"agentflow {__version__}, Python {sys.version} on {sys.platform}\n{sys.argv[1:]}\n\n"
    log = redact(facts + "".join(traceback.format_exception(error)))
    try:
        descriptor, path = tempfile.mkstemp(prefix="agentflow-crash-", suffix=".log")
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(log)
    except OSError:
        print_error(cause, log, "crashed")
    else:
        print_error(cause, f"agentflow did not expect this. The details are in {path}", "crashed")


def _redactor() -> Callable[[str], str]:
    from agentflow.core.secrets import Secrets
    from agentflow.settings.paths import locate
    from agentflow.settings.secret_sources import find_secrets
    from agentflow.settings.secrets import named_secrets

    with suppress(AgentflowError, OSError):
        return find_secrets(locate(Path.cwd(), os.environ).root, os.environ, {}).redact
    return Secrets(named_secrets([os.environ]).values()).redact
