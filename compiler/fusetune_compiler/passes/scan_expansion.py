"""Turns cumulative sums, products and extremes into short reductions, which can be fused.

JAX spells them as a window as long as the axis. Here the axis is cut into blocks. An element combines those
before it in its own block with the total of all earlier blocks, which is a shorter scan of the same kind.
"""

from dataclasses import dataclass

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.build import (
    broadcast,
    compare,
    iota,
    on_elements,
    pad,
    reshape,
    select,
    sliced,
    with_axis,
)
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.tiles.formula import refusal

_BLOCK = 16
_STRICT = {Direction.LE: Direction.LT, Direction.GE: Direction.GT}


def scan_expansion(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, lambda region: region.rewrite(_expanded))


def _expanded(node: Node) -> Node:
    if node.op is not Op.REDUCE_WINDOW or len(node.operands) != 2 or refusal(node):
        return node
    operand = node.operands[0]
    steps = (*node["window_strides"], *node["base_dilations"], *node["window_dilations"])
    windows = zip(node["window_dimensions"], node["padding_low"], node["padding_high"], strict=True)
    moving = [(axis, window) for axis, window in enumerate(windows) if window != (1, 0, 0)]
    if set(steps) != {1} or len(moving) != 1:
        return node
    ((axis, window),) = moving
    length = operand.shape[axis]
    direction = {(length, length - 1, 0): Direction.LE, (length, 0, length - 1): Direction.GE}.get(window)
    return _Scan(node, axis).over(operand, direction) if direction and length > 2 * _BLOCK else node


@dataclass(frozen=True)
class _Scan:
    """The initial value may be used any number of times: otherwise `refusal` would not have let it pad."""

    window: Node
    axis: int

    def over(self, values: Node, direction: Direction) -> Node:
        """Each element combines those whose position stands in this relation to its own."""
        axis, length = self.axis, values.shape[self.axis]
        if length <= 2 * _BLOCK:
            return self._directly(values, axis, direction)
        count, origin = -(-length // _BLOCK), [0] * values.type.rank
        padded = pad(values, self.window.operands[1], origin, with_axis(values.shape, axis, count * _BLOCK))
        blocks = reshape(padded, with_axis(values.shape, axis, count, _BLOCK))
        before = self.over(self._reduced(blocks, axis + 1), _STRICT.get(direction, direction))
        within = self._directly(blocks, axis + 1, direction)
        whole = on_elements(
            self.window.regions[0], _repeated(before, axis + 1, _BLOCK), within, name=self.window.name
        )
        return sliced(reshape(whole, padded.shape), origin, values.shape)

    def _directly(self, values: Node, axis: int, direction: Direction) -> Node:
        pairs = _repeated(values, axis, values.shape[axis])
        own, other = (iota(TensorType(DType.S32, pairs.shape), each) for each in (axis, axis + 1))
        nothing = broadcast(self.window.operands[1], pairs.shape)
        return self._reduced(select(compare(other, direction, own), pairs, nothing), axis + 1)

    def _reduced(self, values: Node, axis: int) -> Node:
        window, result = self.window, TensorType(values.dtype, with_axis(values.shape, axis))
        operands = (values, window.operands[1])
        return Node(Op.REDUCE, operands, result, {"dimensions": (axis,)}, window.regions, name=window.name)


def _repeated(values: Node, axis: int, count: int) -> Node:
    """`values` along a new axis."""
    shape = (*values.shape[:axis], count, *values.shape[axis:])
    return broadcast(values, shape, (each for each in range(len(shape)) if each != axis))
