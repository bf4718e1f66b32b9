"""Walks MLIR functions into one graph: calls inlined, tuples flattened, regions closed."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.instruction import Instruction
from fusetune_compiler.ingest.locations import located, name_of
from fusetune_compiler.ingest.spellings import translate, translate_composite
from fusetune_compiler.ingest.types import leaves
from fusetune_compiler.ir.build import splat
from fusetune_compiler.ir.graph import Graph, Node, parameter
from fusetune_compiler.ir.types import TensorType
from fusetune_schemas.errors import ErrorCode, Refusal

Leaves = tuple[Node, ...]
"""The arrays in one MLIR value: several, if it is a tuple."""

_CALLEE = {"func.call": "callee", "stablehlo.composite": "decomposition", "mhlo.composite": "decomposition"}


@dataclass
class _Scope:
    """The values that one function or region can see."""

    outer: "_Scope | None" = None
    captured: dict[Node, Node] = field(default_factory=dict)
    """For each outer node that the region reads, the parameter that stands for it."""
    values: dict[Any, Leaves] = field(default_factory=dict)

    def __getitem__(self, value: Any) -> Leaves:
        found = self.values.get(value)
        if found is None:
            assert self.outer is not None, "MLIR's verifier has checked that every value is defined"
            found = self.values[value] = tuple(map(self._capture, self.outer[value]))
        return found

    def _capture(self, node: Node) -> Node:
        if splat(node):
            return node
        if node not in self.captured:
            self.captured[node] = parameter(node.type, node.name)
        return self.captured[node]

    def flatten(self, values: Iterable[Any]) -> Leaves:
        return tuple(node for value in values for node in self[value])


class Reader:
    def __init__(self, functions: Mapping[str, Any]) -> None:
        self._functions = functions
        self._sizes: dict[str, int] = {}
        self._leaves = cache(leaves)
        self._depth = 0

    def read(self, function: Any) -> Graph:
        guards.check_instructions(self._size(function, 0))
        return self._close(_block(function), _Scope())

    def _size(self, op: Any, depth: int) -> int:
        """How many instructions inlining will make of `op`. It can be exponential in the text's length."""
        guards.check_nesting(depth)
        size = 1
        for name in self._callees(op):
            if name not in self._sizes:
                self._sizes[name] = self._size(self._functions[name], depth + 1)
            size += self._sizes[name]
        for region in op.regions:
            size += sum(self._size(inner, depth + 1) for block in region for inner in block)
        return size

    def _callees(self, op: Any) -> list[str]:
        name = op.operation.name
        if name in _CALLEE:
            callees = [op.attributes[_CALLEE[name]].value]
        elif name.endswith(".custom_call"):
            callees = [symbol.value for symbol in op.attributes.get("called_computations") or ()]
        else:
            return []
        if missing := set(callees) - self._functions.keys():
            raise Refusal(ErrorCode.INVALID_MODULE, f"The function {missing.pop()!r:.80} is not defined.")
        return callees

    def _types(self, values: Iterable[Any]) -> tuple[TensorType, ...]:
        return tuple(leaf for value in values for leaf in self._leaves(value.type))

    def _bind(self, scope: _Scope, values: Iterable[Any], nodes: Iterable[Node]) -> None:
        stream: Iterator[Node] = iter(nodes)
        for value in values:
            scope.values[value] = tuple(itertools.islice(stream, len(self._leaves(value.type))))

    def _close(self, block: Any, scope: _Scope) -> Graph:
        parameters = tuple(
            parameter(leaf, name_of(value.location))
            for value in block.arguments
            for leaf in self._types([value])
        )
        return Graph(parameters, self._inline(block, parameters, scope))

    def _inline(self, block: Any, arguments: Leaves, scope: _Scope) -> Leaves:
        self._depth += 1
        guards.check_nesting(self._depth)
        self._bind(scope, block.arguments, arguments)
        *body, terminator = block.operations
        for view in body:
            op = view.operation
            try:
                self._bind(scope, op.results, self._operation(op, scope))
            except Refusal as refusal:
                raise located(refusal, op.location) from None
        self._depth -= 1
        return scope.flatten(terminator.operands)

    def _operation(self, op: Any, scope: _Scope) -> Sequence[Node]:
        operands = scope.flatten(op.operands)
        kind = op.name.partition(".")[2]
        if kind == "get_tuple_element":
            elements = op.operands[0].type
            start = sum(len(self._leaves(elements.get_type(i))) for i in range(op.attributes["index"].value))
            return operands[start:]
        if op.name == "mhlo.fusion":
            return self._inline(_block(op), operands, _Scope())

        types, name = self._types(op.results), name_of(op.location)
        if op.name in _CALLEE:
            instruction = Instruction(op.name, op.attributes, operands, types, name)
            known = translate_composite(instruction) if kind == "composite" else None
            return known or self._inline(_block(self._functions[self._callees(op)[0]]), operands, _Scope())

        regions, captures = self._regions(op, scope) if op.regions or kind == "custom_call" else ((), ())
        return translate(
            Instruction(op.name, op.attributes, operands + captures, types, name, regions, len(captures))
        )

    def _regions(self, op: Any, scope: _Scope) -> tuple[tuple[Graph, ...], Leaves]:
        """The op's regions, or the functions that a custom call names, and what they read from outside."""
        captured: dict[Node, Node] = {}
        blocks = [block for region in op.regions for block in region]
        blocks += (_block(self._functions[name]) for name in self._callees(op))
        graphs = [self._close(block, _Scope(scope, captured)) for block in blocks]
        shared = tuple(captured.values())
        return tuple(Graph(graph.parameters + shared, graph.results) for graph in graphs), tuple(captured)


def _block(op: Any) -> Any:
    blocks = op.regions[0].blocks
    if len(blocks) != 1:
        raise Refusal(ErrorCode.INVALID_MODULE, f"A function has {len(blocks)} blocks, and not one.")
    return blocks[0]
