"""Finds erfc again where converting to HLO, or serialising, has expanded it into dozens of ops.

Only this jaxlib's own expansion is matched, op for op. Stock XLA expands erfc in just that way, so it
computes the same bits from either.
"""

from functools import cache, partial

from fusetune_compiler import stablehlo
from fusetune_compiler.ingest.reader import Reader
from fusetune_compiler.ir.build import constant_last, splat
from fusetune_compiler.ir.graph import Graph, Node, innermost_first
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType

_NARROWEST_FIRST = (DType.BF16, DType.F16, DType.F32, DType.F64)
"""A narrow type's expansion may hold a wider one's."""


def with_erfc(graph: Graph) -> Graph:
    return innermost_first(graph, _restore)


def _restore(graph: Graph) -> Graph:
    if any(node.op is Op.ABS for node in graph.nodes):  # Every expansion has one.
        for pattern in map(_expansion, _NARROWEST_FIRST):
            if any(_argument(pattern, node) for node in graph.nodes):
                graph = graph.rewrite(partial(_erfc, pattern))
    return graph


@cache
def _expansion(dtype: DType) -> Node:
    """The erfc of a scalar parameter, once serialised. From jax 0.12 that is still the op itself."""
    scalar = f"tensor<{dtype.mlir}>"
    text = f"""func.func @main(%x: {scalar}) -> {scalar} {{
        %y = chlo.erfc %x : {scalar} -> {scalar}
        return %y : {scalar}
    }}"""
    module = stablehlo.parse(stablehlo.portable(text))
    functions = stablehlo.functions(module)
    return Reader(functions).read(functions["main"]).results[0]


def _erfc(pattern: Node, node: Node) -> Node:
    argument = _argument(pattern, node)
    return Node(Op.ERFC, (argument,), node.type, name=node.name) if argument else node


def _argument(pattern: Node, node: Node) -> Node | None:
    """What stands in the place of the pattern's parameter, if `node` is the pattern at some shape."""
    arguments, seen, pending = set(), set(), [(pattern, node)]
    while pending:
        wanted, found = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if wanted.op is Op.PARAMETER:
            arguments.add(found)
        else:
            found = splat(found) or found
            if (found.op, found.attributes) != (wanted.op, wanted.attributes):
                return None
            pending += zip(constant_last(wanted), constant_last(found), strict=True)
        if found.dtype is not wanted.dtype:
            return None
    return arguments.pop() if len(arguments) == 1 else None
