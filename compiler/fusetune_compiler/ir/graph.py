"""Immutable graphs. Nodes compare by identity; `fingerprint` compares by structure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, Shape, TensorType

T = TypeVar("T")


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One operation. A node with a tuple of results is read only through `Op.GET` nodes.

    Regions are closed. What they read from outside is passed as the node's last `captures` operands,
    and arrives as the last `captures` parameters of each region.
    """

    op: Op
    operands: tuple["Node", ...]
    result: TensorType | tuple[TensorType, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    regions: tuple["Graph", ...] = ()
    captures: int = 0
    name: str = ""
    """For people only. It may be the submitter's text, so it never reaches generated code."""

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def types(self) -> tuple[TensorType, ...]:
        return self.result if isinstance(self.result, tuple) else (self.result,)

    @property
    def type(self) -> TensorType:
        assert not isinstance(self.result, tuple), f"{self} has several results"
        return self.result

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def with_operands(self, operands: Iterable["Node"]) -> "Node":
        """This node reading `operands`: itself, if it already does."""
        operands = tuple(operands)
        return self if operands == self.operands else replace(self, operands=operands)

    def with_regions(self, regions: Iterable["Graph"]) -> "Node":
        """This node running `regions`: itself, if it already does."""
        regions = tuple(regions)
        return self if regions == self.regions else replace(self, regions=regions)


@dataclass(frozen=True, eq=False)
class Graph:
    """A function. It holds just the nodes that its results need, so dead code cannot exist."""

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Parameters first, then each node after its operands, in an order that structure alone decides."""
        return tuple(postorder((*self.parameters, *self.results), lambda node: node.operands))

    @cached_property
    def users(self) -> Mapping[Node, Sequence[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        return users

    def rewrite(self, rule: Callable[[Node], Node]) -> "Graph":
        """Replace each node by `rule(node)`, operands first. Gives this very graph if nothing changes."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = rule(node.with_operands(new[operand] for operand in node.operands))
        parameters = tuple(new[node] for node in self.parameters)
        results = tuple(new[node] for node in self.results)
        return (
            self if (parameters, results) == (self.parameters, self.results) else Graph(parameters, results)
        )

    def apply(self, arguments: Sequence[Node]) -> tuple[Node, ...]:
        """The results of this graph, inlined on `arguments`."""
        bound = dict(zip(self.parameters, arguments, strict=True))
        return self.rewrite(lambda node: bound.get(node, node)).results


@dataclass(frozen=True, eq=False)
class Module:
    """A whole program: flat arrays in, flat arrays out."""

    graph: Graph
    name: str = ""
    donated: frozenset[int] = frozenset()
    """The parameters whose buffers the caller gives up."""
    aliases: Mapping[int, int] = field(default_factory=dict)
    """For a result, the donated parameter whose buffer it takes."""


def innermost_first(graph: Graph, rewrite: Callable[[Graph], Graph]) -> Graph:
    """Apply `rewrite` to the regions of every while and case, and then to `graph`.

    `rewrite` must give back the very graph that it was given when it has nothing to change.
    """

    def inside(node: Node) -> Node:
        if not node.op.is_control_flow:
            return node
        return node.with_regions(innermost_first(region, rewrite) for region in node.regions)

    has_regions = any(node.op.is_control_flow for node in graph.nodes)
    return rewrite(graph.rewrite(inside) if has_regions else graph)


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> list[T]:
    """Everything reachable from `roots`, children first. Graphs are too deep for recursion."""
    order: list[T] = []
    seen: set[T] = set()
    path: list[T] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(children(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def parameter(result: TensorType, name: str = "") -> Node:
    return Node(Op.PARAMETER, (), result, name=name)


def get(node: Node, index: int) -> Node:
    return Node(Op.GET, (node,), node.types[index], {"index": index}, name=node.name)


def constant(value: ArrayLike, dtype: DType) -> Node:
    array = np.asarray(value, dtype.numpy)
    return Node(Op.CONSTANT, (), TensorType(dtype, array.shape), {"value": array.tobytes()})


def literal(node: Node) -> NDArray[Any]:
    """The value of a constant."""
    return np.frombuffer(node["value"], node.dtype.numpy).reshape(node.shape)
