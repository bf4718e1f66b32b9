"""Fuses producers into their users wherever the cost model says that it saves time."""

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.passes.base import PassResult
from fusetune_compiler.passes.fusion.growing import fuse_by_priority


def priority_fusion(graph: Graph, machine: Machine) -> PassResult:
    """Dots and existing fusions are left alone."""
    return fuse_by_priority(
        graph,
        machine,
        "priority",
        admits=lambda node: not node.op.contracts,
        wanted=lambda _: True,
    )
