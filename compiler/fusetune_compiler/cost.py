"""The cost model: what a fusion must move and compute, read off its indexing maps."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fusetune_compiler.backend import Machine
from fusetune_compiler.indexing.fusion import accesses
from fusetune_compiler.indexing.maps import IndexingMap, exprs, identity, variables
from fusetune_compiler.indexing.operands import domain, output_to_input
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op, Role
from fusetune_compiler.ir.types import TensorType

Maps = frozenset[IndexingMap]

_CACHED_ELEMENTS = 1 << 16
"""What a reduction may read and still find in the cache afterwards."""
_CACHED_ROWS = 256
"""The same, for a reduction across memory."""
_DOT_BLOCK = 256
"""The rows or columns of a dot's result that share one evaluation of an operand."""
_OVERLAP = 0.75
"""How much of the shorter of computing and moving hides behind the longer."""


@dataclass(frozen=True, slots=True)
class Work:
    bytes: int = 0
    flops: int = 0
    """Elementwise work, counted in additions."""
    dot_flops: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.bytes + other.bytes, self.flops + other.flops, self.dot_flops + other.dot_flops)

    def __sub__(self, other: "Work") -> "Work":
        return Work(self.bytes - other.bytes, self.flops - other.flops, self.dot_flops - other.dot_flops)

    @staticmethod
    def total(parts: Sequence["Work"]) -> "Work":
        return Work(
            sum([w.bytes for w in parts]), sum([w.flops for w in parts]), sum([w.dot_flops for w in parts])
        )

    def _times(self, machine: Machine) -> tuple[float, float]:
        computing = self.flops / machine.flops_per_second + self.dot_flops / machine.dot_flops_per_second
        return self.bytes / machine.bytes_per_second, computing

    def seconds(self, machine: Machine) -> float:
        """The roofline: no kernel does this work sooner."""
        return max(self._times(machine))

    def estimate(self, machine: Machine) -> float:
        """The time that a kernel is expected to take."""
        shorter, longer = sorted(self._times(machine))
        return machine.launch_seconds + longer + (1 - _OVERLAP) * shorter


@lru_cache(1 << 14)
def computing(node: Node, maps: Maps, *, beside_dot: bool = False) -> Work:
    """The work of evaluating `node` inside a fusion, at the indices that `maps` lead to."""
    count = _evaluations(maps, beside_dot, is_dot=node.op.contracts)
    if node.op.role is Role.REDUCTION:
        count *= math.prod(each.extent for each in output_to_input(node, 0).ranges)
    if node.op.contracts:
        return Work(dot_flops=2 * count)
    return Work(flops=count * (len(node.operands) // 2 if node.op is Op.CONCATENATE else node.op.cost))


@lru_cache(1 << 14)
def reading(tensor: TensorType, maps: Maps) -> Work:
    """The work of loading a fusion's operand. Near repeats come from the cache, at the cost of an op;
    a strided read costs double."""
    passes: dict[bool, int] = defaultdict(int)
    # Row statistics inside a column's sum make a pass over everything, which the sum itself can share.
    is_shared = any(_is_far(each) and set(each.variables) <= set(each.ranges) for each in maps)
    for each in maps:
        passes[_is_far(each) or (is_shared and bool(each.ranges))] += each.points
    strided = sum(each.points for each in maps if _is_strided(each))
    elements = sum(min(tensor.size, count) for count in (*passes.values(), strided))
    return Work(bytes=elements * tensor.dtype.bytes, flops=_evaluations(maps, False, is_dot=False))


def writing(node: Node) -> Work:
    return Work(bytes=(node.operands[1] if node.op is Op.DYNAMIC_UPDATE_SLICE else node).type.bytes)


def expected(fusion: Graph) -> Work:
    """The work of a fusion as its kernel will do it. What several results need is done once."""
    beside_dot = any(node.op.contracts for node in fusion.nodes)

    def work(node: Node, maps: Maps) -> Work:
        return (
            reading(node.type, maps)
            if node.op is Op.PARAMETER
            else computing(node, maps, beside_dot=beside_dot)
        )

    shares: dict[Node, list[Work]] = defaultdict(list)
    for result in fusion.results:
        for node, maps in accesses(result).items():
            shares[node].append(work(node, frozenset(maps)))
    largest = (
        max(each, key=lambda share: (share.bytes, share.flops, share.dot_flops)) for each in shares.values()
    )
    return sum(largest, sum(map(writing, fusion.results), Work()))


def traffic(graph: Graph) -> Work:
    """The least work that `graph` asks for: each op once, and each byte that it needs moved once."""
    total = sum(map(writing, graph.results), Work())
    for node in graph.nodes:
        if node.op is Op.PARAMETER:
            total += Work(bytes=_elements_read(node, graph.users[node]) * node.dtype.bytes)
        elif node.op.role in (Role.ELEMENTWISE, Role.REDUCTION):
            total += computing(node, frozenset([identity(domain(node))]))
    return total


def _elements_read(parameter: Node, users: Iterable[Node]) -> int:
    def read_by(user: Node) -> int:
        if user.op in (Op.SLICE, Op.DYNAMIC_SLICE, Op.GATHER):
            return user.type.size
        return (
            0 if user.op is Op.DYNAMIC_UPDATE_SLICE and parameter is user.operands[0] else parameter.type.size
        )

    return min(parameter.type.size, sum(map(read_by, users)))


@lru_cache(1 << 16)
def _evaluations(maps: Maps, beside_dot: bool, *, is_dot: bool) -> int:
    """Loops over one row share their values, so maps that differ only in variable names count once. But a
    dot's rows are computed apart from its columns, and even where a pad or a concatenation discards them."""
    counts: dict[object, dict[frozenset[int], int]] = defaultdict(dict)
    for each in maps:
        unused = math.prod(
            dimension.extent for dimension in each.dimensions if dimension not in each.variables
        )
        repeats = -(-unused // _DOT_BLOCK) if beside_dot and each.ranges else 1
        points = (IndexingMap(each.dimensions, each.ranges, each.results, ()) if is_dot else each).points
        alike = counts[_pattern(each), _is_far(each)]
        walked = frozenset(
            n for n, variable in enumerate(each.variables) if is_dot and variable in each.ranges
        )
        alike[walked] = max(alike.get(walked, 0), points * repeats)

    def apart(alike: dict[frozenset[int], int]) -> int:
        """A loop shares the values of one that walks more axes."""
        widest = (count for walked, count in alike.items() if not any(walked < other for other in alike))
        return max(*alike.values(), sum(widest))

    return sum(map(apart, counts.values()))


@lru_cache(1 << 16)
def _pattern(access: IndexingMap) -> object:
    renamed = dict(
        zip(access.variables, exprs(variables("v", (v.extent for v in access.variables))), strict=True)
    )
    return tuple(result.substitute(renamed) for result in access.results)


@lru_cache(1 << 16)
def _is_far(access: IndexingMap) -> bool:
    """Whether it belongs to a reduction so wide that it is a pass through memory of its own."""
    if not access.ranges:
        return False
    along_memory = any(
        variable in access.ranges for result in access.results[-1:] for variable in result.variables
    )
    return math.prod(each.extent for each in access.ranges) > (
        _CACHED_ELEMENTS if along_memory else _CACHED_ROWS
    )


@lru_cache(1 << 16)
def _is_strided(access: IndexingMap) -> bool:
    """Whether neighbours in the fusion's result are far apart in the operand."""
    if access.ranges or not (minor := [each for each in access.dimensions if each.high][-1:]):
        return False
    moving = [result for result in access.results if result.variables]
    return minor[0] in access.variables and bool(moving) and minor[0] not in moving[-1].variables
