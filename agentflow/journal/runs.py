"""The stored runs of one repository, as any process sees them."""

import fcntl
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Any

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.state import Report, RunState
from agentflow.core.text import listing
from agentflow.journal.codec import decode
from agentflow.journal.lines import read_lines, replace_text
from agentflow.journal.report_cache import load_report

POLL_SECONDS = 0.1
_CLAIM_TRIES = 20
_STOP_SECONDS = 60


@dataclass(frozen=True)
class StoredRun:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def journal_file(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def report_file(self) -> Path:
        return self.folder / "report.json"

    @property
    def live(self) -> bool:
        """Whether a process holds the run. The kernel drops the lock when that process dies."""
        with suppress(FileNotFoundError), (self.folder / "lock").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the one process that works on this run."""
        with (self.folder / "lock").open("ab") as lock:
            # Whoever asks `live` holds the lock for an instant.
            for _ in range(_CLAIM_TRIES):
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
            else:
                cure = f"Watch it with `agentflow logs -f {self.id}`, or stop it first."
                raise InputError(f"Run {self.id} is still running.", cure)
            yield

    def events(self) -> list[ev.Event]:
        return [decode(line) for line in read_lines(self.journal_file)[0]]

    async def follow(self) -> AsyncIterator[ev.Event]:
        """The events so far, then new ones as they come, until no process holds the run."""
        import asyncio  # Slow to import, and `status` does without it.

        offset = 0
        while True:
            live = self.live
            lines, offset = read_lines(self.journal_file, offset)
            for line in lines:
                yield decode(line)
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)

    def state(self) -> RunState:
        live = self.live
        state = replay(self.events())
        if state.status == "running" and not live:
            state.interrupt()
        return state

    def wait_until(self, enough: Callable[[RunState], object], seconds: float) -> RunState:
        """The run's state once it is `enough`, no process holds the run, or the time is up."""
        deadline = time.monotonic() + seconds
        live = self.live
        lines, offset = read_lines(self.journal_file)
        state = replay([decode(line) for line in lines])
        while live and not enough(state) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            live = self.live
            lines, offset = read_lines(self.journal_file, offset)
            for line in lines:
                state.apply(decode(line))
        if not live and state.status == "running":
            state.interrupt()
        return state

    def report(self) -> Report:
        report = load_report(self.report_file) or self.state().report()
        for task in report["tasks"]:
            if task["worktree"] and not Path(task["worktree"]).exists():
                task["worktree"] = None
        return report

    def stop(self) -> None:
        """Ask the live run to interrupt itself."""
        self._require_live()
        self._post(kind="stop")

    def stop_if_live(self) -> None:
        with suppress(InputError):  # It has just ended.
            self.stop()

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self.live:
            if time.monotonic() > deadline:
                cause = f"Run {self.id} was asked to stop, and is still running."
                raise AgentflowError(cause, "If you kill its process, it can still be resumed.")
            time.sleep(POLL_SECONDS)

    def send(self, task: str, text: str) -> None:
        """Give a worker the user's words at its next model call."""
        self._require_live()
        states = self.state().tasks
        # A fan-out has no worker but those of its parts.
        open_tasks = [n for n, one in states.items() if not (one.finished or one.task.for_each)]
        if task not in open_tasks:
            cure = f"Unfinished tasks: {listing(open_tasks) or 'none'}."
            raise InputError(f"Run {self.id} has no unfinished task {task!r} with a worker.", cure)
        if not text.strip():
            raise InputError("The message is empty.")
        self._post(kind="send", task=task, text=text)

    def approve(self, granted: bool = True, approval: str | None = None) -> ev.ApprovalAsked:
        """Answer one approval, by default the oldest. An interrupted run reads it on resume."""
        answered = {json.loads(path.read_bytes()).get("approval") for path in self._mail()}
        for asked in self.state().pending_approvals:
            if approval in (None, asked.approval) and asked.approval not in answered:
                self._post(kind="approve", approval=asked.approval, granted=granted)
                return asked
        wanted = f"approval {approval!r}" if approval else "an approval"
        raise InputError(f"Run {self.id} is not waiting for {wanted}.")

    def forget_stop(self) -> None:
        """Drop a request to stop that came too late for the process that it was meant for."""
        for path in self._mail():
            if json.loads(path.read_bytes())["kind"] == "stop":
                path.unlink()

    def take_mail(self) -> Iterator[dict[str, Any]]:
        """What other processes have posted, oldest first. Each is removed once it is handled."""
        for path in self._mail():
            yield json.loads(path.read_bytes())
            path.unlink()

    def _mail(self) -> list[Path]:
        return sorted((self.folder / "mail").glob("[0-9]*"))

    def _post(self, **letter: object) -> None:
        (self.folder / "mail").mkdir(exist_ok=True)
        replace_text(self.folder / "mail" / f"{time.time_ns()}-{token_hex(2)}", json.dumps(letter))

    def _require_live(self) -> None:
        if not self.live:
            raise InputError(f"Run {self.id} is not running.", "See `agentflow status`.")


def replay(events: list[ev.Event]) -> RunState:
    start, *rest = events
    assert isinstance(start, ev.RunStarted)
    state = RunState(start)
    for event in rest:
        state.apply(event)
    return state


@dataclass(frozen=True)
class RunStore:
    folder: Path

    def create(self) -> StoredRun:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        while True:
            # The suffix rises through the second, so that ids sort as the runs began.
            seconds, fraction = divmod(time.time(), 1)
            stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
            run = StoredRun(self.folder / f"{stamp}-{int(fraction * 0x10000):04x}")
            with suppress(FileExistsError):
                run.folder.mkdir()
                return run

    def all(self) -> list[StoredRun]:
        """Newest first. A folder with no journal is a run that never began."""
        folders = sorted(self.folder.glob("*/journal.jsonl"), key=str, reverse=True)
        return [StoredRun(journal.parent) for journal in folders]

    def find(self, prefix: str | None = None) -> StoredRun:
        """The run whose id has this start or last part, or the newest."""
        runs = [
            run
            for run in self.all()
            if run.id.startswith(prefix or "") or run.id.endswith(f"-{prefix}")
        ]
        if not runs and prefix:
            raise InputError(f"There is no run {prefix!r} here.", "`agentflow status` lists them.")
        if not runs:
            cure = 'Start one with `agentflow deploy -t "TASK"`.'
            raise InputError("There are no runs here yet.", cure)
        if prefix and len(runs) > 1:
            cause = f"{prefix!r} matches {listing([run.id for run in runs], 5)}."
            raise InputError(cause, "Give more of the id.")
        return runs[0]
