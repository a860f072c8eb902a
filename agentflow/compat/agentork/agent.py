"""Runs a task of an AgentOrk workflow, with that tool's variables and its rules for data."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from agentflow.compat.agentork.nodes import SHARED_INPUTS, NodeTask, Repeat, Source, Step, Target
from agentflow.core.agent import Turn
from agentflow.core.errors import TaskFailed
from agentflow.core.messages import Message
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import SUCCEEDED, Task
from agentflow.core.templating import as_text
from agentflow.core.text import clip, headline
from agentflow.sandbox.factory import unsandboxed_shell
from agentflow.sandbox.program import (
    SHOWN_CHARS,
    Program,
    fill_placeholders,
    with_retries,
)
from agentflow.settings.config import Config
from agentflow.settings.document import Document
from agentflow.settings.schema import Role
from agentflow.settings.validation import validate

Data = dict[str, Any]
_parse_items = lru_cache(maxsize=4)(json.loads)  # Thousands of items may read the same list.


class AgentOrkAgent:
    def __init__(self, role: Role, config: Config) -> None:
        self._node_task = validate(NodeTask, Document("agentork", role.agentork or {}))
        self._config = config

    async def take_turn(self, turn: Turn) -> Outcome:
        runner = _NodeRunner(self._node_task, self._config, turn)
        if item := turn.session.task.input:
            return Outcome("", await runner.run_item(**item))
        runner.restore()
        if repeat := self._node_task.repeat:
            return await runner.loop(repeat)
        output = await runner.step(self._node_task.steps[0], 0, {})
        return Outcome(_summary(output), output)


@dataclass
class _NodeRunner:
    node_task: NodeTask
    config: Config
    turn: Turn
    state: Data = field(default_factory=dict)
    outputs: Data = field(default_factory=dict)
    finished: Data = field(default_factory=dict)  # The commands that ran before a resume.

    def restore(self) -> None:
        """The state is worked out from earlier outputs, so no task can overwrite another's."""
        known = self.turn.session.run_info
        self.state.update(known.inputs)
        for earlier in self.node_task.earlier:
            output = known.needs[earlier.task].output
            if earlier.looped:
                output = (output or {}).get(earlier.node)
            self._record(earlier.node, earlier.targets, output)
        for message in self.turn.conversation.messages:
            self.finished[message.call_id] = json.loads(message.text)

    async def loop(self, repeat: Repeat) -> Outcome:
        steps, evaluator = self.node_task.steps, self.node_task.steps[-1].node
        feedback: Data = {}
        for iteration in range(repeat.times):
            for step in steps:
                await self._step_in_loop(step, iteration, feedback if step is steps[0] else {})
            verdict = self.outputs.get(evaluator) or {}
            feedback = {"feedback": _field(verdict, "feedback")}
            if self._passed(repeat, verdict, last=iteration == repeat.times - 1):
                outputs = {step.node: self.outputs.get(step.node) for step in steps}
                return Outcome(_summary(self.outputs.get(steps[0].node)), outputs)
        for step in repeat.exhausted:
            await self._step_in_loop(step, repeat.times, {})
        then = "".join(f"\nThen {step.node} ran." for step in repeat.exhausted)
        cause = f"{evaluator} did not pass it in {repeat.times} rounds: {_summary(verdict)}"
        raise TaskFailed(cause + then, code="not_passed")

    def _passed(self, repeat: Repeat, verdict: Data, *, last: bool) -> bool:
        if repeat.until is None:
            return last and verdict.get("passed") is not False
        value: Any = self.state
        for name in repeat.until.slot.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return bool(value == repeat.until.equals)

    async def _step_in_loop(self, step: Step, iteration: int, extra: Data) -> None:
        try:
            await self.step(step, iteration, extra)
        except TaskFailed as failure:
            if not step.may_fail:
                raise TaskFailed(f"{step.node}: {failure}", code=failure.code) from None
            self.outputs[step.node] = failure.output

    async def step(self, step: Step, iteration: int, extra: Data) -> Data:
        items = self._items(step)
        if items:
            output = await self._fan_out(step, iteration, items, extra)
        else:
            output = await self._run_once(step, iteration, extra)
        self._record(step.node, step.targets, output)
        _write_json(self._folder(step) / "output.json", output)
        self._write_files(step, {}, output, each=False)
        if not items:
            self._write_files(step, {}, output, each=True)
        return output

    def _items(self, step: Step) -> list[Data]:
        listed = _field(self.state.get("tasks"), "tasks") if step.parallelism else None
        items = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
        return [one for one in items if one.get("target_node") in (None, step.node)]

    async def _fan_out(self, step: Step, iteration: int, items: list[Data], extra: Data) -> Data:
        """Each item becomes a task. What they share is in a file, to keep the journal small."""
        assert step.parallelism
        session, limit = self.turn.session, min(step.parallelism.limit, self.config.settings.count)
        outputs = [self.finished.get(f"{step.node}:{iteration}-{n}") for n in range(len(items))]
        waiting = [number for number, output in enumerate(outputs) if output is None]
        size, failures = limit if step.parallelism.mode == "fixed" else len(items), []
        known = {"items": items, "common": self._common_input(step, extra)}
        _write_json(self._folder(step) / f"items-{iteration}.json", known)

        def part(number: int) -> Task:
            name = items[number].get("id")
            goal = headline(f"Item {number + 1 if name is None else name} of {step.node}", 200)
            given = {"node": step.node, "iteration": iteration, "number": number}
            whole = replace(session.task, needs=(), on_error="continue")
            return replace(whole, goal=goal, input=given, limit=limit)

        for first in range(0, len(waiting), size):
            batch = waiting[first : first + size]
            name = f"{step.node}:{iteration}-{first}"
            ended = await session.run_parts([part(number) for number in batch], name)
            for number, state in zip(batch, ended, strict=True):
                outputs[number] = state.output
                if state.status not in SUCCEEDED:
                    outputs[number] = {"error": state.summary}
                    failures.append(f"Item {items[number].get('id', number + 1)}: {state.summary}")
        if failures:
            cause = clip("\n".join(failures), SHOWN_CHARS)
            raise TaskFailed(cause, output={"results": outputs}, code="parts_failed")
        return {"results": outputs}

    async def run_item(self, node: str, iteration: int, number: int) -> Data:
        repeat = self.node_task.repeat
        steps = [*self.node_task.steps, *(repeat.exhausted if repeat else [])]
        step = next(step for step in steps if step.node == node)
        listed = self._folder(step) / f"items-{iteration}.json"
        try:
            known = _parse_items(listed.read_bytes())
        except (OSError, ValueError):
            raise TaskFailed(f"{listed} is missing or damaged.", code="damaged_run") from None
        item, file = known["items"][number], listed.with_name(f"input-{iteration}-{number}.json")
        given = self._input(step, item, known["common"])
        output = await self._run_command(step, item, given, _write_json(file, given))
        self._write_files(step, item, output, each=True)
        return output

    async def _run_once(self, step: Step, iteration: int, extra: Data) -> Data:
        name = f"{step.node}:{iteration}"
        if name in self.finished:
            return dict(self.finished[name])
        given = self._input(step, {}, self._common_input(step, extra))
        file = _write_json(self._folder(step) / "input.json", given)
        output = await self._run_command(step, {}, given, file)
        if self.node_task.repeat:
            self.turn.conversation.messages.append(
                Message("tool", json.dumps(output), call_id=name)
            )
            await self.turn.session.checkpoint(self.turn.role)
        return output

    async def _run_command(self, step: Step, item: Data, given: Data, file: Path) -> Data:
        session, runs = self.turn.session, step.runs
        placeholders = {**self._placeholders(step, item), "input_file": str(file)}
        env = {f"AGENTORK_{name.upper()}": value for name, value in placeholders.items() if value}
        env["AGENTORK_INSTANCE_ID"] = ":".join(filter(None, [step.node, placeholders["task_id"]]))
        program = Program(
            argv=runs.command,
            placeholders={**placeholders, "input_json": json.dumps(given, ensure_ascii=False)},
            env={**runs.env, **env},
            timeout=runs.timeout_sec if runs.timeout_sec > 0 else None,
        )

        async def attempt() -> CommandResult:
            async with unsandboxed_shell(self.config, session.shell.folder / runs.cwd) as shell:
                result = await program.run(shell, session.emit, session.task.id)
            if not result.ok:
                raise program.failure(result)
            return result

        return _output(step, await with_retries(runs.retries, attempt))

    def _common_input(self, step: Step, extra: Data) -> Data:
        """The parts of the input that are the same for each item."""
        if step.sources:
            taken = [self._take(source, step) for source in step.sources]
        else:
            taken = [self.outputs[node] for node in step.upstream if node in self.outputs][-1:]
        shared = {name: self.state[name] for name in SHARED_INPUTS if name in self.state}
        return {"taken": taken, "shared": shared, "extra": extra}

    def _input(self, step: Step, item: Data, common: Data) -> Data:
        """A file is read only now, since an earlier item may have written it."""
        taken = list(common["taken"])
        for index, source in enumerate(step.sources):
            if source.kind == "file":
                taken[index] = _read(self._path(source.path or "", step, item))
        values = [value for value in taken if value is not None]
        payload: Any = values[0] if len(values) == 1 else values or {}
        given = payload if isinstance(payload, dict) else {"payload": payload}
        return {**common["shared"], **item, **given, **common["extra"]}

    def _take(self, source: Source, step: Step) -> Any:
        if source.kind == "literal":
            return source.value
        if source.kind == "state":
            return self.state.get(source.slot or "")
        if source.kind == "file":
            return None
        outputs = [self.outputs.get(node) for node in source.named(step.upstream)]
        values = [_field(output, source.field) for output in outputs]
        if source.kind == "upstream" and len(values) == 1:
            return values[0]
        return _merged([value for value in values if value is not None], source.merge)

    def _record(self, node: str, targets: Iterable[Target], output: Any) -> None:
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
        return self.turn.session.shell.folder / fill_placeholders(
            template, self._placeholders(step, item)
        )

    def _folder(self, step: Step) -> Path:
        return Path(self._placeholders(step, {})["run_dir"], "nodes", quote(step.node, safe=""))

    def _placeholders(self, step: Step, item: Data) -> dict[str, str]:
        session = self.turn.session
        run = session.run_info.run
        folder = session.shell.folder / fill_placeholders(self.node_task.run_dir, {"run_id": run})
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
        return "\n".join(map(as_text, values))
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
        raise TaskFailed(
            f"{path} cannot be read as UTF-8 text: {error}.", code="not_utf8"
        ) from None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _write_json(path: Path, value: Data) -> Path:
    try:
        data = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
        # After a resume, an item may be reading the file already.
        if not (path.is_file() and path.read_bytes() == data):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return path
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        cause = f"{path} cannot be written: {error.strerror}."
        raise TaskFailed(cause, code="cannot_write") from None
