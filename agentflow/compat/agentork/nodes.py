"""What one task of an AgentOrk workflow runs. The importer writes it into that task's role."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

SHARED_INPUTS = ("workspace", "source_dir")  # Added to each input, from the state.


class AgentOrkModel(BaseModel):
    model_config = ConfigDict(extra="forbid", populate_by_name=True, defer_build=True)


class NodeCommand(AgentOrkModel):
    command: list[str] = Field(min_length=1)
    cwd: str = "."
    env: dict[str, str] = {}
    timeout_sec: float = 300  # -1 is no limit.
    retries: int = Field(default=0, ge=0)


class Source(AgentOrkModel):
    kind: Literal["upstream", "state", "file", "literal", "peer"] = Field(alias="from")
    node: str | None = None
    nodes: list[str] | None = None
    field: str | None = None
    # It is not named `key`, since a stored setting with such a name is taken for a secret.
    slot: str | None = Field(default=None, alias="key")
    path: str | None = None
    value: Any = None
    merge: Literal["list", "dict", "concat_text"] | None = None

    def named(self, upstream: list[str]) -> list[str]:
        """The nodes whose outputs it takes."""
        if self.kind == "upstream":
            return [self.node] if self.node else self.nodes or upstream
        return upstream if self.kind == "peer" else []


class Target(AgentOrkModel):
    to: Literal["state", "file", "downstream"]
    slot: str | None = Field(default=None, alias="key")
    path: str | None = None
    field: str | None = None


class Parallelism(AgentOrkModel):
    mode: Literal["max", "fixed"] = "max"
    limit: int = Field(default=3, ge=1)


class Condition(AgentOrkModel):
    slot: str = Field(alias="state_key")
    equals: Any = True


class Step(AgentOrkModel):
    """A node, with its agent and its place in the graph."""

    node: str
    agent: str
    runs: NodeCommand
    upstream: list[str] = []
    sources: list[Source] = []
    targets: list[Target] = []
    parallelism: Parallelism | None = None
    may_fail: bool = False


class EarlierNode(AgentOrkModel):
    """A node of another task, whose output or state is read here."""

    node: str
    task: str
    looped: bool = False  # A loop's output has each node's under its id.
    targets: list[Target] = []


class Repeat(AgentOrkModel):
    times: int
    until: Condition | None = None
    exhausted: list[Step] = []


class NodeTask(AgentOrkModel):
    """One node, or with `repeat` the nodes of a loop, from its generator to its evaluator."""

    run_dir: str
    steps: list[Step] = Field(min_length=1)
    earlier: list[EarlierNode] = []
    repeat: Repeat | None = None
