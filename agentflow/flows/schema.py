"""What a flow file has beyond the settings."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import json
from typing import Any, Literal

from pydantic import Field

from agentflow.settings.schema import Attempts, Section, Settings

InputType = Literal["string", "number", "integer", "boolean", "list", "object"]


class InputSpec(Section):
    type: InputType | None = None
    """By default, any JSON value."""
    default: Any = None
    required: bool | None = None
    """By default, true unless it has a default."""
    description: str = ""


class TaskSpec(Section):
    id: str
    goal: str = ""
    """What is to be done. A command needs none."""
    needs: list[str] = []
    """The ids of the tasks that must be finished first."""
    files: list[str] = []
    """The files that it is to change."""
    check: str | None = None
    """A command that must pass before it merges."""
    agent: str | None = None
    """A role or an external agent."""
    command: list[str] | None = None
    """An argv to run, in the place of an agent."""
    approval: bool = False
    """Ask the user before it starts."""
    in_place: bool = False
    """Run in the checkout itself, with no worktree and no sandbox."""
    attempts: Attempts | None = None
    """Try this many times at once, or once with each of these roles, and keep the best."""
    on_error: Literal["stop", "continue", "retry"] = "stop"
    retries: int = Field(default=2, ge=0)
    """How many more tries `on_error: retry` gives."""
    input: Any = None
    """JSON for the agent, in which {{ references }} are filled in."""
    for_each: str | None = None
    """A reference to a list. There is one task for each item."""
    limit: int | None = Field(default=None, ge=1)
    """How many of those tasks run at once."""


class FlowFile(Settings):
    """agentflow.yaml, a team or a flow."""

    goal: str = ""
    """What the flow as a whole is for."""
    notes: str = ""
    """What every worker is told."""
    inputs: dict[str, InputSpec] = {}
    """What `--inputs` may give."""
    tasks: list[TaskSpec] = []
    """With none, the file is a team, and the supervisor plans."""


def json_schema() -> str:
    """The text of `agentflow.schema.json`."""
    schema = FlowFile.model_json_schema()
    schema["patternProperties"] = {r"^(x-|\$schema$)": {}}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=2) + "\n"
