"""Gives dots their operands' producers and their epilogues, and chains those that are cheap to chain.

Reshapes and transposes need no hoisting: they dissolve into the offsets of the loads. A back end then gives
each operand's producers a nested sweep with a tile of its own.
"""

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.passes.base import PassResult
from fusetune_compiler.passes.fusion.growing import fuse_by_priority


def dot_fusion(graph: Graph, machine: Machine) -> PassResult:
    if not machine.fuses_dots:
        return PassResult(graph, changed=False)
    return fuse_by_priority(graph, machine, "dot", admits=lambda _: True, wanted=lambda group: group.has_dot)
