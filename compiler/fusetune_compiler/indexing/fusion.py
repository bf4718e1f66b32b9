"""Indexing maps composed over a whole graph."""

from fusetune_compiler.indexing.maps import IndexingMap, compose, identity
from fusetune_compiler.indexing.operands import domain, output_to_input
from fusetune_compiler.ir.graph import Node, postorder


def accesses(root: Node) -> dict[Node, list[IndexingMap]]:
    """For every node that `root` needs, the distinct maps from an element of `root` to its elements."""
    found = {root: {identity(domain(root)): None}}
    for node in reversed(postorder([root], lambda node: node.operands)):
        for number, operand in enumerate(node.operands):
            step = output_to_input(node, number)
            maps = (compose(outer, step) for outer in found[node])
            found.setdefault(operand, {}).update((each, None) for each in maps if not each.is_empty)
    return {node: list(maps) for node, maps in found.items()}
