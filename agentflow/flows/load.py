"""Reads a flow or a team, in our format or another tool's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentflow.compat import agent_framework, agentpack
from agentflow.compat.agentork import importer as agentork
from agentflow.core.plan import Task
from agentflow.core.templating import fill_text
from agentflow.flows.inputs import bind_inputs, read_flow_file
from agentflow.flows.schema import FlowFile
from agentflow.flows.tasks import TaskReader, command_role
from agentflow.settings.cross_validation import check_layers
from agentflow.settings.document import Document
from agentflow.settings.files import read_document
from agentflow.settings.layers import Layer, read_layer
from agentflow.settings.paths import Paths, locate
from agentflow.tools.names import check_tools, known_tools, named_tools

# Each has `recognises(data) -> bool` and `translate(document) -> Document`, which gives our format.
_FOREIGN_FORMATS = (agentork, agentpack, agent_framework)


@dataclass(frozen=True)
class Flow:
    path: Path
    goal: str
    settings: dict[str, Any]  # For `load_config`, which also checks the roles that tasks name.
    tasks: tuple[Task, ...]  # With none, this is a team, and needs a task to plan.
    inputs: dict[str, Any]
    file: FlowFile


def load_flow(
    path: Path, inputs: Mapping[str, Any] | None = None, *, paths: Paths | None = None
) -> Flow:
    """If `inputs` is None, the file is only validated.

    Its roles may then come from the settings at `paths`, which default to its repository's.
    """
    document = read_document(path)
    if not document.data:
        cure = "Give it `tasks`, or `agents` for a team."
        raise document.error((), "The file is empty.", cure, code="empty_flow")
    for foreign in _FOREIGN_FORMATS:
        if isinstance(document.data, dict) and foreign.recognises(document.data):
            document = foreign.translate(document)
            break
    file = read_flow_file(document)
    values = bind_inputs(document, file, inputs)
    tasks = TaskReader(document, file, values, running=inputs is not None).read()
    path = path.absolute()
    layer = settings_of(file, document).resolve(path.parent)
    if inputs is None:
        paths = paths or locate(path.parent, os.environ)
        check_layers([read_layer(paths.user_settings), read_layer(paths.root), layer])
    goal = file.goal if inputs is None else fill_text(file.goal, {"inputs": values})
    goal = goal or file.description or file.name or path.name
    return Flow(path, goal, layer, tasks, values, file)


def check_flow_tools(flow: Flow, paths: Paths) -> None:
    """A run checks its tools itself, since Python may give it more."""
    assert isinstance(flow.settings, Layer)
    if any(named_tools(flow.settings)):
        check_tools(flow.settings, known_tools(paths, read_layer(paths.root), flow.settings))


def settings_of(file: FlowFile, document: Document) -> Layer:
    settings = file.model_dump(exclude_unset=True, exclude={"goal", "notes", "inputs", "tasks"})
    layer = Layer(settings, document)
    for index, task in enumerate(file.tasks):
        if task.in_place and not task.command:
            layer.in_place_agents.add(task.agent)
        if task.command:
            layer.setdefault("agents", {})[command_role(task)] = {"command": task.command}
        elif task.agent is not None:
            layer.task_agents.append((("tasks", index, "agent"), task.agent))
        for number, role in enumerate(task.attempts if isinstance(task.attempts, list) else ()):
            layer.task_agents.append((("tasks", index, "attempts", number), role))
    return layer
