"""Small rewrites that keep every result's bits: NaN, infinities and the sign of zero included."""

from fusetune_compiler.ir.graph import Graph, Node, innermost_first
from fusetune_compiler.ir.rules import elementwise, movement

_RULES = movement.RULES | elementwise.RULES


def simplified(graph: Graph) -> Graph:
    """Gives this very graph if no rule applies, here or in a loop or branch."""
    return innermost_first(graph, _to_fixed_point)


def _to_fixed_point(graph: Graph) -> Graph:
    """One sweep is enough: a rule looks only at operands, and what it builds is simplified on the spot."""
    settled: set[Node] = set()

    def simplest(node: Node) -> Node:
        if node in settled:
            return node
        node = node.with_operands(map(simplest, node.operands))
        if _has_rules(node):
            for rule in _RULES[node.op]:
                if simpler := rule(node):
                    return simplest(simpler)
        settled.add(node)
        return node

    return graph.rewrite(simplest)


def _has_rules(node: Node) -> bool:
    if node.op not in _RULES or isinstance(node.result, tuple):
        return False
    return all(0 not in each.shape for each in (node, *node.operands))
