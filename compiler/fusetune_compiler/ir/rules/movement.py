"""Rules for data movement. In the end a broadcast reads an operand with no unit dimensions, in order."""

import operator
from dataclasses import replace
from itertools import accumulate

from fusetune_compiler.ir.build import broadcast, inverse, iota, reshape, splat, transpose
from fusetune_compiler.ir.graph import Node, literal
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.ir.rules import Rule
from fusetune_compiler.ir.types import Shape, TensorType


def same_type(node: Node) -> Node | None:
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
        return broadcast(reshape(operand, squeezed(operand.shape), operand.name), node.shape, kept, node.name)
    if list(dimensions) != sorted(dimensions):
        in_order = transpose(operand, inverse(dimensions), node.name)
        return broadcast(in_order, node.shape, sorted(dimensions), node.name)
    if operand.type.size == node.type.size and not splat(operand):
        return reshape(operand, node.shape, node.name)
    return same_type(node)


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _iota_of_one_row(node: Node) -> Node | None:
    """Count along one row and broadcast it, as HLO does, so that work on the count stays that size."""
    axis = node["iota_dimension"]
    if node.type.size == node.shape[axis]:
        return None
    row = iota(TensorType(node.dtype, (node.shape[axis],)), 0, node.name)
    return broadcast(row, node.shape, (axis,), node.name)


def _reshape_of_iota(node: Node) -> Node | None:
    """A row stays an iota whatever dimensions of size one it gains, so that argmax knows it for one."""
    (operand,) = node.operands
    size = node.type.size
    if (
        operand.op is not Op.IOTA
        or operand.shape[operand["iota_dimension"]] != size
        or size not in node.shape
    ):
        return None
    return iota(node.type, node.shape.index(size), node.name)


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


RULES: dict[Op, tuple[Rule, ...]] = {
    Op.BITCAST: (_movement_of_scalar,),
    Op.BROADCAST: (_broadcast_of_broadcast, _canonical_broadcast),
    Op.CONCATENATE: (same_type,),
    Op.DYNAMIC_SLICE: (same_type, _static_slice),
    Op.IOTA: (_iota_of_one_row,),
    Op.PAD: (_empty_pad,),
    Op.REDUCE: (_reduce_of_units,),
    Op.RESHAPE: (
        same_type,
        _movement_of_scalar,
        _reshape_of_reshape,
        _reshape_of_broadcast,
        _reshape_of_iota,
    ),
    Op.REVERSE: (_reverse_of_nothing, _movement_of_scalar),
    Op.SLICE: (same_type, _movement_of_scalar),
    Op.TRANSPOSE: (_transpose_of_units, _transpose_of_transpose, _transpose_of_broadcast),
}
