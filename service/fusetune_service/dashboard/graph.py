"""Places the fusions around one of them. Graphviz does the layout, and sees only numbers."""

import heapq
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import pygraphviz

from fusetune_service.dashboard.breakdown import Part

MOST_BOXES = 40
"""More would not be legible, and Graphviz's time grows steeply."""

_WIDTH, _HEIGHT, _MARGIN = 118, 48, 16
_POINTS_PER_INCH = 72
_GRAPHVIZ = threading.Lock()  # It keeps its state in globals.


@dataclass(frozen=True)
class Box:
    part: Part
    x: float
    y: float
    hidden: int
    """Its neighbours that are not drawn."""
    width: int = _WIDTH
    height: int = _HEIGHT


@dataclass(frozen=True)
class Arrow:
    path: str
    touches_focus: bool


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]
    thinned: bool
    """Whether arrows that a longer path implies were left out."""


def draw(parts: Sequence[Part], focus: int) -> Drawing:
    indices = {part.fusion.name: part.index for part in parts}
    edges = [(indices[name], part.index) for part in parts for name in part.fusion.after if name in indices]
    neighbours: list[set[int]] = [set() for _ in parts]
    for tail, head in edges:
        neighbours[tail].add(head)
        neighbours[head].add(tail)
    shown = _nearest(neighbours, focus)
    edges = [edge for edge in edges if shown.issuperset(edge)]
    with _GRAPHVIZ:
        graph = _lay_out(sorted(shown), edges, focus)
        _, _, width, height = _numbers(graph.graph_attr["bb"])

        def point(text: str) -> tuple[float, float]:
            x, y = _numbers(text)
            return round(x + _MARGIN, 1), round(height - y + _MARGIN, 1)

        def box(index: int) -> Box:
            x, y = point(graph.get_node(index).attr["pos"])
            return Box(parts[index], x - _WIDTH / 2, y - _HEIGHT / 2, len(neighbours[index] - shown))

        def arrow(edge: pygraphviz.Edge) -> Arrow:
            start, *curve = ("{},{}".format(*point(text)) for text in edge.attr["pos"].split())
            return Arrow(f"M{start} C{' '.join(curve)}", str(focus) in edge)

        boxes, arrows = tuple(map(box, sorted(shown))), tuple(map(arrow, graph.edges()))
        graph.close()
    return Drawing(width + 2 * _MARGIN, height + 2 * _MARGIN, boxes, arrows, len(arrows) < len(edges))


def _nearest(neighbours: Sequence[set[int]], focus: int) -> set[int]:
    """By the arrows between them, and then by their place in the program."""
    unconnected = len(neighbours)
    queue = [
        (0 if index == focus else unconnected, abs(index - focus), index) for index in range(unconnected)
    ]
    heapq.heapify(queue)
    shown: set[int] = set()
    while queue and len(shown) < MOST_BOXES:
        distance, _, index = heapq.heappop(queue)
        if index not in shown:
            shown.add(index)
            for other in neighbours[index]:
                heapq.heappush(queue, (distance + 1, abs(other - focus), other))
    return shown


def _lay_out(nodes: list[int], edges: list[tuple[int, int]], focus: int) -> pygraphviz.AGraph:
    graph = pygraphviz.AGraph(directed=True, rankdir="LR", nodesep=0.2, ranksep=0.35, nslimit=2)
    size = {"width": _WIDTH / _POINTS_PER_INCH, "height": _HEIGHT / _POINTS_PER_INCH}
    graph.node_attr.update(shape="box", fixedsize=True, label="", **size)
    graph.edge_attr.update(arrowhead="none")
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    if len(edges) > 2 * len(nodes):
        graph.tred()
        graph.add_edges_from(edge for edge in edges if focus in edge)
    graph.layout("dot")
    return graph


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
