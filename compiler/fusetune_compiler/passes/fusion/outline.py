"""Makes fusion nodes, and finds out what kind they are."""

from collections.abc import Container, Mapping, Sequence

from fusetune_compiler.ir.graph import Graph, Node, parameter, postorder
from fusetune_compiler.ir.ops import Op, Role
from fusetune_schemas.config import FusionKind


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
        Op.FUSION, tuple(operands), types, {"kind": kind or _kind(body)}, (body,), name=label(results[0])
    )


def label(node: Node) -> str:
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
