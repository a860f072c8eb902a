"""The stored runs of one repository, as any process sees them."""

import fcntl
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from agentflow.core import events as ev
from agentflow.core.commands import Answer, ControlCommand, Send, Stop
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.report import Report, build_report
from agentflow.core.state import RunState, replay
from agentflow.core.text import listing
from agentflow.store.codec import decode_whole
from agentflow.store.command_queue import CommandQueue
from agentflow.store.lines import read_lines
from agentflow.store.reader import (
    JOURNAL,
    START,
    JournalContents,
    read_journal,
    read_start,
    unknown_start,
)
from agentflow.store.report_cache import load_report, save_report, stamp

POLL_SECONDS = 0.1
_LOCK_TRIES = 20
_STOP_SECONDS = 60
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}

Verify = Callable[[list[Report]], None]  # Corrects reports by what git holds now.
Warn = Callable[[str], None]  # Is told of each damaged file that is read.


class RunIsLive(InputError):
    """Another process holds the run."""

    code = "run_is_live"


def damage_warning(path: Path, effect: str = "What is whole is used.") -> str:
    return f"{path} is damaged. {effect}"


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    verify: Verify = field(default=ev.ignore, compare=False, repr=False)
    warn: Warn = field(default=ev.ignore, compare=False, repr=False)

    @property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def journal_file(self) -> Path:
        return self.folder / JOURNAL

    @property
    def start_file(self) -> Path:
        return self.folder / START

    @property
    def request_file(self) -> Path:
        return self.folder / "request.json"

    @property
    def supervisor_file(self) -> Path:
        return self.folder / "supervisor.json"

    @property
    def commands(self) -> CommandQueue:
        return CommandQueue(self.folder / "mail")

    @property
    def report_file(self) -> Path:
        return self.folder / "report.json"

    @property
    def live(self) -> bool:
        """Whether a process holds the run. The kernel drops the lock when that process dies."""
        with suppress(OSError), (self.folder / "lock").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the one process that works on this run."""
        with (self.folder / "lock").open("ab") as lock:
            # Whoever asks `live` holds the lock for an instant.
            for _ in range(_LOCK_TRIES):
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
            else:
                cure = f"Watch it with `agentflow logs -f {self.id}`, or stop it first."
                raise RunIsLive(f"Run {self.id} is still running.", cure)
            yield

    def start(self) -> ev.RunStarted:
        return read_start(self.folder)

    def events(self) -> list[ev.Event]:
        return self.read_journal().events

    async def follow(self) -> AsyncIterator[ev.Event]:
        """The events so far, then new ones as they come, until no process holds the run."""
        import asyncio  # Slow to import, and `status` does without it.

        live = self.live
        events, offset, _ = self.read_journal()
        while True:
            for event in events:
                yield event
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)
            live = self.live
            lines, offset = read_lines(self.journal_file, offset)
            events = decode_whole(lines)

    def state(self) -> RunState:
        return self.wait_until(lambda _: True, 0)

    def wait_until(self, enough: Callable[[RunState], object], seconds: float) -> RunState:
        """The run's state once it is `enough`, no process holds the run, or the time is up."""
        deadline = time.monotonic() + seconds
        live = self.live
        events, offset, whole = self.read_journal()
        state = replay(events)
        if not whole:
            state.warnings.append(damage_warning(self.journal_file))
        while live and not enough(state) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            live = self.live
            lines, offset = read_lines(self.journal_file, offset)
            for event in decode_whole(lines):
                state.apply(event)
        if not live and state.status == "running":
            state.interrupt()
        return state

    def report(self) -> Report:
        report = self.recorded_report()
        self.verify([report])
        return report

    def recorded_report(self) -> Report:
        """The report as the run left it, whatever has become of its branch."""
        try:
            report = self._load_report()
        except InputError as error:  # A later version stored it. That must not hide other runs.
            state = RunState(unknown_start(self.folder, None))
            state.apply(ev.RunFinished(status="interrupted", reason=str(error), code=error.code))
            self.warn(f"Run {self.id} cannot be read. {error}")
            return build_report(state)
        for task in report["tasks"]:
            if task["worktree"] and not Path(task["worktree"]).exists():
                task["worktree"] = None
        return report

    def _load_report(self) -> Report:
        try:
            cached, rebuilt = load_report(self.report_file), False
        except (OSError, ValueError):
            cached, rebuilt = None, True
        journal = stamp(self.journal_file)  # Read after the cache, so it is never the older one.
        if cached and cached.journal == journal:
            return cached.report
        state = self.state()
        report, warning = build_report(state), damage_warning(self.journal_file)
        damaged = warning in state.warnings
        if cached and (damaged or cached.journal[0] > journal[0]):
            # The journal has lost events since the report was made from it.
            self.warn(warning)
            return {**cached.report, "warnings": [*cached.report["warnings"], warning]}
        if not (state.status == "running" or damaged or self.live):
            with suppress(OSError):
                save_report(self.report_file, report, journal)
        if rebuilt:
            warning = damage_warning(self.report_file, "It was made again from the journal.")
            self.warn(warning)
            report["warnings"] = [*report["warnings"], warning]
        return report

    def read_journal(self) -> JournalContents:
        contents = read_journal(self.folder)
        if not contents.whole:
            self.warn(damage_warning(self.journal_file))
        return contents

    def submit(self, command: ControlCommand) -> ev.ApprovalAsked | None:
        """Queue a command for the run's process. For an answer, return its question."""
        if isinstance(command, Answer):  # An interrupted run reads it when it is resumed.
            return self._answer(command)
        if not self.live:
            cause = f"Run {self.id} is not running."
            raise InputError(cause, "See `agentflow status`.", code="run_not_live")
        if isinstance(command, Send):
            command = replace(command, task=self._listener(command))
        self.commands.put(command)
        return None

    def stop(self) -> None:
        self.submit(Stop())

    def send(self, task: str, text: str) -> None:
        self.submit(Send(task, text))

    def approve(self, granted: bool = True, approval: str | None = None) -> ev.ApprovalAsked:
        """Answer yes or no to one question, by default the oldest, and return that question."""
        return self._answer(Answer(granted, approval=approval))

    def answer(self, text: str, approval: str | None = None) -> ev.ApprovalAsked:
        """Like `approve`, but in words. Where approval is wanted, a bare yes or no is one."""
        _require_text(text)
        return self._answer(Answer(text=text, approval=approval))

    def queued_answers(self) -> set[str]:
        """The ids of the questions whose answers the run has yet to read."""
        return {str(one.approval) for one in self.commands.waiting() if isinstance(one, Answer)}

    def stop_if_live(self) -> None:
        with suppress(InputError):  # It has just ended.
            self.stop()

    def wait_until_stopped(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self.live:
            if time.monotonic() > deadline:
                cause = f"Run {self.id} was asked to stop, and is still running."
                cure = "If you kill its process, it can still be resumed."
                raise AgentflowError(cause, cure, code="stop_timeout")
            time.sleep(POLL_SECONDS)

    def _answer(self, answer: Answer) -> ev.ApprovalAsked:
        answered = self.queued_answers()
        for question in self.state().open_questions:
            if answer.approval in (None, question.approval) and question.approval not in answered:
                word = answer.text.strip().rstrip(".!").lower()
                if word in _YES_OR_NO and question.assumption is None:
                    answer = Answer(_YES_OR_NO[word])
                self.commands.put(replace(answer, approval=question.approval))
                return question
        wanted = f"approval {answer.approval!r}" if answer.approval else "an answer"
        raise InputError(f"Run {self.id} is not waiting for {wanted}.", code="no_question")

    def _listener(self, send: Send) -> str:
        _require_text(send.text)
        state = self.state()
        # A task with `for_each` has no worker of its own.
        names = [
            name for name, one in state.tasks.items() if not (one.settled or one.task.for_each)
        ]
        if send.task in names:
            return send.task
        has_supervisor = ev.FLOW_ORIGIN not in {*state.origins, *state.questions}
        if send.task == "supervisor" and has_supervisor:
            return ev.SUPERVISOR
        cause = f"Run {self.id} has no unfinished task {send.task!r} with a worker."
        if send.task == "supervisor":
            cause = f"Run {self.id} is a flow, which has no supervisor."
        cure = f"Unfinished tasks: {listing(names) or 'none'}."
        raise InputError(cause, cure, code="unknown_task")


def _require_text(text: str) -> None:
    if not text.strip():
        raise InputError("The message is empty.", code="empty_message")


@dataclass(frozen=True)
class RunStore:
    folder: Path
    verify: Verify = ev.ignore
    warn: Warn = ev.ignore

    def create(self) -> StoredRun:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        while True:
            # The suffix rises through the second, so that ids sort as the runs began.
            seconds, fraction = divmod(time.time(), 1)
            date = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
            run = self._run(self.folder / f"{date}-{int(fraction * 0x10000):04x}")
            with suppress(FileExistsError):
                run.folder.mkdir()
                return run

    def all(self) -> list[StoredRun]:
        """Newest first. A folder with neither file is a run that never began."""
        runs = map(self._run, sorted(self.folder.glob("*/"), key=str, reverse=True))
        return [run for run in runs if run.journal_file.exists() or run.start_file.exists()]

    def reports(self, runs: Iterable[StoredRun]) -> list[Report]:
        """The reports of several runs. It is quicker to compare them with git all at once."""
        reports = [run.recorded_report() for run in runs]
        self.verify(reports)
        return reports

    def find(self, prefix: str | None = None) -> StoredRun:
        """The run whose id has this start or last part, or the newest."""
        runs = [
            run
            for run in self.all()
            if run.id.startswith(prefix or "") or run.id.endswith(f"-{prefix}")
        ]
        if not runs and prefix:
            raise InputError(
                f"There is no run {prefix!r} here.",
                "`agentflow status` lists them.",
                code="unknown_run",
            )
        if not runs:
            cure = 'Start one with `agentflow deploy -t "TASK"`.'
            raise InputError("There are no runs here yet.", cure, code="no_runs")
        if prefix and len(runs) > 1:
            cause = f"{prefix!r} matches {listing([run.id for run in runs], 5)}."
            raise InputError(cause, "Give more of the id.", code="ambiguous_run")
        return runs[0]

    def _run(self, folder: Path) -> StoredRun:
        return StoredRun(folder, self.verify, self.warn)
