"""Printing. Strings that pass through here are never read as markup or as terminal escapes."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cache

from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from agentflow.cli.streams import plain, reserve_stdout

Part = str | tuple[str, str] | Text  # The pair is text and its style.


@cache
def console(err: bool = False) -> Console:
    theme = Theme({"markdown.code": "cyan"})  # Rich's own is on black, whatever the terminal's.
    return Console(stderr=err, theme=theme, markup=False, highlight=False, emoji=False)


def text(*parts: Part) -> Text:
    joined = Text()
    for part in parts:
        if isinstance(part, Text):
            joined.append_text(part)
        else:
            words, style = (part, "") if isinstance(part, str) else part
            joined.append(plain(words), style)
    return joined


def say(*parts: Part, err: bool = False) -> None:
    """Print a line that no wrapping breaks, so that it can be copied and searched."""
    if console(err).is_terminal:
        console(err).print(text(*parts), soft_wrap=True)
    else:
        console(err).file.write(text(*parts).plain + "\n")


def page(content: Text, pager: str) -> None:
    """Show it through `pager`, a shell command, with the settings that git gives one."""
    import pydoc

    is_missing = pager.isidentifier() and not shutil.which(pager)
    if pager == "cat" or is_missing:
        console().print(content, soft_wrap=True, end="")
        return
    with console().capture() as captured:
        console().print(content, soft_wrap=True, end="")
    os.environ.update({"LESS": "FRX", "LV": "-c"} | dict(os.environ))
    pydoc.pipepager(captured.get(), pager)


def table(
    rows: Iterable[Sequence[Part]],
    headings: Sequence[str] = (),
    *,
    wrap: bool = True,
    err: bool = False,
) -> None:
    """Print columns. On a terminal the last one wraps or is cut; in a pipe a row is a line."""
    lines = [[text(cell) for cell in row] for row in rows]
    if not lines:
        return
    if headings:
        lines.insert(0, [text((heading, "dim")) for heading in headings])
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)][:-1]
    if not console(err).is_terminal:
        for *cells, last in lines:
            padded = [cell.plain.ljust(width) for cell, width in zip(cells, widths, strict=True)]
            say("  ".join([*padded, " ".join(last.plain.splitlines())]).rstrip(), err=err)
        return
    grid = Table.grid(padding=(0, 2), expand=True)
    for width in widths:
        grid.add_column(width=min(width, console(err).width // 2), overflow="fold")
    grid.add_column(ratio=1, no_wrap=not wrap, overflow="fold" if wrap else "ellipsis")
    for line in lines:
        grid.add_row(*line)
    console(err).print(grid)


def print_json(value: object) -> None:
    stdout = reserve_stdout()
    # Indenting takes Python's slow encoder, so only a person gets it.
    stdout.write(json.dumps(value, indent=2 if stdout.isatty() else None) + "\n")
