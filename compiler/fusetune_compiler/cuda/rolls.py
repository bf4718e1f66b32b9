"""Turns a roll into a remainder in an index.

As two slices and a concatenation, a roll is a choice between two reads, and a roll of a roll is four.
"""

from fusetune_compiler.ir.build import broadcast, reshape
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op


def wrap_rolls(fusion: Graph) -> Graph:
    return fusion.rewrite(lambda node: _as_window(node) if _is_roll(node) else node)


def _is_roll(node: Node) -> bool:
    if node.op is not Op.CONCATENATE or [each.op for each in node.operands] != [Op.SLICE] * 2:
        return False
    (tail, head), axis = node.operands, node["dimension"]
    return (
        tail.operands == head.operands
        and tail.operands[0].type == node.type
        and {*tail["strides"], *head["strides"]} == {1}
        and (tail["limit_indices"][axis], head["start_indices"][axis]) == (node.shape[axis], 0)
    )


def _as_window(roll: Node) -> Node:
    """A slice of two copies of the operand, laid end to end."""
    tail, axis, shape = roll.operands[0], roll["dimension"], roll.shape
    others = (each + (each >= axis) for each in range(len(shape)))
    copies = broadcast(tail.operands[0], (*shape[:axis], 2, *shape[axis:]), others)
    twice = reshape(copies, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))
    limits = tuple(start + extent for start, extent in zip(tail["start_indices"], shape, strict=True))
    return Node(Op.SLICE, (twice,), roll.type, {**tail.attributes, "limit_indices": limits})
