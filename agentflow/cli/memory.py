"""`memory list` and `forget`: what runs have stored about this repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from agentflow.cli import context
from agentflow.cli.error_handler import UsageError
from agentflow.cli.format import count
from agentflow.cli.options import AsJson, argument, flag, option
from agentflow.cli.output import print_json, say, table
from agentflow.core.errors import AgentflowError, InputError
from agentflow.memory.backends import Memory, MemoryBackend
from agentflow.memory.factory import choose_backend, local_folder, memory_kind

app = typer.Typer(help="List and forget this repository's memories.", no_args_is_help=True)

SHORT_ID_CHARS = 8
_LIST_THE_IDS = "`agentflow memory list` shows the ids."
Kind = Annotated[
    Literal["local", "hosted"] | None,
    option("local|hosted", "The store to use. Default: the one in the settings.", "--memory"),
]


@app.command("list")
def list_memories(kind: Kind = None, as_json: AsJson = False) -> None:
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
    ids: Annotated[list[str] | None, argument("ID...", "Ids, or unique prefixes.")] = None,
    everything: Annotated[bool, flag("--all", "Forget all of this repository's memories.")] = False,
    kind: Kind = None,
) -> None:
    """Delete memories."""
    if bool(ids) == everything:
        raise UsageError("Name the memories to forget, or give --all.", _LIST_THE_IDS)
    with _store(kind) as store:
        known = store.all()
        chosen = {_find(prefix, known) for prefix in ids} if ids else set(known)
        for memory in chosen:
            store.delete(memory.id)
    say(f"Forgot {count(len(chosen), 'memory', 'memories')}.")


def _find(prefix: str, known: list[Memory]) -> Memory:
    found = [memory for memory in known if prefix and memory.id.startswith(prefix)]
    if len(found) != 1:
        cause = f"{'More than one' if found else 'No'} memory has an id that begins {prefix!r}."
        raise InputError(cause, _LIST_THE_IDS, code="unknown_memory")
    return found[0]


@contextmanager
def _store(kind: str | None) -> Iterator[MemoryBackend]:
    config = context.config()
    kind = kind or memory_kind(config)
    # `--memory local` may have been given to earlier runs without being in the settings.
    if kind == "off" and local_folder(config).exists():
        kind = "local"
    if not (opener := choose_backend(config, kind)):
        cure = "Set MEM0_API_KEY, or run with `--memory local`."
        raise InputError("Memory is off.", cure, code="memory_off")
    try:
        yield opener()
    except AgentflowError:
        raise
    except Exception as error:
        cause = config.secrets.redact(f"Mem0 failed: {error}")
        raise AgentflowError(cause, code="memory_failed") from error
