"""Turns a reduction's region into a `Reducer` that may be applied in any order."""

import math

import numpy as np

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Direction, Op, Role
from fusetune_compiler.ir.types import DType, Kind
from fusetune_compiler.tiles.terms import Argument, Constant, Reducer, Term, apply, scalar, select

_COMMUTATIVE = frozenset({Op.ADD, Op.MULTIPLY, Op.MAXIMUM, Op.MINIMUM, Op.AND, Op.OR, Op.XOR})


def monoid(op: Op, dtype: DType) -> Reducer:
    return Reducer((_identity(op, dtype),), (apply(op, (Argument(0, dtype), Argument(1, dtype)), dtype),))


def _identity(op: Op, dtype: DType) -> Constant:
    if dtype.is_float:
        least, most = -math.inf, math.inf
    elif dtype.is_integer:
        least, most = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    else:
        least, most = 0, 1
    ones = -1 if dtype.kind is Kind.SIGNED else most
    return scalar({Op.MULTIPLY: 1, Op.MAXIMUM: least, Op.MINIMUM: most, Op.AND: ones}.get(op, 0), dtype)


def monoid_ops(region: Graph) -> list[Op] | None:
    """One commutative op for each result, if the region is no more than that."""
    count = len(region.results)
    for position, result in enumerate(region.results):
        if result.op not in _COMMUTATIVE or set(result.operands) != set(region.parameters[position::count]):
            return None
    return [result.op for result in region.results]


def selection_key(node: Node) -> int | None:
    """For a reduction that picks one element, as argmax does, the operand that counts the elements."""
    (region,), count = node.regions, len(node.types)
    picks = all(
        result.op is Op.SELECT and set(result.operands[1:]) == set(region.parameters[position::count])
        for position, result in enumerate(region.results)
    )
    simple = all(each.op.role is Role.ELEMENTWISE or each.op is Op.PARAMETER for each in region.nodes)
    constant = all(initial.op is Op.CONSTANT for initial in node.operands[count:])
    if node.op is Op.REDUCE and picks and simple and constant:
        for position, operand in enumerate(node.operands[:count]):
            if operand.dtype.is_integer and node["dimensions"] == (_counted_dimension(operand),):
                return position
    return None


def _counted_dimension(node: Node) -> int | None:
    if node.op is Op.BROADCAST and (inner := _counted_dimension(node.operands[0])) is not None:
        return int(node["broadcast_dimensions"][inner])
    return node["iota_dimension"] if node.op is Op.IOTA else None


def selection(node: Node) -> Reducer:
    """StableHLO keeps a reduction's elements in order, and argmax relies on it to find the first NaN.
    Putting the two sides in order of their key lets lanes and programs meet in any order."""
    if (key := selection_key(node)) is None:
        raise Unsupported("its reducer may depend on the order of the elements")
    (region,), count = node.regions, len(node.types)
    given = [Argument(position, each.dtype) for position, each in enumerate(region.parameters)]
    ordered = apply(Op.COMPARE, (given[key], given[count + key]), DType.PRED, Direction.LE)
    swapped = given[count:] + given[:count]
    terms: dict[Node, Term] = {
        each: select(ordered, own, other)
        for each, own, other in zip(region.parameters, given, swapped, strict=True)
    }
    for each in region.nodes[2 * count :]:
        operands = [terms[operand] for operand in each.operands]
        terms[each] = apply(each.op, operands, each.dtype, each.attributes.get("direction"))
    identity = tuple(Constant(initial.dtype, initial["value"]) for initial in node.operands[count:])
    return Reducer(identity, tuple(terms[result] for result in region.results))
