"""Turns the gradient of a max pool, `select_and_scatter`, into elementwise ops, which can be fused.

Each window finds the place of its winner. Each element then asks the windows that cover it whether it won.
"""

import itertools
import math

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.build import (
    broadcast,
    compare,
    full,
    iota,
    is_elementwise,
    on_elements,
    pad,
    reshape,
    select,
    sliced,
)
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.passes.base import PassResult, everywhere

_LARGEST_WINDOW = 9


def unpooling_expansion(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, lambda region: region.rewrite(_expanded))


def _expanded(node: Node) -> Node:
    if node.op is not Op.SELECT_AND_SCATTER or not all(map(is_elementwise, node.regions)):
        return node
    _, source, initial = node.operands
    window, strides = node["window_dimensions"], node["window_strides"]
    is_padded = any((*node["padding_low"], *node["padding_high"]))
    if is_padded or not source.type.size or math.prod(window) > _LARGEST_WINDOW:
        return node

    # Elements are grouped in cells of one stride: each axis of the source gains one, for the place in a cell.
    cells = TensorType(DType.S32, tuple(itertools.chain(*zip(source.shape, strides, strict=True))))
    places = [iota(cells, axis) for axis in range(1, cells.rank, 2)]

    def spread(values: Node) -> Node:
        return broadcast(values, cells.shape, range(0, cells.rank, 2))

    def laid_out(values: Node, shift: tuple[int, ...], outside: Node) -> Node:
        return pad(reshape(values, map(int.__mul__, source.shape, strides)), outside, shift, node.shape)

    winners, total = _winners(node), broadcast(initial, node.shape)
    for shift in itertools.product(
        *(range(0, size, step) for size, step in zip(window, strides, strict=True))
    ):
        won = full(TensorType(DType.PRED, cells.shape), True)
        for axis, winner in winners.items():
            place = Node(Op.ADD, (places[axis], full(cells, shift[axis])), cells)
            won = Node(Op.AND, (won, compare(spread(winner), Direction.EQ, place)), won.type)
        combined = on_elements(
            node.regions[1], total, laid_out(spread(source), shift, initial), name=node.name
        )
        total = select(laid_out(won, shift, full(TensorType(DType.PRED), False)), combined, total, node.name)
    return total


def _winners(node: Node) -> dict[int, Node]:
    """Where in each window the selected element is, along each axis on which that could be anywhere but 0."""
    operand, source, _ = node.operands
    window, strides, numbers = (
        node["window_dimensions"],
        node["window_strides"],
        TensorType(DType.S32, source.shape),
    )
    first, *others = itertools.product(*map(range, window))
    best = sliced(operand, first, source.shape, strides)
    winners = {
        axis: full(numbers, 0)
        for axis, sizes in enumerate(zip(window, strides, strict=True))
        if max(sizes) > 1
    }
    for place in others:
        rival = sliced(operand, place, source.shape, strides)
        stays = on_elements(node.regions[0], best, rival, name=node.name)
        best = select(stays, best, rival)
        winners = {
            axis: select(stays, winner, full(numbers, place[axis])) for axis, winner in winners.items()
        }
    return winners
