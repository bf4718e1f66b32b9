"""Lets small, independent fusions share a launch. Their grids are laid end to end, so nothing is copied."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fusetune_compiler import cost
from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.merging import Merger, can_merge
from fusetune_schemas.config import Decision, FusionKind

_SMALL = 20
"""A fusion is small while it takes less time than this many launches."""
_MAX_OPS = 3000
_SPARE_BYTES = 1 << 18
"""Temporaries that members may keep alive together, however small the graph's own are."""


def horizontal_fusion(graph: Graph, machine: Machine) -> PassResult:
    decisions: list[Decision] = []

    def rewrite(region: Graph) -> Graph:
        batches = [
            batch
            for layer in _layers(region, machine)
            for batch in _batches(region, layer, machine, decisions)
        ]
        return Merger(region).apply(batches, FusionKind.HORIZONTAL)

    result = everywhere(graph, rewrite)
    return PassResult(result.graph, result.changed, tuple(decisions))


def _layers(graph: Graph, machine: Machine) -> list[list[Node]]:
    """Small fusions by their distance from the results. No path joins two at the same distance."""
    heights: dict[Node, int] = {}
    layers: dict[int, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        above = max((heights[user] for user in graph.users[node]), default=0)
        heights[node] = above + (node.op not in (Op.GET, Op.RESHAPE))
    for node in graph.nodes:
        plain = can_merge(node) and node["kind"] is not FusionKind.DOT
        if plain and cost.traffic(node.regions[0]).seconds(machine) < _SMALL * machine.launch_seconds:
            layers[heights[node]].append(node)
    return [layer for layer in layers.values() if len(layer) > 1]


def _batches(
    graph: Graph, layer: Sequence[Node], machine: Machine, decisions: list[Decision]
) -> Iterator[list[Node]]:
    results = set(graph.results)

    def temporaries(fusion: Node) -> set[Node]:
        made = (value for value in graph.users[fusion] if value not in results)
        return {*made, *(each for each in fusion.operands if each.op not in (Op.PARAMETER, Op.CONSTANT))}

    allowance = max(_SPARE_BYTES, *(sum(each.type.bytes for each in temporaries(fusion)) for fusion in layer))
    batch: list[Node] = []
    for fusion in layer:
        grown = [*batch, fusion]
        alive = set().union(*map(temporaries, grown))
        buffers = len({operand for each in grown for operand in each.operands}) + sum(
            len(each.types) for each in grown
        )
        refusal = ""
        if buffers > machine.max_buffers or sum(len(each.regions[0].nodes) for each in grown) > _MAX_OPS:
            refusal = "would have too many operands or ops"
        elif sum(each.type.bytes for each in alive) > allowance:
            refusal = "would keep too many temporaries alive at once"
        if batch:
            reason = refusal or "saves a launch"
            decisions.append(
                Decision(
                    stage="horizontal",
                    producer=fusion.name,
                    consumer=batch[0].name,
                    accepted=not refusal,
                    reason=reason,
                )
            )
        if refusal:
            yield batch
        batch = [fusion] if refusal else grown
    yield batch
