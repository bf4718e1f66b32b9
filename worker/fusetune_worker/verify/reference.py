"""The same computation in floats of another width."""

from collections.abc import Mapping
from dataclasses import replace

from fusetune_compiler.ir.graph import Graph, Node, constant, get, literal
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_worker.verify.convolution import as_products

Widths = Mapping[DType, DType]

WIDER: Widths = dict.fromkeys((DType.BF16, DType.F16, DType.F32), DType.F64)
NARROWER: Widths = {DType.F64: DType.F32}

# What these mean may depend on their types, so they compute as submitted, between conversions.
_BOUND_TO_TYPE = (Op.BITCAST_CONVERT, Op.OPAQUE)


def retype(graph: Graph, widths: Widths, *, rounding: bool = False) -> Graph:
    """`graph` with each element type in `widths` replaced, in its parameters and results too.

    With `rounding`, its conversions still round to the types that they name.
    """

    def resized(tensor: TensorType) -> TensorType:
        return replace(tensor, dtype=widths.get(tensor.dtype, tensor.dtype))

    new: dict[Node, Node] = {}
    for node in graph.nodes:
        operands = tuple(new[operand] for operand in node.operands)
        if node.op is Op.GET:
            made = get(operands[0], node["index"])
        elif node.op is Op.CONSTANT:
            made = constant(literal(node), resized(node.type).dtype)
        elif node.op in _BOUND_TO_TYPE or (rounding and narrows(node)):
            made = node.with_operands(map(_convert, operands, (operand.type for operand in node.operands)))
        else:
            result = tuple(map(resized, node.types)) if isinstance(node.result, tuple) else resized(node.type)
            regions = tuple(retype(region, widths, rounding=rounding) for region in node.regions)
            made = replace(node, operands=operands, result=result, regions=regions)
        if made.op is Op.CONVOLUTION and made.dtype is DType.F64 and _is_not_empty(made):
            made = as_products(made)
        new[node] = made if isinstance(made.result, tuple) else _convert(made, resized(made.type))
    return Graph(tuple(map(new.__getitem__, graph.parameters)), tuple(map(new.__getitem__, graph.results)))


def narrows(node: Node) -> bool:
    return node.op is Op.CONVERT and node.dtype.is_float and node.dtype.bytes < node.operands[0].dtype.bytes


def _is_not_empty(node: Node) -> bool:
    return all(each.type.size for each in (node, *node.operands))


def _convert(node: Node, to: TensorType) -> Node:
    return node if node.type == to else Node(Op.CONVERT, (node,), to)
