"""What a pass is."""

from collections.abc import Callable
from dataclasses import dataclass

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, Node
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
        if not node.op.is_control_flow:
            return node
        return node.with_regions(everywhere(region, rewrite).graph for region in node.regions)

    has_regions = any(node.op.is_control_flow for node in graph.nodes)
    result = rewrite(graph.rewrite(inside) if has_regions else graph)
    return PassResult(result, changed=result is not graph)
