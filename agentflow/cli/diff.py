"""`diff`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from agentflow.cli.context import repository, run_and_tasks, runs
from agentflow.cli.error_handler import UsageError
from agentflow.cli.options import argument, flag
from agentflow.cli.output import page, say, text
from agentflow.core.report import base_and_branch
from agentflow.git.command import ANY_STATUS
from agentflow.git.run_diff import APPLICABLE, READABLE, STAT, RunDiff

if TYPE_CHECKING:
    from agentflow.git.repository import Repository

_DIFF_STYLES = (
    (("diff --git ", "+++ ", "--- "), "bold"),
    ("@@", "cyan"),
    ("+", "green"),
    ("-", "red"),
)


def diff(
    names: Annotated[
        list[str] | None,
        argument("RUN TASK -- PATH...", "Each is optional. Default: all of the newest run."),
    ] = None,
    stat: Annotated[bool, flag("--stat", "Only list the files.")] = False,
) -> None:
    """With no task, this shows what `apply` would add to your checkout now. When piped, the output
    is a patch for `git apply`."""
    # The parser drops the `--`.
    paths = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    given = names or []
    run, tasks = run_and_tasks(given[: len(given) - len(paths)])
    if len(tasks) > 1:
        raise UsageError(f"Unexpected argument {tasks[1]!r}.", "Paths go after `--`.")
    store = runs()
    stored = store.find(run)
    base_and_branch(stored.recorded_report())  # A run in place may have no repository.
    found = RunDiff.of(repository(), store, stored, tasks[0] if tasks else None)
    form = STAT if stat else READABLE if sys.stdout.isatty() else APPLICABLE
    patch = found.patch(form, paths, Path.cwd())
    if form is APPLICABLE:
        sys.stdout.buffer.write(patch)
    elif stat:
        for line in patch.decode(errors="replace").splitlines():
            say(line)
    elif patch:
        lines = patch.decode(errors="replace").split("\n")[:-1]
        coloured = ((line.removesuffix("\r") + "\n", _diff_style(line)) for line in lines)
        page(text(*coloured), _pager(found.repo))
    if note := found.note or ("No change is in those paths." if paths and not patch else ""):
        say((note, "yellow"), err=True)


def _pager(repo: "Repository") -> str:
    """The command that git would use, or `cat` for none."""
    own = repo.git.run("config", "pager.diff", accept=ANY_STATUS).line
    if own.lower() in ("false", "no", "off", "0"):
        return "cat"
    if own.lower() in ("", "true", "yes", "on", "1") or "GIT_PAGER" in os.environ:
        return repo.git.run("var", "GIT_PAGER", accept=ANY_STATUS).line or "cat"
    return own


def _diff_style(line: str) -> str:
    return next((style for starts, style in _DIFF_STYLES if line.startswith(starts)), "")
