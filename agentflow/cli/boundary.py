"""The one place where a failure becomes a message and an exit status."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import typer

from agentflow import __version__
from agentflow.cli.streams import outlive_readers, plain
from agentflow.core.errors import AgentflowError, InputError

FAILED, BAD_INPUT, CTRL_C = 1, 2, 130


def guarded(command: Callable[[], int | None]) -> int:
    outlive_readers()
    try:
        return command() or 0
    except (KeyboardInterrupt, typer.Abort):
        return CTRL_C
    except AgentflowError as error:
        complain(error.cause, error.cure)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        if context and error.format_message() == context.get_help():  # A bare group of commands.
            typer.echo(context.get_help())
            return BAD_INPUT
        path = context.command_path if context else "agentflow"
        complain(error.format_message(), f"See `{path} --help`.")
        return BAD_INPUT
    except Exception as error:
        _report_crash(error)
        return FAILED


def complain(cause: str, cure: str = "") -> None:
    label = typer.style("Error:", fg="red", bold=True)
    typer.echo(f"{label} {plain(cause)}\n{plain(cure)}".rstrip(), err=True)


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
        complain(cause, log)
    else:
        complain(cause, f"agentflow did not expect this. The details are in {path}")


def _redactor() -> Callable[[str], str]:
    from agentflow.core.secrets import Secrets
    from agentflow.settings.paths import locate
    from agentflow.settings.secret_sources import find_secrets
    from agentflow.settings.secrets import named_secrets

    with suppress(AgentflowError, OSError):
        return find_secrets(locate(Path.cwd(), os.environ).root, os.environ, {}).redact
    return Secrets(named_secrets([os.environ]).values()).redact
