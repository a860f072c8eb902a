"""What the user asked for, kept with the run so that it can resume."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentflow.core.messages import Image
from agentflow.core.plan import Task
from agentflow.core.secrets import Secrets
from agentflow.settings.config import Config
from agentflow.settings.stored import storable
from agentflow.store.codec import FORMAT, to_json
from agentflow.store.lines import replace_text
from agentflow.store.runs import StoredRun


def subfolder(folder: Path, root: Path) -> str:
    folder = folder.resolve()
    return "/".join(folder.relative_to(root).parts) if folder.is_relative_to(root) else ""


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    goal: str
    tasks: tuple[Task, ...] = ()  # With none, the supervisor plans.
    notes: str = ""  # A flow's, for every worker.
    inputs: dict[str, Any] = field(default_factory=dict)
    images: tuple[Image, ...] = ()
    history: str = ""  # What happened in the runs that this one follows.
    earlier_goals: tuple[str, ...] = ()  # Their requests, oldest first.
    settings: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # Where each setting was first given.
    root: str = ""  # The repository's top folder, to which the paths here lead.
    folder: str = ""  # Where tasks run in place.
    middleware: tuple[str, ...] = ()  # The class names of what the Python API passed in.

    @property
    def in_place(self) -> bool:
        """Whether it needs no repository."""
        return bool(self.tasks) and all(task.in_place for task in self.tasks)

    @property
    def subfolder(self) -> str:
        """Where in the repository the run was started. It is empty for the top."""
        return subfolder(Path(self.folder), Path(self.root))

    @property
    def kept_options(self) -> dict[str, Any]:
        """On a resume, as at the start, --model must beat AGENTFLOW_MODEL."""
        return {"model": self.settings["model"]} if self.sources.get("model") == "option" else {}

    def with_settings(self, config: Config) -> "RunSpec":
        """A `--timeout` is meant for this process alone, so a resume does not get it."""
        settings = storable(config)
        if config.sources.get("timeout") == "option":
            del settings["timeout"]
        given = {name: where for name, where in config.sources.items() if where != "stored"}
        sources = {**self.sources, **given}
        return replace(self, settings=settings, sources=sources, root=str(config.paths.root))

    def save(self, run: StoredRun, secrets: Secrets) -> None:
        text = to_json({"format": FORMAT, **vars(self)})
        replace_text(run.request_file, secrets.redact_json(text))
