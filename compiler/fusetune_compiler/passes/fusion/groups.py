"""A group: one root, and the producers that have been fused into it so far."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from fusetune_compiler import cost
from fusetune_compiler.cost import Maps, Work
from fusetune_compiler.indexing.maps import compose, identity
from fusetune_compiler.indexing.operands import domain, output_to_input
from fusetune_compiler.ir.graph import Node
from fusetune_compiler.ir.ops import Op

_NONE: Maps = frozenset()


@dataclass(frozen=True)
class Merge:
    """What would change in a group if it absorbed a producer."""

    members: Mapping[Node, Maps]
    reads: Mapping[Node, Maps]
    work: Work
    most_maps: int


class Group:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.members: dict[Node, Maps] = {root: frozenset([identity(domain(root))])}
        """The maps from an element of the root to each fused node."""
        self.reads: dict[Node, Maps] = {}
        """The same, to each operand that stays outside."""
        for number, operand in enumerate(root.operands):
            self.reads[operand] = self.reads.get(operand, _NONE) | {output_to_input(root, number)}
        self.has_dot = root.op.contracts
        own = cost.computing(root, self.members[root])
        written = Work() if isinstance(root.result, tuple) else cost.writing(root)
        self.work = sum((self._reading(*pair) for pair in self.reads.items()), own + written)

    def plan(self, producer: "Group") -> Merge:
        outer = self.reads[producer.root]
        beside_dot = self.has_dot or producer.has_dot
        added, dropped = [self.work], [self._reading(producer.root, outer)]
        members, reads = {}, {}
        for node, inner in producer.members.items():
            known = self.members.get(node, _NONE)
            if (maps := _extended(known, outer, inner)) != known or not known:
                members[node] = maps
                added.append(cost.computing(node, maps, beside_dot=beside_dot))
                dropped += [cost.computing(node, known, beside_dot=beside_dot)] if known else []
        for node, inner in producer.reads.items():
            known = self.reads.get(node, _NONE)
            reads[node] = _extended(known, outer, inner)
            added.append(self._reading(node, reads[node]))
            dropped += [self._reading(node, known)] if known else []
        most_maps = max(map(len, (*members.values(), *reads.values())), default=0)
        return Merge(members, reads, Work.total(added) - Work.total(dropped), most_maps)

    def absorb(self, producer: "Group", merge: Merge) -> None:
        del self.reads[producer.root]
        self.members |= merge.members
        self.reads |= merge.reads
        self.work = merge.work
        self.has_dot |= producer.has_dot

    def multiplies(self, operand: Node) -> bool:
        """Whether `operand` may be read inside a dot."""
        return self.has_dot and any(each.ranges for each in self.reads[operand])

    def _reading(self, node: Node, maps: Maps) -> Work:
        updated = self.root.op is Op.DYNAMIC_UPDATE_SLICE and node is self.root.operands[0]
        return (
            Work() if not maps or updated or isinstance(node.result, tuple) else cost.reading(node.type, maps)
        )


@lru_cache(1 << 14)
def _extended(known: Maps, outer: Maps, inner: Maps) -> Maps:
    composed = (compose(first, second) for first in outer for second in inner)
    return known.union(each for each in composed if not each.is_empty)
