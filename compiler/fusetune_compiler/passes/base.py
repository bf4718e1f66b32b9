"""What a pass is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import Op
from fusetune_schemas.config import Decision


@dataclass(frozen=True)
class PassResult:
    graph: Graph
    changed: bool
    """True exactly when the graph prints differently."""
    decisions: tuple[Decision, ...] = ()


Pass = Callable[[Graph, Machine], PassResult]


def everywhere(graph: Graph, rewrite: Callable[[Graph], Graph]) -> PassResult:
    """Apply `rewrite` to the regions of every while and case, innermost first, and then to `graph`.

    `rewrite` must give back the very graph that it was given when it has nothing to change.
    """

    def inside(node: Node) -> Node:
        if node.op not in (Op.WHILE, Op.CASE):
            return node
        regions = tuple(everywhere(region, rewrite).graph for region in node.regions)
        return node if regions == node.regions else replace(node, regions=regions)

    has_regions = any(node.op in (Op.WHILE, Op.CASE) for node in graph.nodes)
    result = rewrite(graph.rewrite(inside) if has_regions else graph)
    return PassResult(result, changed=result is not graph)
