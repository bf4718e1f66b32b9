"""Turns the scatters that are really selects into selects, which can be fused."""

from collections.abc import Iterator

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.build import (
    broadcast,
    combine,
    compare,
    full,
    iota,
    is_elementwise,
    on_elements,
    pad,
    reshape,
    select,
    sliced,
    splat,
)
from fusetune_compiler.ir.graph import Graph, Node, constant, literal
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.passes.base import PassResult, everywhere

_MOST_WORK = 2
"""A select visits all of the operand, so an update in place must cover one part in so many."""


def scatter_expansion(graph: Graph, machine: Machine) -> PassResult:
    def expanded(node: Node) -> Node:
        if node.op is not Op.SCATTER or not all(each.type.size for each in node.operands):
            return node
        if not is_elementwise(node.regions[0]):
            return node
        return _one_per_batch(node) or _fixed_window(node) or node

    return everywhere(graph, lambda region: region.rewrite(expanded))


def _one_per_batch(node: Node) -> Node | None:
    """The gradient of `take_along_axis`: each row of a constant tensor takes one element."""
    operand, indices, updates = node.operands
    rows = dict(zip(node["scatter_indices_batching_dims"], node["input_batching_dims"], strict=True))
    batch = [
        axis for axis, extent in enumerate(indices.shape) if axis != node["index_vector_dim"] and extent > 1
    ]
    if not splat(operand) or any(axis not in rows for axis in batch):
        return None
    places, extents = [rows[axis] for axis in batch], [indices.shape[axis] for axis in batch]
    targets = node["scatter_dims_to_operand_dims"]
    others = (extent for axis, extent in enumerate(operand.shape) if axis not in (*places, *targets))
    if updates.type.size * len(targets) != indices.type.size or any(extent > 1 for extent in others):
        return None
    if indices.dtype not in (DType.S32, DType.S64, DType.U32, DType.U64) or not targets:
        return None

    def spread(value: Node) -> Node:
        return broadcast(reshape(value, extents), node.shape, places)

    def hit(axis: int, component: Node) -> Node:
        return compare(iota(TensorType(indices.dtype, node.shape), axis), Direction.EQ, spread(component))

    hits = map(hit, targets, _components(indices, node["index_vector_dim"]))
    return _selected(node, combine(Op.AND, hits), spread(updates))


def _components(indices: Node, axis: int) -> Iterator[Node]:
    if indices.shape[axis : axis + 1] in ((), (1,)):
        yield indices
        return
    for component in range(indices.shape[axis]):
        starts = tuple(component if each == axis else 0 for each in range(indices.type.rank))
        yield sliced(indices, starts, (*indices.shape[:axis], 1, *indices.shape[axis + 1 :]))


def _fixed_window(node: Node) -> Node | None:
    """`x.at[1:-1, 1:-1].set(y)`: one large window at a constant place."""
    operand, indices, updates = node.operands
    targets, starts = node["scatter_dims_to_operand_dims"], _constants(indices)
    if starts is None or len(starts) != len(targets) or updates.type.size * _MOST_WORK < operand.type.size:
        return None
    sizes = iter(updates.shape[axis] for axis in node["update_window_dims"])
    dropped = (*node["inserted_window_dims"], *node["input_batching_dims"])
    window = tuple(1 if axis in dropped else next(sizes) for axis in range(operand.type.rank))
    low = tuple(dict(zip(targets, starts, strict=True)).get(axis, 0) for axis in range(len(window)))
    high = tuple(whole - size - start for whole, size, start in zip(node.shape, window, low, strict=True))
    if min(low + high, default=0) < 0 or TensorType(node.dtype, window).size != updates.type.size:
        return None

    def padded(value: Node) -> Node:
        return pad(value, constant(0, value.dtype), low, node.shape)

    return _selected(
        node, padded(full(TensorType(DType.PRED, window), True)), padded(reshape(updates, window))
    )


def _constants(indices: Node) -> list[int] | None:
    """The elements of a short index vector, which JAX builds by concatenating scalars."""
    if indices.op is Op.CONCATENATE and indices.type.rank == 1:
        parts = [_constants(each) for each in indices.operands]
        return None if None in parts else [value for part in parts for value in part or ()]
    if indices.type.size > 64:
        return None
    if scalar := splat(indices):
        return [int(literal(scalar))] * indices.type.size
    return [int(value) for value in literal(indices).flat] if indices.op is Op.CONSTANT else None


def _selected(node: Node, mask: Node, updates: Node) -> Node:
    """The scatter's operand, combined with `updates` where `mask` holds. All have the result's shape."""
    operand = node.operands[0]
    return select(mask, on_elements(node.regions[0], operand, updates, name=node.name), operand, node.name)
