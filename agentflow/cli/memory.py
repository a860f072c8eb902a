"""`memory list` and `forget`: what runs have stored about this repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentflow.cli import workplace
from agentflow.cli.output import print_json, say, table
from agentflow.cli.words import count
from agentflow.core.errors import AgentflowError, InputError

if TYPE_CHECKING:
    from agentflow.memory.backends import Backend, Memory

app = typer.Typer(help="List and forget this repository's memories.", no_args_is_help=True)

SHORT_ID_CHARS = 8
Kind = Annotated[
    Literal["local", "hosted"] | None,
    typer.Option("--memory", metavar="local|hosted", help="Which store (as in the settings)."),
]


@app.command("list")
def list_memories(
    kind: Kind = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the memories, newest first."""
    with _store(kind) as store:
        memories = sorted(store.all(), key=lambda memory: memory.created, reverse=True)
    if as_json:
        print_json([asdict(memory) for memory in memories])
    elif memories:
        rows = [(it.id[:SHORT_ID_CHARS], it.created[:10], it.text) for it in memories]
        table(rows, ["Id", "Stored", "Memory"])
    else:
        say("This repository has no memories.")


@app.command()
def forget(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="Ids, or unique prefixes.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of this repository's.")] = False,
    kind: Kind = None,
) -> None:
    """Delete memories."""
    if bool(ids) == everything:
        raise InputError(
            "Name the memories to forget, or give --all.", "`agentflow memory list` has the ids."
        )
    with _store(kind) as store:
        known = store.all()
        chosen = {_find(prefix, known) for prefix in ids} if ids else set(known)
        for memory in chosen:
            store.delete(memory.id)
    say(f"Forgot {count(len(chosen), 'memory', 'memories')}.")


def _find(prefix: str, known: "list[Memory]") -> "Memory":
    found = [memory for memory in known if prefix and memory.id.startswith(prefix)]
    if len(found) != 1:
        cause = f"{'More than one' if found else 'No'} memory has an id that begins {prefix!r}."
        raise InputError(cause, "`agentflow memory list` shows the ids.")
    return found[0]


@contextmanager
def _store(kind: str | None) -> "Iterator[Backend]":
    from agentflow.memory.factory import choose_backend, local_folder, memory_kind

    config = workplace.config()
    kind = kind or memory_kind(config)
    # `--memory local` may have been given to earlier runs without being in the settings.
    opener = choose_backend(
        config, "local" if kind == "off" and local_folder(config).exists() else kind
    )
    if not opener:
        raise InputError("Memory is off.", "Set MEM0_API_KEY, or run with `--memory local`.")
    try:
        yield opener()
    except AgentflowError:
        raise
    except Exception as error:
        raise AgentflowError(config.secrets.redact(f"Mem0 failed: {error}")) from error
