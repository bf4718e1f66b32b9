"""Merges fusions that touch the same data: siblings that read one operand, and a producer with a consumer
although others still need its result."""

from collections.abc import Iterator

from fusetune_compiler import cost
from fusetune_compiler.backend import Machine
from fusetune_compiler.indexing.fusion import accesses
from fusetune_compiler.indexing.maps import IndexingMap
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.merging import Cluster, Clusters, Merger, can_merge, source
from fusetune_compiler.passes.fusion.queue import MAX_OPS
from fusetune_schemas.config import Decision, FusionKind

_SIBLINGS = 4
"""How many of an operand's next readers each one is tried with."""
_REACH = 24
"""The most steps by which one fusion may come before another that it merges with."""
_LEAST_SHARE = 32
"""Siblings are tried if their common operand is at least one part in so many of a reader's largest."""


def multi_output_fusion(graph: Graph, machine: Machine) -> PassResult:
    decisions: list[Decision] = []
    result = everywhere(graph, lambda region: _Pass(region, machine, decisions).run())
    return PassResult(result.graph, result.changed, tuple(decisions))


class _Pass:
    def __init__(self, graph: Graph, machine: Machine, decisions: list[Decision]) -> None:
        self._graph = graph
        self._machine = machine
        self._decisions = decisions
        self._merger = Merger(graph)
        self._clusters = Clusters(graph)
        self._work: dict[Cluster, cost.Work] = {}

    def run(self) -> Graph:
        refused: set[tuple[Cluster, int, Cluster, int]] = set()
        for _, first, second in sorted(self._pairs(), key=lambda pair: -pair[0]):
            one, other = self._clusters.of[first], self._clusters.of[second]
            if one is other or (state := (one, len(one.nodes), other, len(other.nodes))) in refused:
                continue
            accepted, reason = self._try(one, other)
            self._decisions.append(
                Decision(
                    stage="multi_output",
                    producer=first.name,
                    consumer=second.name,
                    accepted=accepted,
                    reason=reason,
                )
            )
            if not accepted:
                refused.add(state)
        return self._merger.apply(cluster.nodes for cluster in dict.fromkeys(self._clusters.of.values()))

    def _pairs(self) -> Iterator[tuple[int, Node, Node]]:
        """The bytes that two fusions share, and the two."""
        for value, users in self._graph.users.items():
            if isinstance(value.result, tuple):
                continue
            readers = [user for user in users if can_merge(user)]
            if can_merge(source(value)):
                yield from ((value.type.bytes, source(value), reader) for reader in readers[: 2 * _SIBLINGS])
            keen = [
                each
                for each in readers
                if value.type.size * _LEAST_SHARE >= max(o.type.size for o in each.operands)
            ]
            for position, reader in enumerate(keen):
                yield from ((value.type.bytes, reader, each) for each in keen[position + 1 :][:_SIBLINGS])

    def _try(self, one: Cluster, other: Cluster) -> tuple[bool, str]:
        fusions = [*one.nodes, *other.nodes]
        if sum(len(fusion.regions[0].nodes) for fusion in fusions) > 2 * MAX_OPS:
            return False, f"would have more than {2 * MAX_OPS} ops"
        if abs(one.depth - other.depth) > _REACH:
            return False, "they are so far apart that the buffers between them would have to stay alive"
        if self._clusters.would_cycle(one, other):
            return False, "would make a cycle"
        if reason := _misfit(one, other) or _misfit(other, one):
            return False, reason
        merged, _ = self._merger.merged(fusions)
        if len(merged.operands) + len(merged.types) > self._machine.max_buffers:
            return False, "would have too many operands"
        together = cost.expected(merged.regions[0])
        gain = self._seconds(one) + self._seconds(other) - together.estimate(self._machine)
        if gain > 0:
            self._clusters.join(one, other)
            self._work[one] = together
        return gain > 0, f"{'saves' if gain > 0 else 'would cost'} {abs(gain) * 1e6:.1f} µs"

    def _seconds(self, cluster: Cluster) -> float:
        if cluster not in self._work:
            self._work[cluster] = cost.expected(cluster.nodes[0].regions[0])
        return self._work[cluster].estimate(self._machine)


def _misfit(producer: Cluster, consumer: Cluster) -> str:
    """Why the two could not share their loops, which is all that they would gain by."""
    if consumer not in producer.after:
        is_odd_pair = producer not in consumer.after and _has_dot(producer) != _has_dot(consumer)
        return "a dot's tiles do not suit its sibling" if is_odd_pair else ""
    reads = [each for fusion in consumer.nodes for each in _reads(fusion, producer)]
    if _has_dot(consumer) and (not _has_dot(producer) or any(each.ranges for each in reads)):
        return "a dot would compute its operand again for each block"
    if any(each.constraints or any(result.constant for result in each.results) for each in reads):
        return "the consumer reads neighbours of the element that the producer makes"
    if _has_dot(producer) and any(each.is_gathered for each in reads):
        return "a dot would round in two ways"
    return ""


def _has_dot(cluster: Cluster) -> bool:
    return any(fusion["kind"] is FusionKind.DOT for fusion in cluster.nodes)


def _reads(fusion: Node, producer: Cluster) -> Iterator[IndexingMap]:
    """Where `fusion` reads the results of `producer`."""
    (body,) = fusion.regions
    pairs = zip(body.parameters, fusion.operands, strict=True)
    fed = [parameter for parameter, operand in pairs if source(operand) in producer.nodes]
    for reached in map(accesses, body.results if fed else ()):
        yield from (each for node in fed for each in reached.get(node, ()))
