"""Constructors that work out a node's type, and give back the operand where there is nothing to do."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from fusetune_compiler.ir.graph import Node, constant, get
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import Shape, TensorType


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
