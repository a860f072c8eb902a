"""Puts a run's questions to the person at the terminal, one at a time."""

import os
import select
import shlex
import sys
import tempfile
import termios
import textwrap
from contextlib import suppress
from pathlib import Path

from agentflow.cli.output import console, say, text
from agentflow.cli.streams import can_ask
from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.state import RunState
from agentflow.settings.files import read_text
from agentflow.store.runs import StoredRun

_EDIT = ("e", "edit")
_HEADER = "# Edit the plan and save it. The supervisor reads any comment or text that you add.\n"


class QuestionPrompt:
    """It blocks only while the user is in their editor."""

    def __init__(self, run: StoredRun, state: RunState) -> None:
        self._run = run
        self._state = state
        self._open: ev.ApprovalAsked | None = None
        self._asked: set[str] = set()

    def next_question(self, pending: list[ev.ApprovalAsked]) -> ev.ApprovalAsked | None:
        return next((it for it in pending if it.approval not in self._asked and can_ask()), None)

    def ask(self, asked: ev.ApprovalAsked) -> None:
        self._open = asked
        self._asked.add(asked.approval)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier is no answer.
        screen = console(err=True)
        screen.bell()
        if asked.assumption is not None:
            who = asked.task or "The supervisor"
            screen.print(text(f"\n{who} asks: ", (asked.subject, "bold")))
            screen.print(text(("With Enter, or no answer: ", "dim"), asked.assumption))
        elif asked.task:
            say(("\n" + asked.subject, "bold"), err=True)
            say(("You can also type a reply, which does not approve it.", "dim"), err=True)
        else:
            _show_plan(asked.subject)
            if self._plan(asked):
                say(("To change it, type what you want, or type e to edit it.", "dim"), err=True)
        self._show_prompt(asked)

    def poll(self, pending: list[ev.ApprovalAsked]) -> bool:
        """Take the answer if one was typed. True while the question is still open."""
        if not (asked := self._open):
            return False
        if asked not in pending:  # It was answered elsewhere, or has expired.
            say(err=True)
        elif can_ask() and select.select([sys.stdin], [], [], 0)[0]:
            typed = sys.stdin.readline().strip()
            plan = self._plan(asked) if typed.lower() in _EDIT else None
            if plan and not (typed := _edit(plan)):
                self._show_prompt(asked)
                return True
            with suppress(InputError):
                if typed:
                    self._run.answer(typed, asked.approval)
                else:
                    self._run.approve(asked.assumption is not None, asked.approval)
        else:
            return True
        self._open = None
        return False

    def _plan(self, asked: ev.ApprovalAsked) -> ev.PlanProposed | None:
        plan = self._state.proposal
        return plan if plan and plan.origin == asked.approval else None

    def _show_prompt(self, asked: ev.ApprovalAsked) -> None:
        question = f"Approve {asked.task or 'the plan'}? [y/N] "
        line = question if asked.assumption is None else "Your answer: "
        console(err=True).print(text((line, "bold yellow")), end="")


def _show_plan(described: str) -> None:
    say(err=True)
    for line in described.split("\n"):
        is_detail = line.startswith(" ")
        wrapped = textwrap.fill(
            line, console(err=True).width, subsequent_indent="    ", break_on_hyphens=False
        )
        say((wrapped, "" if is_detail else "bold"), err=True)


def _edit(plan: ev.PlanProposed) -> str:
    """The plan as the user has saved it. It is empty if they have changed nothing."""
    from agentflow.planner.edited_plan import plan_as_yaml

    editor, shown = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi", plan_as_yaml(plan)
    with tempfile.TemporaryDirectory(prefix="agentflow-") as folder:
        (file := Path(folder, "plan.yaml")).write_text(_HEADER + shown, encoding="utf-8")
        # Standard output may be a pipe that waits for the report.
        if os.system(f"{editor} {shlex.quote(str(file))} >&2"):
            say(f"The editor `{editor}` failed, so the plan stays. See $EDITOR.", err=True)
            return ""
        try:
            saved = read_text(file).replace(_HEADER, "").strip()
        except InputError as error:
            say(str(error), err=True)
            return ""
    if saved in ("", shown.strip()):
        say("The plan is unchanged.", err=True)
        return ""
    return saved
