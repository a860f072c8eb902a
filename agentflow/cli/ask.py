"""Questions at the terminal. The end of input raises `typer.Abort`."""

import re
from collections.abc import Sequence
from getpass import getpass

import typer

from agentflow.cli.output import say, table
from agentflow.cli.streams import plain

_SHOWN_NAMES = 12
# A paste can bring a terminal's markers, and the invisible characters of a web page.
_INVISIBLE = re.compile(r"\x1b\[20[01]~|[\u200b-\u200d\u2060\ufeff]")
_LABEL = re.compile(r"^((export\s+)?[A-Z\d_]*_(KEY|TOKEN)\w*\s*[=:]|Bearer\s)")
_AROUND = " \t\u00a0\"'`\u2018\u2019\u201c\u201d"


def complain(words: str) -> None:
    say(("✗ ", "red"), words)


def ask_text(question: str, default: str = "") -> str:
    """It is empty if the user only presses Enter and there is no default."""
    shown = plain(f"{question} [{default}]" if default else question)
    return _cleaned(typer.prompt(shown, "", show_default=False)) or default


def ask_key(question: str) -> str:
    """Without echo. It takes a key in quotes, and a whole line of a `.env` file."""
    while True:
        try:
            # Typer's hidden prompt shows before the echo is off, and then drops a quick paste.
            typed = getpass(f"{question}: ")
        except EOFError:
            raise typer.Abort from None
        key = _cleaned(_LABEL.sub("", _cleaned(typed)))
        if re.fullmatch("[!-~]*", key):
            return key
        complain("That has a space or a character that no key has. Paste only the key.")


def ask_choice(question: str, rows: Sequence[tuple[str, str, str]], default: str) -> str:
    """Each row has a name, a title and a note. The user types a number, a name or a title."""
    names = [name for name, _, _ in rows]
    table(
        (f"{number:>3}", title, (note, "green"))
        for number, (_, title, note) in enumerate(rows, start=1)
    )
    by_word = {
        word.lower(): name
        for number, (name, title, _) in enumerate(rows, start=1)
        for word in (str(number), name, title)
    }
    number = str(names.index(default) + 1) if default in names else ""
    while (typed := ask_text(question, number).lower()) not in by_word:
        complain(f"Type a number from 1 to {len(rows)}.")
    return by_word[typed]


def ask_name(question: str, listed: Sequence[str], default: str) -> str:
    """One of a list that may be long, by number or name. A part of a name searches the list."""
    found, searched = sorted(listed, key=lambda name: name != default), None
    while True:
        shown = found[:_SHOWN_NAMES]
        table((f"{number:>3}", name) for number, name in enumerate(shown, start=1))
        if more := len(found) - len(shown):
            say(f"     and {more} more. Type a part of a name to search.")
        typed = ask_text(question, default)
        by_number = {str(number): name for number, name in enumerate(shown, start=1)}
        if typed in by_number:
            return by_number[typed]
        found = [name for name in listed if typed.lower() in name.lower()]
        # A server may answer to a name that it does not list.
        if typed in (*listed, default, searched) or not found:
            return typed
        default, searched = found[0], typed


def _cleaned(typed: str) -> str:
    return _INVISIBLE.sub("", typed).strip(_AROUND)
