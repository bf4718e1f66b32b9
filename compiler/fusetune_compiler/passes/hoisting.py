"""Moves costly work that is the same in every trip out of a loop. Inside a kernel, XLA could not."""

from dataclasses import replace

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.effects import is_pure
from fusetune_compiler.ir.graph import Graph, Node, parameter, postorder
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.outline import replaced

_SMALL_BYTES = 1 << 20


def hoisting(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, lambda region: region.rewrite(_hoisted))


def _hoisted(loop: Node) -> Node:
    if loop.op is not Op.WHILE:
        return loop
    condition, body = loop.regions
    if not (values := _worth_hoisting(body)):
        return loop
    inside = {value: parameter(value.type, value.name) for value in values}
    regions = (
        Graph((*condition.parameters, *(parameter(value.type) for value in values)), condition.results),
        Graph((*body.parameters, *inside.values()), replaced(body, inside).results),
    )
    before = Graph(body.parameters, values).apply(loop.operands)
    return replace(
        loop, operands=loop.operands + before, regions=regions, captures=loop.captures + len(values)
    )


def _worth_hoisting(body: Graph) -> tuple[Node, ...]:
    """The last values that are costly and never change, short of being spread over a larger shape."""
    # The captures come last, and have no results.
    carried = {own for own, result in zip(body.parameters, body.results, strict=False) if own is not result}
    # For each value that never changes, the elements of the largest costly one that it needs.
    costs = {node: 0 for node in body.parameters if node not in carried}
    for node in body.nodes[len(body.parameters) :]:
        # An inner loop may end only on the data for which the outer one has a trip.
        if (
            is_pure(node)
            and not node.op.is_control_flow
            and all(operand in costs for operand in node.operands)
        ):
            own = (each.size for each in node.types if _is_costly(node))
            costs[node] = max((*own, *(costs[operand] for operand in node.operands)), default=0)

    def is_compact(node: Node) -> bool:
        """Attention's scores or dequantised weights are sooner made again than read from memory."""
        sources = (each for each in postorder([node], lambda each: each.operands) if each.op is Op.PARAMETER)
        return node.type.bytes <= max(_SMALL_BYTES, sum(each.type.bytes for each in sources))

    def is_worth_it(node: Node) -> bool:
        is_costly = not isinstance(node.result, tuple) and 0 < node.type.size <= costs.get(node, 0)
        return is_costly and is_compact(node)

    reached = postorder(body.results, lambda node: () if is_worth_it(node) else node.operands)
    return tuple(filter(is_worth_it, reached))


def _is_costly(node: Node) -> bool:
    return node.op.role in (Role.REDUCTION, Role.STRUCTURE) or node.op.cost >= Op.DIVIDE.cost
