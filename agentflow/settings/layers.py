"""A layer is the settings from one source. Stronger layers override weaker ones."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from agentflow.core.errors import InputError
from agentflow.settings.document import Document, Where
from agentflow.settings.files import read_document, read_text
from agentflow.settings.schema import Settings
from agentflow.settings.validation import validate

SETTINGS_FILE = "agentflow.yaml"
MCP_FILE = "agents_mcp_config.json"
SHARED_MCP_FILE = ".mcp.json"  # Claude Code and other clients read it too.
MCP_FILE_KEYS = ("mcpServers", "servers")  # Clients list their servers under either.
_FLOW_KEYS = ("goal", "notes", "inputs", "tasks")
# A stronger layer cannot lift these by listing others.
_CUMULATIVE = ("protect", "guardrails")


class Layer(dict[str, Any]):
    """Checked settings, which can still say on which line each was given."""

    def __init__(self, values: Mapping[str, Any], document: Document) -> None:
        super().__init__(values)
        self.document = document
        self.task_agents: list[tuple[Where, str]] = []  # The roles that a flow's tasks name.
        self.in_place_agents: set[str | None] = set()  # None stands for the default one.

    @classmethod
    def of(cls, document: Document) -> "Layer":
        return cls(validate(Settings, document).model_dump(exclude_unset=True), document)

    def prompt_files(self, folder: Path) -> Iterator[tuple[Where, dict[str, Any], Path]]:
        """Each prompt that is given as a path: where, the section that holds it, and the file."""
        sections: list[tuple[Where, dict[str, Any]]] = [
            (("supervisor",), self.get("supervisor", {})),
            *((("agents", name), role) for name, role in self.get("agents", {}).items()),
        ]
        for where, section in sections:
            if _is_path(prompt := section.get("prompt", "").strip(), folder):
                yield (*where, "prompt"), section, absolute(prompt, folder)

    def resolve(self, folder: Path) -> "Layer":
        """Read the prompt files and make paths absolute, both from `folder`."""
        for where, section, path in self.prompt_files(folder):
            try:
                section["prompt"] = read_text(path).strip()
            except InputError as error:
                cause = f"The prompt cannot be read from {error.cause}"
                raise self.document.error(where, cause, error.cure, code=error.code) from None
        sandbox = self.get("sandbox", {})
        for paths in (self.get("tool_folders"), sandbox.get("read"), sandbox.get("write")):
            if paths:
                paths[:] = [str(absolute(path, folder)) for path in paths]
        for index, path in enumerate(self.get("tool_folders", ())):
            if not Path(path).is_dir():
                where, cause = ("tool_folders", index), f"There is no folder {path}."
                raise self.document.error(where, cause, "Check the path.", code="bad_path")
        return self


def absolute(path: str, folder: Path) -> Path:
    # Unlike Path's own methods, these two do not raise for an unknown user or a loop of links.
    return Path(os.path.realpath(folder / os.path.expanduser(path)))  # noqa: PTH111


def _is_path(prompt: str, folder: Path) -> bool:
    starts, ends = prompt.startswith(("/", "./", "../", "~/")), prompt.endswith((".md", ".txt"))
    if "\n" in prompt or not (starts or ends):
        return False
    # "Follow CONTRIBUTING.md" is a sentence, unless there is a file of that name.
    return " " not in prompt or (starts and ends) or os.path.isfile(folder / prompt)  # noqa: PTH113


def without_notes(document: Document, *also: str) -> Document:
    """Drop the top-level keys that are for editors (`$schema`) or only hold anchors (`x-…`)."""
    if isinstance(document.data, dict):
        ignored = ("$schema", *also)
        items = document.data.items()
        document.data = {k: v for k, v in items if k not in ignored and not k.startswith("x-")}
    return document


def read_layer(folder: Path) -> Layer:
    """The folder's `agentflow.yaml`, without what makes it a flow. Empty if there is none."""
    path = folder / SETTINGS_FILE
    if path.is_file():
        return Layer.of(without_notes(read_document(path), *_FLOW_KEYS))
    if (near := path.with_suffix(".yml")).is_file():
        cure = f"Rename it to {SETTINGS_FILE}."
        raise InputError(f"{near} would not be read.", cure, code="bad_path")
    return Layer({}, Document(str(path)))


def combine(weakest_first: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Sections merge by key, and no deeper: no layer can change a part of another's role."""
    merged: dict[str, Any] = {}
    for layer in weakest_first:
        for key, value in layer.items():
            merged[key] = _override(key, merged[key], value) if key in merged else value
    return merged


def _override(key: str, weak: Any, strong: Any) -> Any:
    if key in _CUMULATIVE:
        return [*weak, *(item for item in strong if item not in weak)]
    if not isinstance(strong, dict):
        return strong
    if key == "mcp" and "servers" in weak and "servers" in strong:
        return {**weak, **strong, "servers": {**weak["servers"], **strong["servers"]}}
    return {**weak, **strong}
