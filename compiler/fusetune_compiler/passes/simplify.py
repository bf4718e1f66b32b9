"""Applies the rules of `ir/rules/` until none is left to apply."""

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.simplifier import simplified
from fusetune_compiler.passes.base import PassResult


def simplify(graph: Graph, machine: Machine) -> PassResult:
    result = simplified(graph)
    return PassResult(result, changed=result is not graph)
