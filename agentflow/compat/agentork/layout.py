"""Which nodes of a workflow run, after which, and which of them make up one task."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from agentflow.compat.agentork.schema import END, Workflow, WorkflowLoop
from agentflow.settings.document import Document, Where, suggest

Upstream = dict[str, list[str]]


@dataclass(eq=False)
class Unit:
    """One node, or a loop's nodes in their order."""

    nodes: list[str]
    loop: WorkflowLoop | None = None
    exhausted: list[str] = field(default_factory=list)  # Run only if the loop never passes.


def check_names(flow: Workflow, document: Document) -> None:
    known: dict[str, None] = {}
    for index, node in enumerate(flow.graph.nodes):
        where: Where = ("graph", "nodes", index)
        if node.id in known:
            raise document.error(
                where, f"Two nodes have the id {node.id!r}.", "Rename one.", code="bad_import"
            )
        known[node.id] = None
        if node.agent not in flow.agents:
            cause = f"There is no agent {node.agent!r}."
            raise document.error(
                (*where, "agent"), cause, suggest(node.agent, flow.agents), code="bad_import"
            )
    for where, names in _mentions(flow):
        for name in names:
            if name is not None and name not in known:
                raise document.error(
                    where, f"There is no node {name!r}.", suggest(name, known), code="bad_import"
                )
    if flow.workflow.pattern == "evaluator_optimizer" and not _loops(flow):
        raise document.error(
            ("workflow",), "This pattern needs a loop.", "Add `loops`.", code="bad_import"
        )


def lay_out(flow: Workflow, document: Document) -> tuple[list[Unit], Upstream]:
    """The units, each after those that it follows, and each node's direct predecessors."""
    loops = _loops(flow)
    upstream = _upstream(flow, loops)
    order = _in_order(upstream, document)
    units: dict[str, Unit] = {}
    for loop in loops:
        inside = _between(loop, upstream, order)
        if twice := next((node for node in inside if node in units), None):
            raise document.error(
                ("loops",), f"{twice!r} is in two loops.", "Keep one of them.", code="bad_import"
            )
        handlers = _only_after([loop.on_exhausted], upstream, order)
        units |= dict.fromkeys(inside, Unit(inside, loop, handlers))
    heads = [one.on_exhausted for one in loops if not upstream.get(one.on_exhausted or "")]
    spare = set(_only_after(heads, upstream, order))
    for loop in loops:
        if loop.on_exhausted in spare:
            upstream[loop.on_exhausted].append(loop.evaluator_node)
    units |= {node: Unit([node]) for node in order if node not in units and node not in spare}
    follows = {
        unit.nodes[0]: [
            units[before].nodes[0]
            for node in unit.nodes
            for before in upstream[node]
            if units.get(before, unit) is not unit
        ]
        for unit in units.values()
    }
    return [units[first] for first in _in_order(follows, document)], upstream


def _mentions(flow: Workflow) -> Iterator[tuple[Where, Iterable[str | None]]]:
    for index, node in enumerate(flow.graph.nodes):
        yield ("graph", "nodes", index, "depends_on"), node.depends_on
        for number, source in enumerate(node.input.sources):
            yield ("graph", "nodes", index, "input", "sources", number), source.named([])
    for index, edge in enumerate(flow.graph.edges):
        yield ("graph", "edges", index), {*edge.start, *edge.to} - {"__start__", END}
    for index, loop in enumerate(_loops(flow)):
        where = ("loops", index) if flow.loops else ("evaluator_optimizer",)
        yield where, [loop.generator_node, loop.evaluator_node]
        yield where, {loop.on_success, loop.on_exhausted} - {END}


def _loops(flow: Workflow) -> list[WorkflowLoop]:
    loops = flow.loops or list(filter(None, [flow.evaluator_optimizer]))
    first = {node.role: node.id for node in reversed(flow.graph.nodes)}
    generator, verifier = first.get("generator"), first.get("verifier")
    is_new = all(loop.generator_node != generator for loop in loops)
    if flow.collaboration.pattern == "generator_verifier" and generator and verifier and is_new:
        times = flow.termination.max_rounds
        return [
            *loops,
            WorkflowLoop(generator_node=generator, evaluator_node=verifier, max_iterations=times),
        ]
    return loops


def _upstream(flow: Workflow, loops: list[WorkflowLoop]) -> Upstream:
    """A node that `edges` leave out does not run, as in AgentOrk."""
    nodes = flow.graph.nodes
    edges = [(before, node.id) for node in nodes for before in node.depends_on]
    edges += [(one, other) for edge in flow.graph.edges for one in edge.start for other in edge.to]
    edges = edges or _implied_edges(flow, loops)
    for loop in loops:
        generator, evaluator = loop.generator_node, loop.evaluator_node
        apart = [(evaluator, generator), (evaluator, loop.on_exhausted)]
        edges = [edge for edge in edges if edge not in apart]
        edges += [(evaluator, loop.on_success or END), (END, loop.on_exhausted or END)]
        if (generator, evaluator) not in edges:
            edges.insert(0, (generator, evaluator if evaluator != generator else END))
    linked = {name for edge in edges for name in edge}
    upstream: Upstream = {n.id: [] for n in nodes if n.id in linked or not flow.graph.edges}
    for before, node in dict.fromkeys(edges):
        if before in upstream and node in upstream:
            upstream[node].append(before)
    return upstream


def _implied_edges(flow: Workflow, loops: list[WorkflowLoop]) -> list[tuple[str, str]]:
    handlers = {loop.on_exhausted for loop in loops}
    names = [node.id for node in flow.graph.nodes if node.id not in handlers]
    if flow.workflow.pattern != "parallel" or len(names) < 3:
        return list(pairwise(names))
    return [edge for name in names[1:-1] for edge in [(names[0], name), (name, names[-1])]]


def _in_order(upstream: Mapping[str, list[str]], document: Document) -> list[str]:
    """By distance from the start, and then as they are listed."""
    depth: dict[str, int] = {}
    try:
        for node in graphlib.TopologicalSorter(upstream).static_order():
            depth[node] = max((depth[before] + 1 for before in upstream[node]), default=0)
    except graphlib.CycleError as error:
        cause = f"The nodes form a cycle: {' -> '.join(error.args[1])}."
        raise document.error(
            ("graph", "edges"), cause, "Write it under `loops`.", code="cycle"
        ) from None
    return sorted(upstream, key=depth.__getitem__)


def _between(loop: WorkflowLoop, upstream: Upstream, order: list[str]) -> list[str]:
    after, before = {loop.generator_node}, {loop.evaluator_node}
    for node in order:
        if after.intersection(upstream[node]):
            after.add(node)
    for node in reversed(order):
        if node in before:
            before.update(upstream[node])
    return [node for node in order if node in after and node in before]


def _only_after(heads: list[str | None], upstream: Upstream, order: list[str]) -> list[str]:
    """The heads, and the nodes that follow nothing else."""
    found: dict[str, None] = {}
    for node in order:
        if node in heads or (upstream[node] and all(one in found for one in upstream[node])):
            found[node] = None
    return list(found)
