"""What the user asked for, kept with the run so that it can resume."""

from base64 import b64encode
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.messages import Image
from agentflow.core.plan import MAX_GOAL_CHARS, Task
from agentflow.core.secrets import Secrets
from agentflow.settings.config import Config
from agentflow.settings.stored import storable
from agentflow.store.codec import FORMAT, to_json
from agentflow.store.lines import replace_text
from agentflow.store.runs import StoredRun
from agentflow.tools.reading import MAX_IMAGE_BYTES, image_type


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    goal: str
    tasks: tuple[Task, ...] = ()  # With none, the supervisor plans.
    inputs: dict[str, Any] = field(default_factory=dict)
    images: tuple[Image, ...] = ()
    history: str = ""  # Of the runs that this one follows.
    settings: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # Where each setting was first given.
    root: str = ""  # The repository's top folder, to which the paths here lead.
    folder: str = ""  # Where tasks run in place.

    @property
    def in_place(self) -> bool:
        """Whether it needs no repository."""
        return bool(self.tasks) and all(task.in_place for task in self.tasks)

    @property
    def kept_options(self) -> dict[str, Any]:
        """So that on a resume, as at the start, --model beats AGENTFLOW_MODEL."""
        return {"model": self.settings["model"]} if self.sources.get("model") == "option" else {}

    def under(self, config: Config) -> "RunSpec":
        """With these settings. A time limit is for one sitting, so it is kept only from a file."""
        settings = storable(config)
        if config.sources.get("timeout") == "option":
            del settings["timeout"]
        given = {name: where for name, where in config.sources.items() if where != "stored"}
        sources = {**self.sources, **given}
        return replace(self, settings=settings, sources=sources, root=str(config.paths.root))

    def save(self, run: StoredRun, secrets: Secrets) -> None:
        text = to_json({"format": FORMAT, **vars(self)})
        replace_text(run.request_file, secrets.redact_json(text))


def checked_goal(goal: str) -> str:
    if not goal.strip():
        raise InputError("The task is empty.", 'Say what to do, as in -t "Add a login page".')
    if len(goal) > MAX_GOAL_CHARS:
        cure = "Put the details in a file in the repository, and name that file in the task."
        raise InputError(f"The task is longer than {MAX_GOAL_CHARS:,} characters.", cure)
    return goal.strip()


def read_image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise InputError(f"The image {path} cannot be read: {error.strerror}.") from None
    if not (media_type := image_type(data)):
        raise InputError(f"{path} is not a PNG, JPEG, GIF or WebP image.")
    if len(data) > MAX_IMAGE_BYTES:
        raise InputError(f"{path} is larger than {MAX_IMAGE_BYTES:,} bytes.", "Scale it down.")
    return Image(media_type, b64encode(data).decode())
