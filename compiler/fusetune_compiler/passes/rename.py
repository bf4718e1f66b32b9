"""Numbers the fusions. It is a pass of its own, so that no other pass reports a new name as a change."""

import itertools
from dataclasses import replace

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult


def rename(graph: Graph, machine: Machine) -> PassResult:
    """Fusions become fusion.0, fusion.1 and so on, in printed order. Other nodes keep their source names."""
    names = (f"fusion.{number}" for number in itertools.count())

    def named(node: Node) -> Node:
        if node.op is Op.FUSION:
            name = next(names)
            return node if name == node.name else replace(node, name=name)
        if node.op.is_control_flow:
            return node.with_regions(region.rewrite(named) for region in node.regions)
        return node

    result = graph.rewrite(named)
    return PassResult(result, changed=result is not graph)
