"""Constructors that work out a node's type, and give back the operand where there is nothing to do."""

import functools
from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from fusetune_compiler.ir.graph import Graph, Node, constant, get
from fusetune_compiler.ir.ops import Direction, Op, Role
from fusetune_compiler.ir.types import DType, Shape, TensorType


def broadcast(operand: Node, shape: Shape, dimensions: Iterable[int] = (), name: str = "") -> Node:
    dimensions = tuple(dimensions)
    if shape == operand.shape and dimensions == tuple(range(len(shape))):
        return operand
    result = TensorType(operand.dtype, shape)
    return Node(Op.BROADCAST, (operand,), result, {"broadcast_dimensions": dimensions}, name=name)


def reshape(operand: Node, shape: Iterable[int], name: str = "") -> Node:
    shape = tuple(shape)
    if shape == operand.shape:
        return operand
    return Node(Op.RESHAPE, (operand,), TensorType(operand.dtype, shape), name=name)


def transpose(operand: Node, permutation: Iterable[int], name: str = "") -> Node:
    permutation = tuple(permutation)
    if permutation == tuple(range(len(permutation))):
        return operand
    result = TensorType(operand.dtype, tuple(operand.shape[axis] for axis in permutation))
    return Node(Op.TRANSPOSE, (operand,), result, {"permutation": permutation}, name=name)


def pad(operand: Node, value: Node, low: Sequence[int], shape: Shape) -> Node:
    """`operand` placed at `low` in a tensor of `shape` full of `value`. What sticks out is lost."""
    high = tuple(whole - start - size for whole, start, size in zip(shape, low, operand.shape, strict=True))
    if not any((*low, *high)):
        return operand
    padding = {"edge_padding_low": tuple(low), "edge_padding_high": high, "interior_padding": (0,) * len(low)}
    return Node(Op.PAD, (operand, value), TensorType(operand.dtype, shape), padding, name=operand.name)


def sliced(operand: Node, starts: Sequence[int], shape: Shape, strides: Sequence[int] = ()) -> Node:
    """The elements of `operand` from `starts` on that fill `shape`."""
    strides = tuple(strides) or (1,) * len(shape)
    limits = tuple(start + (n - 1) * step + 1 for start, n, step in zip(starts, shape, strides, strict=True))
    bounds = {"start_indices": tuple(starts), "limit_indices": limits, "strides": strides}
    result = TensorType(operand.dtype, shape)
    return (
        operand if shape == operand.shape else Node(Op.SLICE, (operand,), result, bounds, name=operand.name)
    )


def compare(left: Node, direction: Direction, right: Node) -> Node:
    return Node(Op.COMPARE, (left, right), TensorType(DType.PRED, left.shape), {"direction": direction})


def select(mask: Node, chosen: Node, otherwise: Node, name: str = "") -> Node:
    return Node(Op.SELECT, (mask, chosen, otherwise), chosen.type, name=name)


def combine(op: Op, operands: Iterable[Node]) -> Node:
    """One or more operands of one type, joined by a binary op."""
    return functools.reduce(lambda left, right: Node(op, (left, right), left.type), operands)


def summed(operand: Node, dimensions: Iterable[int]) -> Node:
    dimensions, scalar = tuple(sorted(dimensions)), TensorType(operand.dtype)
    pair = Node(Op.PARAMETER, (), scalar), Node(Op.PARAMETER, (), scalar)
    kept = tuple(extent for axis, extent in enumerate(operand.shape) if axis not in dimensions)
    return Node(
        Op.REDUCE,
        (operand, constant(0, operand.dtype)),
        TensorType(operand.dtype, kept),
        {"dimensions": dimensions},
        (Graph(pair, (combine(Op.ADD, pair),)),),
    )


def is_elementwise(region: Graph) -> bool:
    inner = region.nodes[len(region.parameters) :]
    return all(
        node.op.role is Role.ELEMENTWISE or (node.op is Op.CONSTANT and not node.shape) for node in inner
    )


def on_elements(region: Graph, *arguments: Node, name: str = "") -> Node:
    """The result of an elementwise `region` of scalars, at every element of `arguments`."""
    whole = dict(zip(region.parameters, arguments, strict=True))
    for node in region.nodes[len(arguments) :]:
        operands = tuple(whole[operand] for operand in node.operands)
        result = TensorType(node.dtype, arguments[0].shape)
        is_constant = node.op is Op.CONSTANT
        whole[node] = (
            broadcast(node, result.shape)
            if is_constant
            else Node(node.op, operands, result, node.attributes, name=name)
        )
    return whole[region.results[0]]


def full(result: TensorType, value: ArrayLike, name: str = "") -> Node:
    return broadcast(constant(value, result.dtype), result.shape, name=name)


def iota(result: TensorType, dimension: int, name: str = "") -> Node:
    return Node(Op.IOTA, (), result, {"iota_dimension": dimension}, name=name)


def splat(node: Node) -> Node | None:
    """The scalar constant that fills `node`, if one does."""
    scalar = node.operands[0] if node.op is Op.BROADCAST else node
    return scalar if scalar.op is Op.CONSTANT and not scalar.shape else None


def constant_last(node: Node) -> tuple[Node, ...]:
    """The operands of `node`, swapped if they may be and that puts a constant on the right, as in HLO."""
    swaps = node.op.commutes and splat(node.operands[0]) and not splat(node.operands[1])
    return node.operands[::-1] if swaps else node.operands


def results_of(node: Node) -> tuple[Node, ...]:
    """A node for each result of `node`."""
    if isinstance(node.result, tuple):
        return tuple(get(node, index) for index in range(len(node.result)))
    return (node,)


def inverse(permutation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def with_axis(shape: Shape, axis: int, *extents: int) -> Shape:
    """`shape` with `extents` in the place of one axis."""
    return *shape[:axis], *extents, *shape[axis + 1 :]
