"""Guesses, from how a graph uses its parameters, which inputs keep its results meaningful.

A wrong guess cannot pass a wrong kernel. At worst the results are mostly NaN, and prove nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op, Role

_NEEDS_POSITIVE = (Op.SQRT, Op.RSQRT, Op.LOG, Op.LOG1P, Op.POWER)
_KEEPS_POSITIVE = (Op.ADD, Op.MULTIPLY, Op.DIVIDE, Op.MINIMUM, Op.SELECT, Op.REDUCE)
_KEEPS_INDEX = (Op.ADD, Op.SELECT, Op.CLAMP, Op.MINIMUM, Op.MAXIMUM)
_CALLS_REGIONS = (Op.WHILE, Op.CASE, Op.FUSION)


@dataclass(frozen=True)
class Domain:
    positive: bool = False
    fan_in: int = 1
    """For weights, the number of products in each sum that they enter."""
    extent: int | None = None
    """For indices and labels, the number of things that they choose from."""

    def __and__(self, other: "Domain") -> "Domain":
        return Domain(
            self.positive or other.positive,
            max(self.fan_in, other.fan_in),
            min(filter(None, (self.extent, other.extent)), default=None),
        )


def domains(graph: Graph) -> list[Domain]:
    """A domain for each parameter."""
    wanted: defaultdict[Node, Domain] = defaultdict(Domain)
    for node in reversed(graph.nodes):
        for operand, domain in (*_demands(node), *_passes_on(node, wanted[node])):
            wanted[operand] &= domain
    return [wanted[parameter] for parameter in graph.parameters]


def _demands(node: Node) -> Iterator[tuple[Node, Domain]]:
    """What a node itself asks of its operands."""
    operands = node.operands
    if node.op in _NEEDS_POSITIVE:
        yield operands[0], Domain(positive=True)
    elif node.op is Op.DOT:
        fan_in = math.prod(operands[1].shape[axis] for axis in node["rhs_contracting_dimensions"])
        yield operands[1], Domain(fan_in=fan_in or 1)
    elif node.op is Op.CONVOLUTION:
        fan_in = math.prod(operands[1].shape[axis] for axis in node["kernel_dimensions"][1:])
        yield operands[1], Domain(fan_in=fan_in or 1)
    elif node.op is Op.GATHER:
        for axis in node["start_index_map"]:
            yield operands[1], Domain(extent=operands[0].shape[axis])
    elif node.op in (Op.DYNAMIC_SLICE, Op.DYNAMIC_UPDATE_SLICE):
        for index, extent in zip(reversed(operands), reversed(operands[0].shape), strict=False):
            yield index, Domain(extent=extent)
    elif node.op is Op.COMPARE:
        for label, other in (operands, operands[::-1]):
            if (classes := _origin(other)).op is Op.IOTA:
                yield label, Domain(extent=classes.shape[classes["iota_dimension"]])
    elif node.op in _CALLS_REGIONS:
        for region in node.regions:
            yield from zip(reversed(operands), reversed(domains(region)), strict=False)


def _passes_on(node: Node, domain: Domain) -> Iterator[tuple[Node, Domain]]:
    """What a node must ask of its operands, to lie in `domain` itself."""
    if node.op.role is not Role.MOVEMENT and node.op is not Op.CONVERT:
        is_square = node.op is Op.MULTIPLY and node.operands[0] is node.operands[1]
        domain = replace(
            domain,
            positive=domain.positive and node.op in _KEEPS_POSITIVE and not is_square,
            fan_in=1,
            extent=domain.extent if node.op in _KEEPS_INDEX else None,
        )
    for operand in node.operands:
        yield operand, domain


def _origin(node: Node) -> Node:
    while node.op in (Op.BROADCAST, Op.RESHAPE, Op.CONVERT):
        node = node.operands[0]
    return node
