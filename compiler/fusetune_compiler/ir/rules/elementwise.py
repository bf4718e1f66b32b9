"""Rules for elementwise ops."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fusetune_compiler.ir.build import broadcast, constant_last, reshape, splat
from fusetune_compiler.ir.graph import Node, literal
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.ir.rules import Rule
from fusetune_compiler.ir.rules.folding import fold
from fusetune_compiler.ir.rules.movement import same_type, squeezed
from fusetune_compiler.ir.types import DType, Kind, Shape, TensorType


def _constant_on_the_right(node: Node) -> Node | None:
    swapped = node.with_operands(constant_last(node))
    return None if swapped is node else swapped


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
    shape = min((s for s in sources if squeezed(s) == squeezed(node.shape)), key=len, default=node.shape)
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


def _neutral(value: float, *, only: DType | None = None) -> Rule:
    def rule(node: Node) -> Node | None:
        left, right = node.operands
        if only not in (None, node.dtype):
            return None
        return left if _is(right, value) else right if node.op.commutes and _is(left, value) else None

    return rule


def _square(node: Node) -> Node | None:
    base, exponent = node.operands
    return Node(Op.MULTIPLY, (base, base), node.type, name=node.name) if _is(exponent, 2) else None


def _decided_select(node: Node) -> Node | None:
    predicate, on_true, on_false = node.operands
    return on_true if _is(predicate, True) else on_false if _is(predicate, False) else None


_SPECIFIC: dict[Op, tuple[Rule, ...]] = {
    Op.ADD: (_neutral(-0.0),),
    Op.AND: (_neutral(True, only=DType.PRED),),
    Op.BITCAST_CONVERT: (same_type,),
    Op.CONVERT: (same_type,),
    Op.DIVIDE: (_neutral(1),),
    Op.MAXIMUM: (_neutral(-np.inf),),
    Op.MINIMUM: (_neutral(np.inf),),
    Op.MULTIPLY: (_neutral(1),),
    Op.OR: (_neutral(0),),
    Op.POWER: (_neutral(1), _square),
    Op.SELECT: (_decided_select,),
    Op.SUBTRACT: (_neutral(0.0),),
}
RULES: dict[Op, tuple[Rule, ...]] = {
    op: (*_SPECIFIC.get(op, ()), fold, _constant_on_the_right, _sink_broadcasts, _sink_units)
    for op in Op
    if op.role is Role.ELEMENTWISE
}
