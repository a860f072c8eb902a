"""What an AgentOrk 0.1.0 workflow file holds."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Literal

from pydantic import Field

from agentflow.compat.agentork.nodes import Command, Condition, Parallelism, Part, Source, Target

END = "__end__"


class Input(Part):
    sources: list[Source] = []


class Output(Part):
    targets: list[Target] = []


class Node(Part):
    id: str
    agent: str
    role: str | None = None
    depends_on: list[str] = []
    on_error: Literal["fail", "continue", "retry"] = "fail"
    parallelism: Parallelism | None = None
    input: Input = Field(default_factory=Input)
    output: Output = Field(default_factory=Output)


class Edge(Part):
    start: list[str] = Field(alias="from")
    to: list[str]


class Graph(Part):
    nodes: list[Node] = Field(min_length=1)
    edges: list[Edge] = []


class Loop(Part):
    generator_node: str
    evaluator_node: str
    max_iterations: int = Field(default=5, ge=1)
    pass_condition: Condition | None = None
    on_success: str | None = None
    on_exhausted: str | None = None


class Shape(Part):
    pattern: Literal["sequential", "parallel", "evaluator_optimizer", "composite"] = "sequential"


class Collaboration(Part):
    pattern: Literal[
        "orchestrator_subagent", "generator_verifier", "agent_teams", "message_bus", "shared_state"
    ] = "orchestrator_subagent"


class State(Part):
    base_dir: str = "./.agentork/runs/{run_id}"


class Termination(Part):
    max_rounds: int = Field(default=10, ge=1)


class Workflow(Part):
    name: str
    workflow: Shape = Field(default_factory=Shape)
    collaboration: Collaboration = Field(default_factory=Collaboration)
    state: State = Field(default_factory=State)
    graph: Graph
    agents: dict[str, Command] = {}
    loops: list[Loop] = []
    evaluator_optimizer: Loop | None = None
    termination: Termination = Field(default_factory=Termination)
