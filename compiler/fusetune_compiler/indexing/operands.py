"""Each op's indexing maps, between its result and one operand."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce

from fusetune_compiler.indexing.expr import ZERO, Expr, flatten, runtime, unflatten
from fusetune_compiler.indexing.maps import (
    Constraint,
    IndexingMap,
    compose,
    exprs,
    identity,
    indexing_map,
    inside,
    invert,
    variables,
)
from fusetune_compiler.ir.bitcast import decompose
from fusetune_compiler.ir.graph import Node
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.ir.types import Shape

Index = tuple[Expr, ...]


@lru_cache(1 << 14)
def output_to_input(node: Node, operand: int) -> IndexingMap:
    """Which elements of the operand each element of the result reads."""
    shape = domain(node)
    if node.op.role is Role.ELEMENTWISE or node.op is Op.GET:
        return identity(shape)
    return _RULES[node.op](node, operand, identity(shape).results)


def input_to_output(node: Node, operand: int) -> IndexingMap:
    """Which elements of the result read each element of the operand."""
    source = node.operands[operand]
    if node.op is Op.RESHAPE:
        return _reshaping(source.shape, node.shape)
    if node.op is Op.BITCAST:
        steps = (input_to_output(step, 0) for step in reversed(_steps(node)))
        return reduce(compose, steps, identity(source.shape))
    return invert(output_to_input(node, operand), domain(source))


def domain(node: Node) -> Shape:
    """The shape of the result; all results of a variadic reduction have the same one."""
    return node.types[0].shape


def _reshaping(source: Shape, target: Shape) -> IndexingMap:
    return indexing_map(source, unflatten(flatten(identity(source).results, source), target))


def _steps(bitcast: Node) -> list[Node]:
    """The transposes and the reshape that make a bitcast, last first."""
    steps, step = [], decompose(bitcast)
    while step is not bitcast.operands[0]:
        steps.append(step)
        step = step.operands[0]
    return steps


def _interleave(special: Sequence[int], first: Iterable[Expr], second: Iterable[Expr]) -> list[Expr]:
    """An index that has `first` at the dimensions `special`, and `second`, in order, at the others."""
    index = list(second)
    for dimension, expr in sorted(zip(special, first, strict=True), key=lambda pair: pair[0]):
        index.insert(dimension, expr)
    return index


def _dilated(positions: Iterable[Expr], gaps: Iterable[int], shape: Shape) -> tuple[Index, list[Constraint]]:
    """The element found at `positions` once a tensor's elements are spread `gaps` apart."""
    pairs = list(zip(positions, gaps, strict=True))
    index = tuple(position // gap for position, gap in pairs)
    return index, [*inside(index, shape), *(Constraint(position % gap, 0, 0) for position, gap in pairs)]


def _starts(starts: Sequence[Node], whole: Shape, part: Shape) -> list[Expr]:
    return [runtime(start, (), a - b) for start, a, b in zip(starts, whole, part, strict=True)]


def _bitcast(node: Node, operand: int, index: Index) -> IndexingMap:
    return reduce(compose, (output_to_input(step, 0) for step in _steps(node)), identity(node.shape))


def _broadcast(node: Node, operand: int, index: Index) -> IndexingMap:
    pairs = zip(node["broadcast_dimensions"], node.operands[0].shape, strict=True)
    return indexing_map(node.shape, (index[dimension] if extent > 1 else ZERO for dimension, extent in pairs))


def _concatenate(node: Node, operand: int, index: Index) -> IndexingMap:
    axis = node["dimension"]
    start = sum(each.shape[axis] for each in node.operands[:operand])
    shifted = (*index[:axis], index[axis] - start, *index[axis + 1 :])
    return indexing_map(node.shape, shifted, where=inside(shifted, node.operands[operand].shape))


def _convolution(node: Node, operand: int, index: Index) -> IndexingMap:
    source, kernel = (each.shape for each in node.operands)
    batch, feature, *outer = (index[axis] for axis in node["output_dimensions"])
    features, channels, *window = (kernel[axis] for axis in node["kernel_dimensions"])
    ranges = variables("s", (*window, channels))
    *inner, channel = exprs(ranges)
    if operand:
        return indexing_map(
            node.shape, _interleave(node["kernel_dimensions"], (feature, channel, *inner), ()), ranges
        )
    axes = zip(outer, node["window_strides"], inner, node["rhs_dilation"], node["padding_low"], strict=True)
    positions = (expr * stride + within * dilation - low for expr, stride, within, dilation, low in axes)
    place, where = _dilated(
        positions, node["lhs_dilation"], tuple(source[axis] for axis in node["input_dimensions"][2:])
    )
    batch += feature // (features // node["batch_group_count"]) * node.shape[node["output_dimensions"][0]]
    channel += feature // (features // node["feature_group_count"]) * channels
    results = _interleave(node["input_dimensions"], (batch, channel, *place), ())
    return indexing_map(node.shape, results, ranges, where)


def _dot(node: Node, operand: int, index: Index) -> IndexingMap:
    side = ("lhs", "rhs")[operand]
    batch, contracting = node[f"{side}_batching_dimensions"], node[f"{side}_contracting_dimensions"]
    shape = node.operands[operand].shape
    ranges = variables("s", (shape[dimension] for dimension in contracting))
    count = len(shape) - len(batch) - len(contracting)
    free = index[len(batch) :][:count] if operand == 0 else index[len(index) - count :]
    results = _interleave((*batch, *contracting), (*index[: len(batch)], *exprs(ranges)), free)
    return indexing_map(node.shape, results, ranges)


def _dynamic_slice(node: Node, operand: int, index: Index) -> IndexingMap:
    if operand:
        return indexing_map(node.shape, ())
    starts = _starts(node.operands[1:], node.operands[0].shape, node.shape)
    return indexing_map(node.shape, (expr + start for expr, start in zip(index, starts, strict=True)))


def _dynamic_update_slice(node: Node, operand: int, index: Index) -> IndexingMap:
    if operand != 1:
        return indexing_map(node.shape, () if operand else index)
    update = node.operands[1].shape
    starts = _starts(node.operands[2:], node.shape, update)
    shifted = [expr - start for expr, start in zip(index, starts, strict=True)]
    return indexing_map(node.shape, shifted, where=inside(shifted, update))


def _gather(node: Node, operand: int, index: Index) -> IndexingMap:
    source, indices = node.operands
    batch = [expr for dimension, expr in enumerate(index) if dimension not in node["offset_dims"]]

    def position(component: Expr) -> Index:
        axis = node["index_vector_dim"]
        return (*batch[:axis], component, *batch[axis:]) if axis < len(indices.shape) else tuple(batch)

    if operand:
        ranges = variables("s", [len(node["start_index_map"])])
        return indexing_map(node.shape, position(ranges[0].expr), ranges)
    collapsed, batching = node["collapsed_slice_dims"], node["operand_batching_dims"]
    batch_index = [position(ZERO)[dimension] for dimension in node["start_indices_batching_dims"]]
    offsets = (index[dimension] for dimension in node["offset_dims"])
    results = _interleave((*collapsed, *batching), [ZERO] * len(collapsed) + batch_index, offsets)
    for component, axis in enumerate(node["start_index_map"]):
        limit = source.shape[axis] - node["slice_sizes"][axis]
        results[axis] += runtime(indices, position(ZERO + component), limit)
    return indexing_map(node.shape, results)


def _pad(node: Node, operand: int, index: Index) -> IndexingMap:
    if operand:
        return indexing_map(node.shape, ())
    positions = (expr - low for expr, low in zip(index, node["edge_padding_low"], strict=True))
    results, where = _dilated(
        positions, (gap + 1 for gap in node["interior_padding"]), node.operands[0].shape
    )
    return indexing_map(node.shape, results, where=where)


def _reduce(node: Node, operand: int, index: Index) -> IndexingMap:
    if operand >= len(node.types):
        return indexing_map(domain(node), ())
    dimensions = sorted(node["dimensions"])
    ranges = variables("s", (node.operands[operand].shape[dimension] for dimension in dimensions))
    return indexing_map(domain(node), _interleave(dimensions, exprs(ranges), index), ranges)


def _reduce_window(node: Node, operand: int, index: Index) -> IndexingMap:
    if operand >= len(node.types):
        return indexing_map(domain(node), ())
    ranges = variables("s", node["window_dimensions"])
    axes = zip(
        index, node["window_strides"], ranges, node["window_dilations"], node["padding_low"], strict=True
    )
    positions = (expr * stride + within.expr * dilation - low for expr, stride, within, dilation, low in axes)
    results, where = _dilated(positions, node["base_dilations"], node.operands[operand].shape)
    return indexing_map(domain(node), results, ranges, where)


def _reshape(node: Node, operand: int, index: Index) -> IndexingMap:
    return _reshaping(node.shape, node.operands[0].shape)


def _reverse(node: Node, operand: int, index: Index) -> IndexingMap:
    flipped = node["dimensions"]
    results = (expr * -1 + expr.high if axis in flipped else expr for axis, expr in enumerate(index))
    return indexing_map(node.shape, results)


def _slice(node: Node, operand: int, index: Index) -> IndexingMap:
    axes = zip(index, node["strides"], node["start_indices"], strict=True)
    return indexing_map(node.shape, (expr * stride + start for expr, stride, start in axes))


def _transpose(node: Node, operand: int, index: Index) -> IndexingMap:
    return indexing_map(node.shape, _interleave(node["permutation"], index, ()))


_RULES: dict[Op, Callable[[Node, int, Index], IndexingMap]] = {
    Op.BITCAST: _bitcast,
    Op.BROADCAST: _broadcast,
    Op.CONCATENATE: _concatenate,
    Op.CONVOLUTION: _convolution,
    Op.DOT: _dot,
    Op.DYNAMIC_SLICE: _dynamic_slice,
    Op.DYNAMIC_UPDATE_SLICE: _dynamic_update_slice,
    Op.GATHER: _gather,
    Op.PAD: _pad,
    Op.REDUCE: _reduce,
    Op.REDUCE_WINDOW: _reduce_window,
    Op.RESHAPE: _reshape,
    Op.REVERSE: _reverse,
    Op.SLICE: _slice,
    Op.TRANSPOSE: _transpose,
}
