"""Computes each value once."""

from collections.abc import Hashable

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.effects import is_pure
from fusetune_compiler.ir.fingerprint import operation
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult, everywhere


def cse(graph: Graph, machine: Machine) -> PassResult:
    return everywhere(graph, lambda region: region.rewrite(Numbering()))


class Numbering:
    """Gives for each node the first one that it was shown which computes the same."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Node] = {}

    def __call__(self, node: Node) -> Node:
        if node.op is Op.PARAMETER or not is_pure(node):
            return node
        operands = frozenset(node.operands) if node.op.commutes else node.operands
        return self._first.setdefault((operation(node), operands), node)
