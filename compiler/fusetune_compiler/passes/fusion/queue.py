"""Grows groups by priority: the producer that saves most time by joining all its users goes first."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.passes.fusion.groups import Group, Merge

MAX_OPS = 400
_MAX_MAPS = 12
"""The most distinct indices at which a fusion may read one node. Each is a copy of that node's code."""
_MAX_USERS = 16
_MASK_OPS = 32


@dataclass(frozen=True)
class Verdict:
    """On fusing a producer into all groups that read it."""

    producer: Group
    consumers: tuple[Group, ...]
    gain: float
    """Seconds saved."""
    refusal: str = ""

    @property
    def accepted(self) -> bool:
        return not self.refusal and self.gain > 0

    @property
    def reason(self) -> str:
        if self.refusal or math.isinf(self.gain):
            return self.refusal or "costs nothing to repeat"
        return f"{'saves' if self.accepted else 'would cost'} {abs(self.gain) * 1e6:.1f} µs"


class Queue:
    def __init__(self, graph: Graph, machine: Machine, admits: Callable[[Node], bool]) -> None:
        self._machine = machine
        self._order = {node: position for position, node in enumerate(graph.nodes)}
        self.groups = {node: Group(node) for node in graph.nodes if admits(node)}
        self.log: list[Verdict] = []
        self._readers: dict[Node, dict[Group, None]] = defaultdict(dict)
        for group in self.groups.values():
            for operand in group.reads:
                self._readers[operand][group] = None
        others = (node for node in graph.nodes if node not in self.groups)
        self._needed_outside = {*graph.results, *(operand for node in others for operand in node.operands)}
        self._plans: dict[Group, dict[Group, Merge]] = defaultdict(dict)
        self._verdicts: dict[Node, Verdict] = {}
        self._heap: list[tuple[bool, float, int, int]] = []
        self._nodes = graph.nodes

    def run(self) -> None:
        for node in [node for node in self.groups if _is_free(node)]:
            consumers = tuple(each for each in self._readers[node] if not _overwrites(each, node))
            self._fuse(Verdict(self.groups[node], consumers, math.inf))
        self._score(list(self.groups))
        while self._heap:
            _, loss, _, position = heapq.heappop(self._heap)
            verdict = self._verdicts.get(self._nodes[position])
            if verdict and verdict.accepted and verdict.gain == -loss:
                self._score(self._fuse(verdict))
        self.log += self._verdicts.values()

    def _score(self, producers: Iterable[Node]) -> None:
        for node in producers:
            self._verdicts.pop(node, None)
            if node in self.groups and self._readers[node]:
                verdict = self._verdicts[node] = self._judge(self.groups[node])
                if verdict.accepted:
                    # A dot evaluates its operands more than once, so work first has its chance to become the
                    # epilogue of another. Among equals the last goes first: small producers join large users.
                    waits = any(each.multiplies(node) for each in verdict.consumers)
                    heapq.heappush(self._heap, (waits, -verdict.gain, -self._order[node], self._order[node]))

    def _judge(self, producer: Group) -> Verdict:
        readers = self._readers[producer.root]
        if len(readers) > _MAX_USERS:
            return Verdict(producer, (next(iter(readers)),), 0, f"has more than {_MAX_USERS} users")
        gain = 0 if producer.root in self._needed_outside else producer.work.estimate(self._machine)
        for consumer in readers:
            if refusal := self._refusal(producer, consumer):
                return Verdict(producer, (consumer,), 0, refusal)
            merged = self._plan(producer, consumer).work
            gain += consumer.work.estimate(self._machine) - merged.estimate(self._machine)
        # A mask made of indices is worth more than its bytes: a kernel that sees it can skip by it.
        is_mask = (
            not producer.reads and producer.root.dtype is DType.PRED and len(producer.members) <= _MASK_OPS
        )
        return Verdict(producer, tuple(readers), math.inf if is_mask else gain)

    def _refusal(self, producer: Group, consumer: Group) -> str:
        if producer.root.op is Op.DYNAMIC_UPDATE_SLICE or any(
            _overwrites(consumer, each) for each in (producer.root, *producer.reads)
        ):
            return "an update in place would become a copy"
        if len(producer.members) + len(consumer.members) > MAX_OPS:
            return f"would have more than {MAX_OPS} ops"
        if len(producer.reads) + len(consumer.reads) > self._machine.max_buffers:
            return "would have too many operands"
        if self._plan(producer, consumer).most_maps > _MAX_MAPS:
            return f"would be computed at more than {_MAX_MAPS} indices for each result"
        return "a dot would round in two ways" if self._gathers_shared_dot(producer, consumer) else ""

    def _gathers_shared_dot(self, producer: Group, consumer: Group) -> bool:
        """A gathered element is summed in another order than its row. A label's logit could then exceed the
        row's maximum."""
        is_shared = producer.root in self._needed_outside or len(self._readers[producer.root]) > 1
        return any(
            any(each.is_gathered for each in maps) and (is_shared or len(maps) > 1)
            for node, maps in self._plan(producer, consumer).members.items()
            if node.op.contracts
        )

    def _plan(self, producer: Group, consumer: Group) -> Merge:
        plans = self._plans[consumer]
        if producer not in plans:
            plans[producer] = consumer.plan(producer)
        return plans[producer]

    def _fuse(self, verdict: Verdict) -> Iterable[Node]:
        """Gives the producers whose verdicts this may have changed."""
        producer = verdict.producer
        stale = dict.fromkeys([producer.root, *producer.reads])
        for consumer in verdict.consumers:
            consumer.absorb(producer, self._plan(producer, consumer))
            del self._readers[producer.root][consumer], self._plans[consumer]
            for operand in producer.reads:
                self._readers[operand][consumer] = None
            for reader in self._readers[consumer.root]:
                self._plans[reader].pop(consumer, None)
            stale |= dict.fromkeys([consumer.root, *consumer.reads])
        if producer.root not in self._needed_outside and not self._readers[producer.root]:
            del self.groups[producer.root]
            for operand in producer.reads:
                del self._readers[operand][producer]
        self.log.append(verdict)
        return stale


def _is_free(node: Node) -> bool:
    """Such nodes join their users without being scored. A variadic reduction has no value but by way of its
    users."""
    return node.op in (Op.CONSTANT, Op.IOTA, Op.BROADCAST) or isinstance(node.result, tuple)


def _overwrites(group: Group, node: Node) -> bool:
    return (
        group.root.op is Op.DYNAMIC_UPDATE_SLICE
        and group.root.operands[0] is node
        and node.op is not Op.CONSTANT
    )
