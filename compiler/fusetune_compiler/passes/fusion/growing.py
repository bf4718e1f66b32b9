"""Grows groups in every region of a graph, and makes fusions of those that are worth a kernel."""

import math
from collections.abc import Callable

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node, get
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import PassResult, everywhere
from fusetune_compiler.passes.fusion.groups import Group
from fusetune_compiler.passes.fusion.outline import label, outline, replaced
from fusetune_compiler.passes.fusion.queue import Queue
from fusetune_compiler.tiles.formula import refusal
from fusetune_schemas.config import Decision

_MAX_OVERLAP = 64
_TINY = 16
"""Elements. XLA does such work inline, and must see a loop's counter to know its trip count."""


def fuse_by_priority(
    graph: Graph,
    machine: Machine,
    stage: str,
    admits: Callable[[Node], bool],
    wanted: Callable[[Group], bool],
) -> PassResult:
    """Grow groups out of the nodes that `admits` passes, and make fusions of those that are `wanted`."""
    decisions: list[Decision] = []

    def rewrite(region: Graph) -> Graph:
        queue = Queue(region, machine, lambda node: admits(node) and _is_fusible(node))
        queue.run()
        decisions.extend(
            Decision(
                stage=stage,
                producer=label(verdict.producer.root),
                consumer=label(consumer.root),
                accepted=verdict.accepted,
                reason=verdict.reason,
            )
            for verdict in queue.log
            for consumer in verdict.consumers
            if wanted(consumer) or wanted(verdict.producer)
        )
        groups = (group for group in queue.groups.values() if wanted(group) and _is_worth_a_kernel(group))
        return replaced(
            region, {group.root: get(outline([group.root], group.members), 0) for group in groups}
        )

    result = everywhere(graph, rewrite)
    return PassResult(result.graph, result.changed, tuple(decisions))


def _is_fusible(node: Node) -> bool:
    """Windows that overlap very much stay with XLA, which may know a better way to compute them."""
    if node.op is Op.REDUCE_WINDOW:
        visits = node.types[0].size * math.prod(node["window_dimensions"])
        if visits > _MAX_OVERLAP * node.operands[0].type.size:
            return False
    return _is_fusible(node.operands[0]) if node.op is Op.GET else not refusal(node)


def _is_worth_a_kernel(group: Group) -> bool:
    """XLA folds a mere view or fill into the op that uses it."""
    if all(node.op in (Op.RESHAPE, Op.BROADCAST, Op.CONSTANT, Op.IOTA) for node in group.members):
        return False
    return any(each.size > _TINY for node in (*group.members, *group.reads) for each in node.types)
