"""Turns an AgentOrk workflow into tasks, each with a role that says what it runs and reads."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from agentflow.compat.agentork.layout import Unit, check_names, lay_out
from agentflow.compat.agentork.nodes import (
    SHARED_INPUTS,
    EarlierNode,
    NodeTask,
    Repeat,
    Step,
    Target,
)
from agentflow.compat.agentork.schema import Workflow
from agentflow.core.text import headline
from agentflow.settings.document import Document
from agentflow.settings.validation import validate

_RETRIES = 2  # For `on_error: retry`, where the agent names no number.
_ID_CHARS = 56


def recognises(data: Mapping[str, Any]) -> bool:
    return "graph" in data


def translate(document: Document) -> Document:
    flow = validate(Workflow, document, foreign=True)
    check_names(flow, document)
    importer = _Importer(flow, document)
    widths = (node.parallelism.limit if node.parallelism else 1 for node in flow.graph.nodes)
    # These override agentflow.yaml, so that the workflow needs no model, all of its branches run at
    # once, and a failure in one does not cancel the others.
    settings = {"count": sum(widths), "review": None, "memory": "off", "fail_fast": False}
    plan = {"name": flow.name, "agents": importer.roles, "tasks": importer.tasks}
    return Document(document.name, {**settings, **plan})


class _Importer:
    """A node sees the state that was written nearer the start than itself, and waits for it."""

    def __init__(self, flow: Workflow, document: Document) -> None:
        self.roles: dict[str, Any] = {}
        self.tasks: list[dict[str, Any]] = []
        self._flow = flow
        self._nodes = {node.id: node for node in flow.graph.nodes}
        self._taken: set[str] = set()
        self._placed: dict[str, EarlierNode] = {}
        self._depth: dict[str, int] = {}
        self._rank: dict[str, int] = {}
        self._writers: dict[str, list[str]] = defaultdict(list)
        units, self._upstream = lay_out(flow, document)
        for unit in units:
            self._add(unit)

    def _add(self, unit: Unit) -> None:
        name = self._task_id("-".join(unit.nodes))
        steps, exhausted = [*map(self._step, unit.nodes)], [*map(self._step, unit.exhausted)]
        direct = [node for step in steps for node in step.upstream if node in self._placed]
        depth = max((self._depth[node] + 1 for node in direct), default=0)
        repeat = None
        if loop := unit.loop:
            times, until = loop.max_iterations, loop.pass_condition
            repeat = Repeat(times=times, until=until, exhausted=exhausted)
        read = {*direct, *self._read([*steps, *exhausted], repeat, depth)}
        earlier = [self._placed[node] for node in sorted(read, key=self._rank.__getitem__)]
        run_dir = self._flow.state.base_dir
        node_task = NodeTask(run_dir=run_dir, steps=steps, earlier=earlier, repeat=repeat)
        self.roles[name] = {"agentork": node_task.model_dump(exclude_defaults=True)}
        self.tasks.append(
            {
                "id": name,
                "goal": _goal(steps, repeat),
                "agent": name,
                "needs": [one.task for one in earlier],
                "in_place": True,
                "on_error": "continue" if steps[0].may_fail and not repeat else "stop",
            }
        )
        for step in steps:
            self._place(step, name, depth, looped=bool(repeat))

    def _place(self, step: Step, task: str, depth: int, *, looped: bool) -> None:
        node, targets = step.node, [target for target in step.targets if target.to == "state"]
        self._placed[node] = EarlierNode(node=node, task=task, looped=looped, targets=targets)
        self._depth[node], self._rank[node] = depth, len(self._rank)
        for target in targets:
            self._writers[target.slot or ""].append(node)

    def _step(self, name: str) -> Step:
        node = self._nodes[name]
        runs = self._flow.agents[node.agent]
        if node.on_error == "retry" and not runs.retries:
            runs = runs.model_copy(update={"retries": _RETRIES})
        return Step(
            node=name,
            agent=node.agent,
            runs=runs,
            upstream=self._upstream[name],
            sources=node.input.sources,
            targets=node.output.targets or [Target(to="state", key=f"{name}_output")],
            parallelism=node.parallelism,
            may_fail=node.on_error == "continue",
        )

    def _read(self, steps: list[Step], repeat: Repeat | None, depth: int) -> Iterator[str]:
        """The nodes of other tasks that these steps name, or whose state they read."""
        slots = set(SHARED_INPUTS)
        if repeat and repeat.until:
            slots.add(repeat.until.slot.partition(".")[0])
        for step in steps:
            slots.update(["tasks"] if step.parallelism else [])
            for source in step.sources:
                slots.update([source.slot or ""] if source.kind == "state" else [])
                yield from (node for node in source.named([]) if self._is_before(node, depth))
        for slot in slots:
            for node in reversed(self._writers[slot]):
                if self._is_before(node, depth):
                    yield node
                    if self._nodes[node].on_error != "continue":
                        break

    def _is_before(self, node: str, depth: int) -> bool:
        return self._depth.get(node, depth) < depth

    def _task_id(self, title: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "-", title).strip("-_")[:_ID_CHARS] or "node"
        name = stem
        while name.lower() in self._taken:
            name = f"{stem}-{len(self._taken)}" if name == stem else f"{name}x"
        self._taken.add(name.lower())
        return name


def _goal(steps: list[Step], repeat: Repeat | None) -> str:
    if repeat:
        goal = f"Repeat {', '.join(step.node for step in steps)}, up to {repeat.times} times"
    else:
        goal = f"Run {shlex.join(steps[0].runs.command)}"
    return headline(goal, 200).replace("{{", "{ {")
