"""Turns a reduction's region into a `Reducer` that may be applied in any order."""

import math

import numpy as np

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.ir.build import splat
from fusetune_compiler.ir.graph import Graph, Node, literal
from fusetune_compiler.ir.ops import Direction, Op, Role
from fusetune_compiler.ir.types import DType, Kind
from fusetune_compiler.tiles.terms import Argument, Constant, Reducer, Term, apply, scalar, select

_IDEMPOTENT = frozenset({Op.MAXIMUM, Op.MINIMUM, Op.AND, Op.OR})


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
        if not result.op.commutes or set(result.operands) != set(region.parameters[position::count]):
            return None
    return [result.op for result in region.results]


def pads_harmlessly(node: Node) -> bool:
    """StableHLO pads a window with the initial value, and XLA pads it with nothing. Whether the two agree."""
    gaps = (dilation - 1 for dilation in node["base_dilations"])
    if all(each <= 0 for each in (*node["padding_low"], *node["padding_high"], *gaps)):
        return True
    initials = map(splat, node.operands[len(node.types) :])
    return all(
        op in _IDEMPOTENT or (initial is not None and literal(initial) == _identity(op, initial.dtype).value)
        for op, initial in zip(monoid_ops(node.regions[0]) or (), initials, strict=True)
    )


def selection_key(node: Node) -> int | None:
    """For a reduction that picks one element, as argmax does, the operand that counts the elements."""
    (region,), count = node.regions, len(node.types)
    sides = [region.parameters[position::count] for position in range(count)]
    chosen = [result.operands[1:] for result in region.results if result.op is Op.SELECT]
    picks = chosen in (sides, [pair[::-1] for pair in sides])
    simple = all(each.op.role is Role.ELEMENTWISE or each.op is Op.PARAMETER for each in region.nodes)
    constant = all(initial.op is Op.CONSTANT for initial in node.operands[count:])
    if node.op is Op.REDUCE and picks and simple and constant:
        for position, operand in enumerate(node.operands[:count]):
            counts = node["dimensions"] == (_counted_dimension(operand),)
            if counts and all(_follows(result, region.results[position]) for result in region.results):
                return position
    return None


def _follows(choice: Node, key: Node) -> bool:
    """Whether two selects take the same side, unless the sides of `choice` are equal anyway."""
    condition, *sides = choice.operands

    def ties(node: Node) -> bool:
        if node.op is Op.AND:
            return any(map(ties, node.operands))
        return (
            node.op is Op.COMPARE and node["direction"] is Direction.EQ and set(node.operands) == set(sides)
        )

    wider = key.operands[0]
    return wider is condition or (
        wider.op is Op.OR
        and condition in wider.operands
        and any(map(ties, set(wider.operands) - {condition}))
    )


def _counted_dimension(node: Node) -> int | None:
    """The dimension along which `node` counts from 0, if it does so without overflow."""
    if node.op is Op.BROADCAST and (inner := _counted_dimension(node.operands[0])) is not None:
        outer: int = node["broadcast_dimensions"][inner]
        return outer if node.shape[outer] == node.operands[0].shape[inner] else None
    if node.op is not Op.IOTA or not node.dtype.is_integer:
        return None
    dimension: int = node["iota_dimension"]
    return dimension if node.shape[dimension] - 1 <= np.iinfo(node.dtype.numpy).max else None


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
