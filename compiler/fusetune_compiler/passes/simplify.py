"""Small rewrites that keep every result's bits: NaN, infinities and the sign of zero included."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any

import ml_dtypes
import numpy as np

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.build import broadcast, inverse, reshape, splat, transpose
from fusetune_compiler.ir.graph import Graph, Node, constant, literal
from fusetune_compiler.ir.ops import Direction, Op, Role
from fusetune_compiler.ir.types import DType, Kind, Shape, TensorType
from fusetune_compiler.passes.base import PassResult, everywhere

Rule = Callable[[Node], Node | None]
"""Gives a simpler node with the same value, or None."""


def simplify(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, _to_fixed_point)


def _to_fixed_point(graph: Graph) -> Graph:
    """One sweep is enough: a rule looks only at operands, and what it builds is simplified on the spot."""
    settled: set[Node] = set()

    def simplest(node: Node) -> Node:
        if node in settled:
            return node
        node = node.with_operands(map(simplest, node.operands))
        if _has_rules(node):
            for rule in _RULES[node.op]:
                if simpler := rule(node):
                    return simplest(simpler)
        settled.add(node)
        return node

    return graph.rewrite(simplest)


def _has_rules(node: Node) -> bool:
    if node.op not in _RULES or isinstance(node.result, tuple):
        return False
    return all(0 not in each.shape for each in (node, *node.operands))


# Data movement. In the end a broadcast reads an operand with no dimensions of size one, in order.


def _same_type(node: Node) -> Node | None:
    return node.operands[0] if node.operands[0].type == node.type else None


def _empty_pad(node: Node) -> Node | None:
    return None if any(map(any, node.attributes.values())) else node.operands[0]


def _reverse_of_nothing(node: Node) -> Node | None:
    return node.operands[0] if all(node.shape[axis] == 1 for axis in node["dimensions"]) else None


def _movement_of_scalar(node: Node) -> Node | None:
    """Moving the elements of a tensor that holds one value everywhere."""
    (operand,) = node.operands
    if operand.op is Op.BROADCAST and not operand.operands[0].shape:
        return broadcast(operand.operands[0], node.shape, name=node.name)
    return broadcast(operand, node.shape, name=node.name) if splat(operand) else None


def _reshape_of_reshape(node: Node) -> Node | None:
    (operand,) = node.operands
    return reshape(operand.operands[0], node.shape, node.name) if operand.op is Op.RESHAPE else None


def _reshape_of_broadcast(node: Node) -> Node | None:
    """If the reshape leaves the dimensions that the broadcast reads alone, it only regroups the others."""
    (operand,) = node.operands
    if operand.op is not Op.BROADCAST:
        return None
    before, after = _spans(operand.shape), {span: axis for axis, span in enumerate(_spans(node.shape))}
    spans = [before[axis] for axis in operand["broadcast_dimensions"]]
    if not all(span in after for span in spans):
        return None
    return broadcast(operand.operands[0], node.shape, (after[span] for span in spans), node.name)


def _spans(shape: Shape) -> list[tuple[int, int]]:
    """For each dimension, the product of the extents up to it, and its own. Together they identify it."""
    return list(zip(accumulate(shape, operator.mul), shape, strict=True))


def _transpose_of_transpose(node: Node) -> Node | None:
    (operand,) = node.operands
    if operand.op is not Op.TRANSPOSE:
        return None
    return transpose(operand.operands[0], (operand["permutation"][a] for a in node["permutation"]), node.name)


def _transpose_of_broadcast(node: Node) -> Node | None:
    (operand,) = node.operands
    if operand.op is not Op.BROADCAST:
        return None
    moved = inverse(node["permutation"])
    dimensions = (moved[axis] for axis in operand["broadcast_dimensions"])
    return broadcast(operand.operands[0], node.shape, dimensions, node.name)


def _transpose_of_units(node: Node) -> Node | None:
    (operand,) = node.operands
    order = [axis for axis in node["permutation"] if operand.shape[axis] > 1]
    return reshape(operand, node.shape, node.name) if order == sorted(order) else None


def _broadcast_of_broadcast(node: Node) -> Node | None:
    (operand,) = node.operands
    if operand.op is not Op.BROADCAST:
        return None
    dimensions = (node["broadcast_dimensions"][axis] for axis in operand["broadcast_dimensions"])
    return broadcast(operand.operands[0], node.shape, dimensions, node.name)


def _canonical_broadcast(node: Node) -> Node | None:
    (operand,) = node.operands
    dimensions = node["broadcast_dimensions"]
    if 1 in operand.shape:
        kept = (axis for axis, extent in zip(dimensions, operand.shape, strict=True) if extent > 1)
        return broadcast(
            reshape(operand, _squeezed(operand.shape), operand.name), node.shape, kept, node.name
        )
    if list(dimensions) != sorted(dimensions):
        in_order = transpose(operand, inverse(dimensions), node.name)
        return broadcast(in_order, node.shape, sorted(dimensions), node.name)
    if operand.type.size == node.type.size and not splat(operand):
        return reshape(operand, node.shape, node.name)
    return _same_type(node)


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _static_slice(node: Node) -> Node | None:
    operand, *starts = node.operands
    if any(start.op is not Op.CONSTANT for start in starts):
        return None
    first = tuple(
        max(0, min(int(literal(start)), extent - size))
        for start, extent, size in zip(starts, operand.shape, node.shape, strict=True)
    )
    limits = tuple(map(operator.add, first, node.shape))
    attributes = {"start_indices": first, "limit_indices": limits, "strides": (1,) * len(first)}
    return Node(Op.SLICE, (operand,), node.type, attributes, name=node.name)


def _reduce_of_units(node: Node) -> Node | None:
    """The reducer is applied once, since 0 + -0 is not -0."""
    operand, initial = node.operands[:2]
    (reducer,) = node.regions
    (step,) = reducer.results
    is_one_op = step.op.role is Role.ELEMENTWISE and step.operands == reducer.parameters and not node.captures
    if operand.type.size != node.type.size or operand.dtype is not node.dtype or not is_one_op:
        return None
    operands = broadcast(initial, node.shape), reshape(operand, node.shape, node.name)
    return replace(step, operands=operands, result=node.type, name=node.name)


# Elementwise ops.


def _sink_broadcasts(node: Node) -> Node | None:
    """Compute before broadcasting, so that work the size of a row stays that size."""
    if any(operand.op is not Op.BROADCAST for operand in node.operands):
        return None
    axes = sorted({axis for operand in node.operands for axis in operand["broadcast_dimensions"]})
    if len(axes) == len(node.shape):
        return None
    shape = tuple(node.shape[axis] for axis in axes)
    operands = (
        broadcast(each.operands[0], shape, map(axes.index, each["broadcast_dimensions"]), each.name)
        for each in node.operands
    )
    return broadcast(_at_shape(node, shape, operands), node.shape, axes, node.name)


def _sink_units(node: Node) -> Node | None:
    """Compute before adding dimensions of size one, as keepdims does, so that a broadcast drops them."""
    if 1 not in node.shape or any(each.op not in (Op.RESHAPE, Op.BROADCAST) for each in node.operands):
        return None
    sources = (each.operands[0].shape for each in node.operands if each.op is Op.RESHAPE)
    shape = min((s for s in sources if _squeezed(s) == _squeezed(node.shape)), key=len, default=node.shape)
    if len(shape) >= len(node.shape):
        return None
    operands = (reshape(each, shape, each.name) for each in node.operands)
    return reshape(_at_shape(node, shape, operands), node.shape, node.name)


def _at_shape(node: Node, shape: Shape, operands: Iterable[Node]) -> Node:
    return replace(node, operands=tuple(operands), result=TensorType(node.dtype, shape))


def _is(node: Node, value: float) -> bool:
    """Whether `node` is that number everywhere. Among floats, -0 and 0 are different numbers."""
    scalar = splat(node)
    if scalar is None or node.dtype.kind is Kind.OTHER:
        return False
    number = literal(scalar).item()
    return bool(number == value and (not node.dtype.is_float or np.signbit(number) == np.signbit(value)))


def _neutral(value: float, *, commutes: bool = False, only: DType | None = None) -> Rule:
    def rule(node: Node) -> Node | None:
        left, right = node.operands
        if only not in (None, node.dtype):
            return None
        return left if _is(right, value) else right if commutes and _is(left, value) else None

    return rule


def _square(node: Node) -> Node | None:
    base, exponent = node.operands
    return Node(Op.MULTIPLY, (base, base), node.type, name=node.name) if _is(exponent, 2) else None


def _decided_select(node: Node) -> Node | None:
    predicate, on_true, on_false = node.operands
    return on_true if _is(predicate, True) else on_false if _is(predicate, False) else None


_ARITHMETIC: dict[Op | Direction, Callable[..., Any]] = {
    Op.ABS: abs,
    Op.ADD: operator.add,
    Op.CONVERT: lambda number: number,
    Op.MULTIPLY: operator.mul,
    Op.NEGATE: operator.neg,
    Op.SUBTRACT: operator.sub,
    **{direction: getattr(operator, direction.name.lower()) for direction in Direction},
}


def _fold(node: Node) -> Node | None:
    """Only where nothing is rounded, so that the answer is the same at any precision."""
    function = _ARITHMETIC.get(node.attributes.get("direction", node.op))
    if function is None or node.shape or any(each.op is not Op.CONSTANT for each in node.operands):
        return None
    if Kind.OTHER in (node.dtype.kind, node.operands[0].dtype.kind):
        return None
    numbers = [literal(each).item() for each in node.operands]
    result = function(*numbers)
    if all(_holds(node.operands[0].dtype, number) for number in numbers) and _holds(node.dtype, result):
        return replace(constant(result, node.dtype), name=node.name)
    return None


def _holds(dtype: DType, number: float) -> bool:
    """Whether `dtype` has exactly that number. NaN does not count, nor denormals, which XLA flushes."""
    if not dtype.is_float:
        low, high = (0, 1) if dtype is DType.PRED else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        return low <= number <= high and number == int(number)
    if 0 < abs(number) < float(ml_dtypes.finfo(dtype.numpy).tiny):
        return False
    with np.errstate(over="ignore"):
        return float(dtype.numpy.type(float(number))) == number


_SPECIFIC: dict[Op, tuple[Rule, ...]] = {
    Op.ADD: (_neutral(-0.0, commutes=True),),
    Op.AND: (_neutral(True, commutes=True, only=DType.PRED),),
    Op.BITCAST: (_movement_of_scalar,),
    Op.BITCAST_CONVERT: (_same_type,),
    Op.BROADCAST: (_broadcast_of_broadcast, _canonical_broadcast),
    Op.CONCATENATE: (_same_type,),
    Op.CONVERT: (_same_type,),
    Op.DIVIDE: (_neutral(1),),
    Op.DYNAMIC_SLICE: (_same_type, _static_slice),
    Op.MAXIMUM: (_neutral(-np.inf, commutes=True),),
    Op.MINIMUM: (_neutral(np.inf, commutes=True),),
    Op.MULTIPLY: (_neutral(1, commutes=True),),
    Op.OR: (_neutral(0, commutes=True),),
    Op.PAD: (_empty_pad,),
    Op.POWER: (_neutral(1), _square),
    Op.REDUCE: (_reduce_of_units,),
    Op.RESHAPE: (_same_type, _movement_of_scalar, _reshape_of_reshape, _reshape_of_broadcast),
    Op.REVERSE: (_reverse_of_nothing, _movement_of_scalar),
    Op.SELECT: (_decided_select,),
    Op.SLICE: (_same_type, _movement_of_scalar),
    Op.SUBTRACT: (_neutral(0.0),),
    Op.TRANSPOSE: (_transpose_of_units, _transpose_of_transpose, _transpose_of_broadcast),
}
_RULES = _SPECIFIC | {
    op: (*_SPECIFIC.get(op, ()), _fold, _sink_broadcasts, _sink_units)
    for op in Op
    if op.role is Role.ELEMENTWISE
}
