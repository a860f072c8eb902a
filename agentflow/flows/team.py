"""The team of a run that the supervisor plans, with the values of its inputs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.templating import as_text
from agentflow.flows.inputs import bind_inputs, read_flow_file
from agentflow.flows.load import load_flow
from agentflow.flows.schema import FlowFile, InputSpec
from agentflow.prompts import render
from agentflow.settings.document import Document
from agentflow.settings.files import read_document
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.paths import Paths


@dataclass(frozen=True)
class Team:
    inputs: dict[str, Any]
    specs: Mapping[str, InputSpec] = field(default_factory=dict)
    settings: dict[str, Any] | None = None  # The default team's are the repository's.

    def request(self, task: str) -> str:
        """A team has no tasks that could name its inputs, so they are added to the request."""
        lines = [self._line(name) for name, value in self.inputs.items() if value is not None]
        if not (lines and task.strip()):
            return task
        return render("flows.with_inputs", goal=task, inputs="\n".join(lines))

    def _line(self, name: str) -> str:
        about = " ".join(self.specs.get(name, InputSpec()).description.split())
        label = f"{name} ({about})" if about else name
        return f"{label}: {as_text(self.inputs[name])}"


def load_team(
    paths: Paths,
    path: Path | None,
    given: Mapping[str, Any] | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> Team:
    """With no `path`, the default team. `earlier` are the inputs of a run that is followed up."""
    if path is None:
        if earlier:  # They may be another team's.
            return Team({**earlier, **(given or {})})
        document, file = default_team(paths.root)
        # A plain `deploy` cannot give inputs, so it needs none.
        return Team(bind_inputs(document, file, given or None), file.inputs)
    if earlier:
        declared = load_flow(path, paths=paths).inputs
        given = {**{k: v for k, v in earlier.items() if k in declared}, **(given or {})}
    flow = load_flow(path, given or {})
    if flow.tasks:
        cure = f"Run it with `agentflow run {path}`."
        raise InputError(f"{path} lists its tasks.", cure, code="not_a_team")
    return Team(flow.inputs, flow.file.inputs, flow.settings)


def default_team(root: Path) -> tuple[Document, FlowFile]:
    """agentflow.yaml, for its inputs. If it lists tasks, the inputs are theirs."""
    with suppress(InputError):  # A fault in its settings is reported when those are loaded.
        file = read_flow_file(document := read_document(root / SETTINGS_FILE))
        bind_inputs(document, file, None)
        if not file.tasks:
            return document, file
    return Document(SETTINGS_FILE), FlowFile()
