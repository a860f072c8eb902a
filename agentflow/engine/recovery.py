"""Resumes or reopens a stored run. Its files may be damaged, and its repository may have moved."""

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from agentflow.core.commands import ReopenCommand
from agentflow.core.errors import InputError
from agentflow.core.events import (
    FLOW_ORIGIN,
    Event,
    ModelStarted,
    Remark,
    RunResumed,
    TasksAdded,
    ToolStarted,
)
from agentflow.core.state import RunState
from agentflow.core.text import listing
from agentflow.engine.context import Extensions, RunContext
from agentflow.engine.gate import BY_OPTION
from agentflow.engine.reopen import reopening_event
from agentflow.engine.reopen.ended_run import EndedRun
from agentflow.settings.config import Config
from agentflow.settings.document import Where
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings
from agentflow.settings.secrets import map_texts
from agentflow.store.checkpoints import repair_checkpoints
from agentflow.store.codec import require_format, to_json, validate
from agentflow.store.runs import StoredRun, damage_warning
from agentflow.store.spec import RunSpec

LoadConfig = Callable[..., Config]  # It takes layers of settings, and adds the caller's own.

_START_AGAIN = "`agentflow apply` takes what has merged. For the rest, start a new run."


def resume_run(
    run: StoredRun,
    paths: Paths,
    load_config: LoadConfig,
    extensions: Extensions,
    command: ReopenCommand | None = None,
) -> RunContext | None:
    """None if there is nothing to do: the run has ended, and no `command` reopens it."""
    with ExitStack() as lock:
        lock.enter_context(run.lock())
        report = run.recorded_report()
        if report["status"] in ("succeeded", "failed") and not command:
            return None
        state = run.state()
        spec, whole = load_spec(run, paths)
        config = stored_config(spec, load_config, whole=whole)
        _require_resumable(run, state, spec, config.settings, whole=whole)
        _require_middleware(spec, extensions)
        context = RunContext(config, spec.with_settings(config), extensions, state.usage)
        reopened = reopening_event(EndedRun(context, run, state), command) if command else None
        if command and not reopened:
            return None
        repairs = _repair(run, report["warnings"], whole=whole)
        context.first_events[:0] = [*filter(None, [reopened]), RunResumed(), *repairs]
        context.spec.save(run, config.secrets)
        context.attach(run, lock)
        return context


def stored_config(spec: RunSpec, load_config: LoadConfig, *, whole: bool) -> Config:
    if whole:
        return load_config(stored=spec.settings, options=spec.kept_options)
    return load_config(options=spec.settings)


def load_spec(run: StoredRun, paths: Paths) -> tuple[RunSpec, bool]:
    """What the run was asked, and whether it is whole. If not, it has what the journal knows."""
    try:
        match fields := json.loads(run.request_file.read_bytes()):
            case {"format": int(found)}:
                require_format(found)
        spec, whole = validate(RunSpec, fields), True
    except (OSError, ValueError):
        spec, whole = _from_journal(run), False
    old_root = re.escape(spec.root or str(paths.first_root))

    def follow_move(_: Where, text: str) -> str:
        return re.sub(rf"(?<![\w./-]){old_root}(?![\w.-])", lambda _: str(paths.root), text)

    folder = follow_move((), spec.folder or run.start().folder)
    return replace(spec, settings=map_texts(spec.settings, follow_move), folder=folder), whole


def _from_journal(run: StoredRun) -> RunSpec:
    state = run.state()
    added = (event for event in run.events() if isinstance(event, TasksAdded))
    flow = next((event.tasks for event in added if event.origin == FLOW_ORIGIN), [])
    settings: dict[str, Any] = {"count": state.start.workers or None}
    if ":" in (state.start.model or ""):  # An external agent's name has no provider.
        settings["model"] = state.start.model
    if state.check and state.check.source == BY_OPTION:
        settings["check"] = state.check.command
    return RunSpec(goal=state.start.goal, tasks=tuple(flow), settings=settings)


def _require_resumable(
    run: StoredRun, state: RunState, spec: RunSpec, settings: Settings, *, whole: bool
) -> None:
    """Refuse to resume if a damaged file held something that nothing else records."""
    if state.start.branch and not state.start.base:
        lost = "Nothing else says where the run started."
        raise InputError(damage_warning(run.journal_file, lost), _START_AGAIN, code="damaged_run")
    if whole:
        return
    roles = {task.agent for task in state.plan.values() if task.agent} - settings.agents.keys()
    is_known = spec.tasks or any(map(_is_supervisors, run.events()))
    if roles or not is_known or "inputs." in to_json(spec.tasks):
        lost = "Only that file had the run's tasks, roles, commands or inputs."
        raise InputError(damage_warning(run.request_file, lost), _START_AGAIN, code="damaged_run")


def _require_middleware(spec: RunSpec, extensions: Extensions) -> None:
    """Middleware may be what forbids a tool call, so a run never loses it unnoticed."""
    if spec.middleware and not extensions.middleware:
        cause = f"This run was started with the Python middleware {listing(spec.middleware)}."
        cure = "Continue it from Python, and pass the middleware to `Project` again."
        raise InputError(cause, cure, code="middleware_missing")


def _is_supervisors(event: Event) -> bool:
    return isinstance(event, ModelStarted | ToolStarted) and event.task is None


def _repair(run: StoredRun, warned: list[str], *, whole: bool) -> list[Remark]:
    """Remove what cannot be read, and give a warning for each damaged file."""
    redone = "Its task goes on from the last step that is whole."
    texts = [
        *(text for text in warned if text == damage_warning(run.journal_file)),
        *(damage_warning(path, redone) for path in repair_checkpoints(run.folder)),
        *(damage_warning(path, "Send it again.") for path in run.commands.clean()),
    ]
    warnings = [Remark(text=text, level="warning") for text in texts]
    return warnings if whole else [*warnings, lost_settings(run)]


def lost_settings(run: StoredRun) -> Remark:
    effect = "Today's settings are used, without the run's limits, images and other options."
    return Remark(text=damage_warning(run.request_file, effect), level="warning")
