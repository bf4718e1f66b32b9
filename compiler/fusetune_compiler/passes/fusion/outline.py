"""Makes fusion nodes, and finds out what kind they are."""

import math
from collections.abc import Callable, Container, Mapping, Sequence

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node, get, parameter, postorder
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.groups import Group
from fusetune_compiler.passes.fusion.queue import Queue
from fusetune_compiler.tiles.formula import refusal
from fusetune_schemas.config import Decision, FusionKind

_MAX_OVERLAP = 64
_TINY = 16
"""Elements. XLA does such work inline, and must see a loop's counter to know its trip count."""


def outline(results: Sequence[Node], members: Container[Node], kind: FusionKind | None = None) -> Node:
    """A fusion that computes `results` from the nodes around `members`."""
    inner: dict[Node, Node] = {}
    operands = []
    for node in postorder(results, lambda node: node.operands if node in members else ()):
        if node in members:
            inner[node] = node.with_operands(inner[operand] for operand in node.operands)
        else:
            inner[node] = parameter(node.type, node.name)
            operands.append(node)
    body = Graph(tuple(inner[node] for node in operands), tuple(inner[node] for node in results))
    types = tuple(node.type for node in results)
    return Node(
        Op.FUSION, tuple(operands), types, {"kind": kind or _kind(body)}, (body,), name=_label(results[0])
    )


def _label(node: Node) -> str:
    return node.name or f"{node.op} {node.types[0]}"


def _kind(body: Graph) -> FusionKind:
    if any(node.op.contracts for node in body.nodes):
        return FusionKind.DOT
    if len(body.results) > 1:
        return FusionKind.MULTI_OUTPUT
    return (
        FusionKind.REDUCTION
        if any(node.op.role is Role.REDUCTION for node in body.nodes)
        else FusionKind.LOOP
    )


def replaced(graph: Graph, replacements: Mapping[Node, Node]) -> Graph:
    """`graph` with each replacement in its node's place. Replacements read the old nodes."""
    if not replacements:
        return graph
    new: dict[Node, Node] = {}
    for node in postorder(
        graph.results, lambda node: (replacements[node],) if node in replacements else node.operands
    ):
        new[node] = (
            new[replacements[node]]
            if node in replacements
            else node.with_operands(new[each] for each in node.operands)
        )
    return Graph(graph.parameters, tuple(new[result] for result in graph.results))


def fuse_by_priority(
    graph: Graph,
    machine: Machine,
    stage: str,
    admits: Callable[[Node], bool],
    wanted: Callable[[Group], bool],
) -> PassResult:
    """Grow groups out of the nodes that `admits` passes, and make fusions of those that are `wanted`."""
    decisions: list[Decision] = []

    def rewrite(region: Graph) -> Graph:
        queue = Queue(region, machine, lambda node: admits(node) and _is_fusible(node))
        queue.run()
        decisions.extend(
            Decision(
                stage=stage,
                producer=_label(verdict.producer.root),
                consumer=_label(consumer.root),
                accepted=verdict.accepted,
                reason=verdict.reason,
            )
            for verdict in queue.log
            for consumer in verdict.consumers
            if wanted(consumer) or wanted(verdict.producer)
        )
        groups = (group for group in queue.groups.values() if wanted(group) and _is_worth_a_kernel(group))
        return replaced(
            region, {group.root: get(outline([group.root], group.members), 0) for group in groups}
        )

    result = everywhere(graph, rewrite)
    return PassResult(result.graph, result.changed, tuple(decisions))


def _is_fusible(node: Node) -> bool:
    """Windows that overlap very much stay with XLA, which may know a better way to compute them."""
    if node.op is Op.REDUCE_WINDOW:
        visits = node.types[0].size * math.prod(node["window_dimensions"])
        if visits > _MAX_OVERLAP * node.operands[0].type.size:
            return False
    return _is_fusible(node.operands[0]) if node.op is Op.GET else not refusal(node)


def _is_worth_a_kernel(group: Group) -> bool:
    """XLA folds a mere view or fill into the op that uses it."""
    if all(node.op in (Op.RESHAPE, Op.BROADCAST, Op.CONSTANT, Op.IOTA) for node in group.members):
        return False
    return any(each.size > _TINY for node in (*group.members, *group.reads) for each in node.types)
