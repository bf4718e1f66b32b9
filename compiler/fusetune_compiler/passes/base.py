"""What a pass is."""

from collections.abc import Callable
from dataclasses import dataclass

from fusetune_compiler.backend import Machine
from fusetune_compiler.ir.graph import Graph, innermost_first
from fusetune_schemas.config import Decision


@dataclass(frozen=True)
class PassResult:
    graph: Graph
    changed: bool
    """True exactly when the graph prints differently."""
    decisions: tuple[Decision, ...] = ()


Pass = Callable[[Graph, Machine], PassResult]


def everywhere(graph: Graph, rewrite: Callable[[Graph], Graph]) -> PassResult:
    """The pass that applies `rewrite` in every loop and branch, and then to `graph`."""
    result = innermost_first(graph, rewrite)
    return PassResult(result, changed=result is not graph)
