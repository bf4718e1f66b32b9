"""A hash of what a graph computes, blind to how it was written down."""

import hashlib
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from fusetune_compiler.ir.effects import is_pure
from fusetune_compiler.ir.graph import Graph, Module, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.simplifier import simplified

_known: WeakKeyDictionary[Graph, str] = WeakKeyDictionary()


def fingerprint(subject: Graph | Module) -> str:
    """Names, the order of independent nodes, and whether a repeated value is shared do not count.

    A module is simplified first, since HLO and StableHLO spell one program differently.
    """
    if isinstance(subject, Module):
        program = fingerprint(simplified(subject.graph))
        return _hash(f"{program}{sorted(subject.donated)}{sorted(subject.aliases.items())}")
    if subject not in _known:
        _known[subject] = _hash(_describe(subject))
    return _known[subject]


def operation(node: Node) -> tuple[Hashable, ...]:
    """Equal for nodes that compute the same from the same operands."""
    attributes = tuple(sorted(node.attributes.items()))
    return node.op, node.result, attributes, node.captures, *map(fingerprint, node.regions)


def _describe(graph: Graph) -> str:
    """A line for each distinct value, in the graph's own order."""
    lines: dict[str, int] = {}
    operations: dict[Hashable, int] = {}
    numbers: dict[Node, int] = {}
    for node in graph.nodes:
        kind = operations.setdefault(operation(node), len(operations))
        line = f"{kind}{[numbers[operand] for operand in node.operands]}"
        if node.op is Op.PARAMETER or not is_pure(node):
            line += f"#{len(lines)}"
        numbers[node] = lines.setdefault(line, len(lines))
    return f"{_spell(tuple(operations))}{list(lines)}{[numbers[result] for result in graph.results]}"


def _spell(value: object) -> str:
    """Like `repr`, but the same whatever the ops cost and whichever Python this is."""
    if isinstance(value, tuple):
        return f"({','.join(map(_spell, value))})"
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return repr(value) if type(value) is str else str(value)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
