"""What an AgentOrk 0.1.0 workflow file holds."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Literal

from pydantic import Field

from agentflow.compat.agentork.nodes import (
    AgentOrkModel,
    Condition,
    NodeCommand,
    Parallelism,
    Source,
    Target,
)

END = "__end__"


class NodeInput(AgentOrkModel):
    sources: list[Source] = []


class NodeOutput(AgentOrkModel):
    targets: list[Target] = []


class Node(AgentOrkModel):
    id: str
    agent: str
    role: str | None = None
    depends_on: list[str] = []
    on_error: Literal["fail", "continue", "retry"] = "fail"
    parallelism: Parallelism | None = None
    input: NodeInput = Field(default_factory=NodeInput)
    output: NodeOutput = Field(default_factory=NodeOutput)


class Edge(AgentOrkModel):
    start: list[str] = Field(alias="from")
    to: list[str]


class Graph(AgentOrkModel):
    nodes: list[Node] = Field(min_length=1)
    edges: list[Edge] = []


class WorkflowLoop(AgentOrkModel):
    generator_node: str
    evaluator_node: str
    max_iterations: int = Field(default=5, ge=1)
    pass_condition: Condition | None = None
    on_success: str | None = None
    on_exhausted: str | None = None


class Shape(AgentOrkModel):
    pattern: Literal["sequential", "parallel", "evaluator_optimizer", "composite"] = "sequential"


class Collaboration(AgentOrkModel):
    pattern: Literal[
        "orchestrator_subagent", "generator_verifier", "agent_teams", "message_bus", "shared_state"
    ] = "orchestrator_subagent"


class StateSettings(AgentOrkModel):
    base_dir: str = "./.agentork/runs/{run_id}"


class Termination(AgentOrkModel):
    max_rounds: int = Field(default=10, ge=1)


class Workflow(AgentOrkModel):
    name: str
    workflow: Shape = Field(default_factory=Shape)
    collaboration: Collaboration = Field(default_factory=Collaboration)
    state: StateSettings = Field(default_factory=StateSettings)
    graph: Graph
    agents: dict[str, NodeCommand] = {}
    loops: list[WorkflowLoop] = []
    evaluator_optimizer: WorkflowLoop | None = None
    termination: Termination = Field(default_factory=Termination)
