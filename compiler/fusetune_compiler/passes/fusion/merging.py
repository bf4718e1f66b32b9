"""Merges whole fusions into one with several results, without ever making a cycle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fusetune_compiler.ir.graph import Graph, Node, get, postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.cse import Numbering
from fusetune_compiler.passes.fusion.outline import outline, replaced
from fusetune_schemas.config import FusionKind


def can_merge(node: Node) -> bool:
    """A fusion that updates its operand in place must be that operand's only reader."""
    return node.op is Op.FUSION and all(
        each.op is not Op.DYNAMIC_UPDATE_SLICE for each in node.regions[0].results
    )


def source(node: Node) -> Node:
    return node.operands[0] if node.op is Op.GET else node


class Merger:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._results = set(graph.results)
        self._order = {node: position for position, node in enumerate(graph.nodes)}

    def escaping(self, fusions: Iterable[Node]) -> list[Node]:
        """The results of `fusions` that something else reads."""
        inside, users = dict.fromkeys(fusions), self._graph.users
        values = (value for fusion in inside for value in users[fusion])
        return [v for v in values if v in self._results or any(user not in inside for user in users[v])]

    def merged(self, fusions: Iterable[Node], kind: FusionKind | None = None) -> tuple[Node, dict[Node, int]]:
        """One fusion, in which what several of them compute is computed once; and the number of its result
        for each of theirs that escapes."""
        fusions = sorted(fusions, key=self._order.__getitem__)
        earliest = Numbering()
        inlined: dict[Node, Node] = {}
        members: set[Node] = set()
        for fusion in fusions:
            (body,) = fusion.regions
            new = {
                each: inlined.get(operand, operand)
                for each, operand in zip(body.parameters, fusion.operands, strict=True)
            }
            for node in body.nodes[len(body.parameters) :]:
                new[node] = earliest(node.with_operands(new[operand] for operand in node.operands))
                members.add(new[node])
            inlined |= {value: new[body.results[value["index"]]] for value in self._graph.users[fusion]}
        numbers: dict[Node, int] = {}
        positions = {
            value: numbers.setdefault(inlined[value], len(numbers)) for value in self.escaping(fusions)
        }
        return outline(list(numbers), members, kind), positions

    def apply(self, clusters: Iterable[Sequence[Node]], kind: FusionKind | None = None) -> Graph:
        replacements: dict[Node, Node] = {}
        for cluster in clusters:
            if len(cluster) > 1:
                fusion, positions = self.merged(cluster, kind)
                values = [get(fusion, number) for number in range(len(fusion.types))]
                replacements |= {value: values[number] for value, number in positions.items()}
        return replaced(self._graph, replacements)


@dataclass(eq=False)
class Cluster:
    nodes: list[Node]
    depth: int = 0
    """Greater than that of every cluster before this one, which bounds the search for a path."""
    before: dict["Cluster", None] = field(default_factory=dict)
    after: dict["Cluster", None] = field(default_factory=dict)


class Clusters:
    """The graph with some of its nodes contracted."""

    def __init__(self, graph: Graph) -> None:
        self.of: dict[Node, Cluster] = {}
        for node in graph.nodes:
            if node.op is not Op.GET:
                before = dict.fromkeys(self.of[source(operand)] for operand in node.operands)
                cluster = self.of[node] = Cluster(
                    [node], max((each.depth + 1 for each in before), default=0), before
                )
                for each in before:
                    each.after[cluster] = None

    def would_cycle(self, one: Cluster, other: Cluster) -> bool:
        """Whether a path leads from either to the other by way of a third."""
        first, last = sorted((one, other), key=lambda cluster: cluster.depth)
        between = postorder(
            [first], lambda cluster: [each for each in cluster.after if each.depth < last.depth]
        )
        return any(last in cluster.after for cluster in between if cluster is not first)

    def join(self, kept: Cluster, absorbed: Cluster) -> None:
        kept.nodes += absorbed.nodes
        self.of |= dict.fromkeys(absorbed.nodes, kept)
        for cluster in absorbed.before:
            del cluster.after[absorbed]
            if cluster is not kept:
                cluster.after[kept] = kept.before[cluster] = None
        for cluster in absorbed.after:
            del cluster.before[absorbed]
            if cluster is not kept:
                cluster.before[kept] = kept.after[cluster] = None
        kept.depth = max((each.depth + 1 for each in kept.before), default=0)
        pending = [kept]
        while pending:
            cluster = pending.pop()
            for each in cluster.after:
                if each.depth <= cluster.depth:
                    each.depth = cluster.depth + 1
                    pending.append(each)
