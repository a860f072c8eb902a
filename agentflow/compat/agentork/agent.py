"""Runs a task of an AgentOrk workflow, with that tool's variables and its rules for data."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agentflow.compat.agentork.nodes import EVERYWHERE, Repeat, Source, Stage, Step, Target
from agentflow.core.agent import Turn
from agentflow.core.errors import TaskFailed
from agentflow.core.messages import Message
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.task_groups import task_group
from agentflow.core.text import clip
from agentflow.sandbox.factory import unsandboxed_shell
from agentflow.sandbox.program import (
    SHOWN_CHARS,
    Program,
    fill_blanks,
    with_retries,
)
from agentflow.settings.config import Config

Data = dict[str, Any]


@dataclass(frozen=True)
class StageAgent:
    stage: Stage
    config: Config

    async def work(self, job: Turn) -> Outcome:
        run = _StageRun(self.stage, self.config, job)
        run.recall()
        if self.stage.repeat:
            return await run.loop(self.stage.repeat)
        output = await run.step(self.stage.steps[0], 0, {})
        return Outcome(_summary(output), output)


@dataclass
class _StageRun:
    stage: Stage
    config: Config
    job: Turn
    state: Data = field(default_factory=dict)
    outputs: Data = field(default_factory=dict)
    finished: Data = field(default_factory=dict)  # The commands that ran before a resume.

    def recall(self) -> None:
        """The state is worked out from earlier outputs, so no task can overwrite another's."""
        known = self.job.desk.briefing
        self.state.update(known.inputs)
        for earlier in self.stage.earlier:
            output = known.earlier[earlier.task].output
            if earlier.looped:
                output = (output or {}).get(earlier.node)
            self._note(earlier.node, earlier.targets, output)
        for message in self.job.conversation.messages:
            self.finished[message.call_id] = json.loads(message.text)

    async def loop(self, repeat: Repeat) -> Outcome:
        steps, evaluator = self.stage.steps, self.stage.steps[-1].node
        feedback: Data = {}
        for turn in range(repeat.times):
            for step in steps:
                await self._step_in_loop(step, turn, feedback if step is steps[0] else {})
            verdict = self.outputs.get(evaluator) or {}
            feedback = {"feedback": _field(verdict, "feedback")}
            if self._passed(repeat, verdict, last=turn == repeat.times - 1):
                outputs = {step.node: self.outputs.get(step.node) for step in steps}
                return Outcome(_summary(self.outputs.get(steps[0].node)), outputs)
        for step in repeat.exhausted:
            await self._step_in_loop(step, repeat.times, {})
        then = "".join(f"\nThen {step.node} ran." for step in repeat.exhausted)
        cause = f"{evaluator} did not pass it in {repeat.times} rounds: {_summary(verdict)}"
        raise TaskFailed(cause + then)

    def _passed(self, repeat: Repeat, verdict: Data, *, last: bool) -> bool:
        if repeat.until is None:
            return last and verdict.get("passed") is not False
        value: Any = self.state
        for name in repeat.until.slot.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return bool(value == repeat.until.equals)

    async def _step_in_loop(self, step: Step, turn: int, extra: Data) -> None:
        try:
            await self.step(step, turn, extra)
        except TaskFailed as failure:
            if not step.may_fail:
                raise TaskFailed(f"{step.node}: {failure}") from None
            self.outputs[step.node] = failure.output

    async def step(self, step: Step, turn: int, extra: Data) -> Data:
        items = self._items(step)
        if items:
            output = await self._fan_out(step, turn, items, extra)
        else:
            output = await self._once(step, f"{turn}", {}, extra)
        self._note(step.node, step.targets, output)
        _write_json(self._folder(step) / "output.json", output)
        self._write_files(step, {}, output, each=False)
        if not items:
            self._write_files(step, {}, output, each=True)
        return output

    def _items(self, step: Step) -> list[Data]:
        listed = _field(self.state.get("tasks"), "tasks") if step.parallelism else None
        items = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        return [one for one in items if one.get("target_node") in (None, step.node)]

    async def _fan_out(self, step: Step, turn: int, items: list[Data], extra: Data) -> Data:
        assert step.parallelism
        limit = min(step.parallelism.limit, self.config.settings.count)
        window, failures = asyncio.Semaphore(limit), []

        async def part(number: int) -> Data:
            async with window:
                try:
                    output = await self._once(step, f"{turn}-{number}", items[number], extra)
                except TaskFailed as failure:
                    failures.append(f"Item {items[number].get('id', number + 1)}: {failure}")
                    return {"error": str(failure)}
            self._write_files(step, items[number], output, each=True)
            return output

        results: list[Data] = []
        batch = limit if step.parallelism.mode == "fixed" else len(items)
        for first in range(0, len(items), batch):
            async with task_group() as group:
                parts = [group.create_task(part(n)) for n in range(len(items))[first:][:batch]]
            results += [one.result() for one in parts]
        if failures:
            raise TaskFailed(clip("\n".join(failures), SHOWN_CHARS), output={"results": results})
        return {"results": results}

    async def _once(self, step: Step, key: str, item: Data, extra: Data) -> Data:
        desk, name = self.job.desk, f"{step.node}:{key}"
        if name in self.finished:
            return dict(self.finished[name])
        given = {**self._input(step, item), **extra}
        file = self._folder(step) / (f"input-{key}.json" if item else "input.json")
        program = self._program(step, item, given, _write_json(file, given))

        async def attempt() -> CommandResult:
            async with unsandboxed_shell(self.config, desk.shell.folder / step.runs.cwd) as shell:
                result = await program.run(shell, desk.emit, desk.task.id)
            if not result.ok:
                raise program.failure(result)
            return result

        output = _output(step, await with_retries(step.runs.retries, attempt))
        if item or self.stage.repeat:
            self.job.conversation.messages.append(Message("tool", json.dumps(output), call_id=name))
            await desk.checkpoint(self.job.role)
        return output

    def _program(self, step: Step, item: Data, given: Data, file: Path) -> Program:
        blanks, runs = {**self._blanks(step, item), "input_file": str(file)}, step.runs
        env = {f"AGENTORK_{name.upper()}": value for name, value in blanks.items() if value}
        env["AGENTORK_INSTANCE_ID"] = ":".join(filter(None, [step.node, blanks["task_id"]]))
        return Program(
            words=runs.command,
            blanks={**blanks, "input_json": json.dumps(given, ensure_ascii=False)},
            env={**runs.env, **env},
            timeout=runs.timeout_sec if runs.timeout_sec > 0 else None,
        )

    def _input(self, step: Step, item: Data) -> Data:
        if step.sources:
            taken = [self._take(source, step, item) for source in step.sources]
        else:
            taken = [self.outputs[node] for node in step.upstream if node in self.outputs][-1:]
        values = [value for value in taken if value is not None]
        payload: Any = values[0] if len(values) == 1 else values or {}
        given = {**item, **(payload if isinstance(payload, dict) else {"payload": payload})}
        return {**{name: self.state[name] for name in EVERYWHERE if name in self.state}, **given}

    def _take(self, source: Source, step: Step, item: Data) -> Any:
        if source.kind == "literal":
            return source.value
        if source.kind == "state":
            return self.state.get(source.slot or "")
        if source.kind == "file":
            return _read(self._path(source.path or "", step, item))
        outputs = [self.outputs.get(node) for node in source.named(step.upstream)]
        values = [_field(output, source.field) for output in outputs]
        if source.kind == "upstream" and len(values) == 1:
            return values[0]
        return _merged([value for value in values if value is not None], source.merge)

    def _note(self, node: str, targets: Iterable[Target], output: Any) -> None:
        self.outputs[node] = output
        for target in targets:
            if target.to == "state" and target.slot and output is not None:
                self.state[target.slot] = _field(output, target.field)

    def _write_files(self, step: Step, item: Data, output: Data, *, each: bool) -> None:
        """A path with {task_id} is for each item's output, and any other for the node's."""
        for target in step.targets:
            if target.to == "file" and target.path and ("{task_id}" in target.path) == each:
                _write_json(self._path(target.path, step, item), output)

    def _path(self, template: str, step: Step, item: Data) -> Path:
        return self.job.desk.shell.folder / fill_blanks(template, self._blanks(step, item))

    def _folder(self, step: Step) -> Path:
        return Path(self._blanks(step, {})["run_dir"], "nodes", quote(step.node, safe=""))

    def _blanks(self, step: Step, item: Data) -> dict[str, str]:
        desk = self.job.desk
        run = desk.briefing.run
        folder = desk.shell.folder / fill_blanks(self.stage.run_dir, {"run_id": run})
        task = "" if item.get("id") is None else str(item["id"])
        return {"run_id": run, "run_dir": str(folder), "node_id": step.node, "task_id": task}


def _output(step: Step, result: CommandResult) -> Data:
    text, errors = result.output.strip(), result.errors
    try:
        output = json.loads(text)
    except (ValueError, RecursionError):
        output = {"stdout": text, "stderr": errors} if text else {"stderr": errors, "success": True}
    if not isinstance(output, dict):
        return {"result": output}
    return {"agent_id": step.agent, "node_id": step.node, **output}


def _field(value: Any, name: str | None) -> Any:
    return value.get(name, value) if name and isinstance(value, dict) else value


def _merged(values: list[Any], how: str | None) -> Any:
    if values and how == "concat_text":
        return "\n".join(
            v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values
        )
    if values and how == "dict":
        parts = (v if isinstance(v, dict) else {str(n): v} for n, v in enumerate(values))
        return {name: value for part in parts for name, value in part.items()}
    return values or None


def _summary(output: Data | None) -> str:
    text = (output or {}).get("stdout")
    shown = text if isinstance(text, str) else json.dumps(output, ensure_ascii=False)
    return clip(shown, SHOWN_CHARS)


def _read(path: Path) -> Any:
    try:
        text = path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise TaskFailed(f"{path} cannot be read as UTF-8 text: {error}.") from None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _write_json(path: Path, value: Data) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value, ensure_ascii=False), "utf-8", "backslashreplace")
        return path
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        raise TaskFailed(f"{path} cannot be written: {error.strerror}.") from None
