"""What a bitcast means for logical, row-major tensors."""

from fusetune_compiler.ir.build import inverse, reshape, transpose
from fusetune_compiler.ir.graph import Node


def decompose(node: Node) -> Node:
    """A bitcast as a transpose into memory order, a reshape, and a transpose out of memory order.

    Steps that would do nothing are left out, so the answer may be the operand itself.
    """
    operand_order, result_order = node["operand_layout"][::-1], node["result_layout"][::-1]
    stored = transpose(node.operands[0], operand_order, node.name)
    stored = reshape(stored, (node.shape[axis] for axis in result_order), node.name)
    return transpose(stored, inverse(result_order), node.name)
