"""Graphs as text, for people and for tests."""

import hashlib
from collections.abc import Iterable, Iterator
from enum import Enum

from fusetune_compiler.ir.graph import Graph, Module, Node, literal
from fusetune_compiler.ir.ops import Op

_MOST_ELEMENTS_SHOWN = 16


def show(subject: Graph | Module) -> str:
    """A line for each node. Values are numbered by position, and a node's name follows as a comment."""
    if isinstance(subject, Graph):
        return "\n".join(_lines(subject))
    header = f"module {subject.name!r}"
    if subject.donated:
        header += f" donated={sorted(subject.donated)} aliases={dict(sorted(subject.aliases.items()))}"
    return f"{header}\n{show(subject.graph)}"


def _lines(graph: Graph) -> Iterator[str]:
    numbers = {node: f"%{number}" for number, node in enumerate(graph.nodes)}

    def listed(nodes: Iterable[Node]) -> str:
        return ", ".join(numbers[node] for node in nodes)

    for node in graph.nodes:
        words = [f"{numbers[node]} = {_value(node.result)} {node.op}({listed(node.operands)})"]
        if node.op is Op.CONSTANT:
            words.append(_constant(node))
        else:
            words += (f"{key}={_value(value)}" for key, value in sorted(node.attributes.items()))
        if node.captures:
            words.append(f"captures={node.captures}")
        if node.name:
            words.append(f" # {repr(node.name)[1:-1]}")
        yield " ".join(words)
        for region in node.regions:
            yield from ("  {", *(f"    {line}" for line in _lines(region)), "  }")
    yield f"return {listed(graph.results)}"


def _constant(node: Node) -> str:
    if node.type.size <= _MOST_ELEMENTS_SHOWN:
        return str(literal(node).tolist())
    return f"sha256:{hashlib.sha256(node['value']).hexdigest()[:16]}"


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_value, value))})"
    return value.name.lower() if isinstance(value, Enum) else str(value)
