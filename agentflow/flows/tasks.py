"""Turns a flow's tasks into a plan, and finds at once what would fail halfway through a run."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentflow.core import plan
from agentflow.core.errors import InputError, PlanError, TaskFailed
from agentflow.core.plan import Task
from agentflow.core.templating import look_up, references
from agentflow.core.text import headline
from agentflow.flows.schema import FlowFile, TaskSpec
from agentflow.settings.document import Document, Where, suggest

_REFERENCE_CURE = "Write inputs.NAME, tasks.ID or item, with dots to go deeper."
# Only near misses count, since other text in double braces may be for a template language.
MISSPELT_REFERENCE = re.compile(
    r"\{\{\s*(?:inputs?|tasks?|inptus|imputs|taks|taskes)[.\[][^{}]*\}\}", re.I
)


@dataclass
class TaskReader:
    document: Document
    file: FlowFile
    inputs: Mapping[str, Any]
    running: bool  # False while a file is only validated, when `inputs` holds just the defaults.

    def read(self) -> tuple[Task, ...]:
        tasks = tuple(self._task(spec, ("tasks", n)) for n, spec in enumerate(self.file.tasks))
        by_id = {task.id: task for task in tasks}
        for index, task in enumerate(tasks):
            self._check_names(task, ("tasks", index), by_id)
        try:
            plan.validate(tasks)
        except PlanError as error:
            indexes = [n for n, task in enumerate(tasks) if task.id == error.task]
            where: Where = ("tasks", *indexes[-1:])
            raise self.document.error(where, error.cause, error.cure, code=error.code) from None
        for index, task in enumerate(tasks):
            for key in ("goal", "input", "for_each"):
                self._check_references(task, ("tasks", index, key), by_id)
        for name in references(self.file.goal):
            if not name.startswith("inputs"):
                raise self._bad_reference(("goal",), "The flow's goal can name only inputs.")
            self._check_input(name, ("goal",))
        return tasks

    def _task(self, spec: TaskSpec, where: Where) -> Task:
        self._check_fields(spec, where)
        fields = spec.model_dump(exclude={"command"})
        fields |= {"needs": tuple(dict.fromkeys(spec.needs)), "files": tuple(spec.files)}
        if spec.for_each is not None:
            fields["for_each"] = spec.for_each.strip("{} ")
        if spec.command:
            fields["agent"] = command_role(spec)
        role = self.file.agents.get(spec.agent or self.file.agent or "")
        if not spec.goal.strip() and (command := spec.command or (role and role.command)):
            fields["goal"] = headline(f"Run {shlex.join(command)}", 200).replace("{{", "{ {")
        return Task(**fields)

    def _check_fields(self, spec: TaskSpec, where: Where) -> None:
        def refuse(key: str, cause: str, cure: str) -> InputError:
            cause = f"Task {spec.id!r} {cause}."
            return self.document.error((*where, key), cause, cure, code="bad_task_field")

        if spec.command is not None and spec.agent:
            raise refuse("command", "has both `command` and `agent`", "Keep one of them.")
        if spec.command == []:
            raise refuse("command", "has an empty `command`", "Name a program.")
        if spec.command and command_role(spec) in self.file.agents:
            raise refuse("command", f"makes the role {command_role(spec)!r}", "Rename yours.")
        if spec.limit and spec.for_each is None:
            raise refuse("limit", "has a `limit` and no `for_each`", "Add one, or remove it.")
        if "retries" in spec.model_fields_set and spec.on_error != "retry":
            raise refuse("retries", "has `retries` that it would not use", "Add `on_error: retry`.")
        for key in ("command", "check", "files"):
            if names := references(getattr(spec, key)):
                cure = "Put it in `input`, which a command reads from {input_file}."
                raise refuse(key, f"names {names[0]} in `{key}`, where nothing is filled in", cure)

    def _check_names(self, task: Task, where: Where, tasks: Mapping[str, Task]) -> None:
        for index, need in enumerate(task.needs):
            if need not in tasks:
                cause = f"Task {task.id!r} needs {need!r}, and there is no such task."
                cure = suggest(need, (name for name in tasks if name != task.id))
                raise self.document.error(
                    (*where, "needs", index), cause, cure, code="unknown_task"
                )
        stem, _, number = task.id.rpartition("-")
        if number.isdecimal() and stem in tasks and tasks[stem].for_each:
            cause = f"The `for_each` of {stem!r} makes a task with the id {task.id!r} too."
            raise self.document.error(where, cause, "Rename one.", code="duplicate_task")

    def _check_references(self, task: Task, where: Where, tasks: Mapping[str, Task]) -> None:
        value = getattr(task, str(where[-1]))
        is_list = where[-1] == "for_each" and value is not None
        names = references(f"{{{{ {value} }}}}" if is_list else value)
        if is_list and names != [value]:
            raise self._bad_reference(where, f"{value!r} is not a reference.", _REFERENCE_CURE)
        for text in MISSPELT_REFERENCE.findall(str(value)):
            if not references(text):
                raise self._bad_reference(where, f"{text} is not a reference.", _REFERENCE_CURE)
        for name in names:
            if name.startswith("inputs"):
                self._check_input(name, where, must_be_list=is_list)
            elif name.startswith("tasks"):
                self._check_task(name, where, task, tasks)
            elif is_list or not task.for_each:
                cause = f"There is no `item` here in task {task.id!r}."
                raise self._bad_reference(where, cause, "Give it a `for_each` that names a list.")

    def _check_task(self, name: str, where: Where, task: Task, tasks: Mapping[str, Task]) -> None:
        other = [*name.split("."), ""][1]
        if other not in tasks:
            cause = f"There is no task {other!r}."
            raise self.document.error(where, cause, suggest(other, tasks), code="unknown_task")
        if other not in task.needs and other not in plan.ancestors(task, tasks):
            cause = f"Task {task.id!r} names {name}, but does not wait for it."
            raise self._bad_reference(where, cause, f"Add {other!r} to its `needs`.")

    def _check_input(self, name: str, where: Where, *, must_be_list: bool = False) -> None:
        first, *deeper = name.split(".")[1:] or [""]
        spec = self.file.inputs.get(first)
        if first and self.file.inputs and not spec:
            cause, cure = f"The flow has no input {first!r}.", suggest(first, self.file.inputs)
            raise self.document.error(where, cause, cure, code="unknown_input")
        is_list = bool(deeper) or not spec or spec.type in (None, "list")
        if self.running:
            try:
                is_list = isinstance(look_up(name, {"inputs": self.inputs}), list)
            except TaskFailed as error:
                cure = "Give it with --inputs."
                raise self.document.error(where, error.cause, cure, code="missing_input") from None
        if must_be_list and not is_list:
            raise self._bad_reference(where, f"`for_each` takes a list, and {name} is not one.")

    def _bad_reference(self, where: Where, cause: str, cure: str = "") -> InputError:
        return self.document.error(where, cause, cure, code="bad_reference")


def command_role(spec: TaskSpec) -> str:
    """The name of the one-off role that a task's `command` stands for."""
    return f"{spec.id}-command"
