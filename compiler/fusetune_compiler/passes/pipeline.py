"""The passes, in order."""

from dataclasses import replace

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.passes.base import Pass
from fusetune_compiler.passes.cse import cse
from fusetune_compiler.passes.dot_fusion import dot_fusion
from fusetune_compiler.passes.hoisting import hoisting
from fusetune_compiler.passes.horizontal_fusion import horizontal_fusion
from fusetune_compiler.passes.multi_output_fusion import multi_output_fusion
from fusetune_compiler.passes.phase_expansion import phase_expansion
from fusetune_compiler.passes.priority_fusion import priority_fusion
from fusetune_compiler.passes.rename import rename
from fusetune_compiler.passes.repeated_results import repeated_results
from fusetune_compiler.passes.scan_expansion import scan_expansion
from fusetune_compiler.passes.scatter_expansion import scatter_expansion
from fusetune_compiler.passes.simplify import simplify
from fusetune_compiler.passes.sort_expansion import sort_expansion
from fusetune_compiler.passes.unpooling_expansion import unpooling_expansion
from fusetune_schemas.config import Decision


def passes(machine: Machine) -> tuple[Pass, ...]:
    return (
        simplify,
        scatter_expansion,
        scan_expansion,
        sort_expansion,
        phase_expansion,
        unpooling_expansion,
        simplify,
        hoisting,
        cse,
        dot_fusion,
        priority_fusion,
        multi_output_fusion,
        *machine.passes,
        horizontal_fusion,
        repeated_results,
        rename,
    )


def optimise(module: Module, machine: Machine) -> tuple[Module, tuple[Decision, ...]]:
    """The module cut into fusions, and every merge that was accepted or refused on the way."""
    graph = module.graph
    decisions: list[Decision] = []
    for run in passes(machine):
        result = run(graph, machine)
        graph = result.graph
        decisions += result.decisions
    return replace(module, graph=graph), tuple(decisions)
