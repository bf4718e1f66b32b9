"""Merges a stencil into the one that reads it, where patches make it cheaper to compute than to store.

The passes price a fusion element by element, and so keep such steps apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fusetune_compiler.backend import Machine, Unsupported
from fusetune_compiler.cost import Work
from fusetune_compiler.cuda.patches import ROWS, in_patches, patch_sides
from fusetune_compiler.cuda.rolls import wrap_rolls
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.merging import Merger, can_merge, source
from fusetune_compiler.tiles.formula import formula
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.terms import Apply, Load, find, points
from fusetune_schemas.config import Decision

_MOST_LOADS = 48
"""Vectors for a patch. They take four registers each, and a thread has 255."""


@dataclass(frozen=True)
class _Chain:
    fusions: tuple[Node, ...]
    seconds: float


def merge_stencils(graph: Graph, machine: Machine) -> PassResult:
    decisions: list[Decision] = []

    def rewrite(region: Graph) -> Graph:
        merger, by_last = Merger(region), dict[Node, _Chain]()
        for node in filter(can_merge, region.nodes):
            if chain := _chain((node,), node, machine):
                for producer in (each for each in _feeding_only(node, region, merger) if each in by_last):
                    fusions = by_last[producer].fusions + chain.fusions
                    longer = _chain(fusions, merger.merged(fusions)[0], machine)
                    if longer and (gain := by_last[producer].seconds + chain.seconds - longer.seconds) > 0:
                        decisions.append(_accepted(producer, node, gain))
                        chain = longer
                        del by_last[producer]
                by_last[node] = chain
        return merger.apply(chain.fusions for chain in by_last.values())

    result = everywhere(graph, rewrite)
    return PassResult(result.graph, result.changed, tuple(decisions))


def _feeding_only(node: Node, graph: Graph, merger: Merger) -> Iterator[Node]:
    """The fusions whose results nothing but `node` reads."""
    for producer in dict.fromkeys(map(source, node.operands)):
        if can_merge(producer) and set(merger.escaping([producer, node])) <= set(graph.users[node]):
            yield producer


def _chain(fusions: tuple[Node, ...], merged: Node, machine: Machine) -> _Chain | None:
    """None if they make no stencil, or too wide a one."""
    (body,) = merged.regions
    reduces = any(node.op in (Op.DOT, Op.REDUCE) for node in body.nodes)
    if reduces or len(body.parameters) + len(body.results) > machine.max_buffers:
        return None
    try:
        whole = formula(wrap_rolls(body))
    except Unsupported:
        return None
    nest = Nest(whole.stores, whole.stores[0].axes)
    if not (sides := patch_sides(nest, ROWS)):
        return None
    patch = in_patches(nest, sides)
    if len(find(Load, patch.stores)) > _MOST_LOADS:
        return None
    # Each thread computes all the terms, even those that it has in common with other threads.
    flops = sum(term.op.cost for term in find(Apply, patch.stores)) * points(patch.rows)
    moved = sum(buffer.type.bytes for buffer in (*whole.inputs, *whole.outputs))
    return _Chain(fusions, Work(moved, flops).estimate(machine))


def _accepted(producer: Node, consumer: Node, gain: float) -> Decision:
    reason = f"saves {gain * 1e6:.1f} µs"
    return Decision(
        stage="stencil", producer=producer.name, consumer=consumer.name, accepted=True, reason=reason
    )
