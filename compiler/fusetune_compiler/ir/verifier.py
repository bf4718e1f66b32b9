"""Checks that a graph is well formed. A failure is a bug of ours: MLIR has verified what was submitted."""

from collections.abc import Callable, Iterator, Sequence

from fusetune_compiler.ir.graph import Graph, Node
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, OTHER_ATTRIBUTES, Op, Role
from fusetune_compiler.ir.types import DType, Shape, TensorType

Claims = Iterator[tuple[bool, str]]
"""Things that must hold, each with what is wrong if it does not. Later claims rely on earlier ones."""

_RETYPING = frozenset({Op.ABS, Op.BITCAST_CONVERT, Op.COMPARE, Op.CONVERT, Op.IS_FINITE})


class MalformedGraph(Exception):
    pass


def verify(graph: Graph) -> None:
    """Raises `MalformedGraph`, naming the node and its fault."""
    found = [node for node in graph.nodes if node.op is Op.PARAMETER]
    if found != list(graph.parameters):
        raise MalformedGraph(f"the graph lists the parameters {graph.parameters}, but reads {found}")
    if any(isinstance(result.result, tuple) for result in graph.results):
        raise MalformedGraph("the graph returns a tuple without a get")
    for node in graph.nodes:
        for holds, fault in _claims(node):
            if not holds:
                raise MalformedGraph(f"{node!r} of type {', '.join(map(str, node.types))}: {fault}")
        for region in node.regions:
            verify(region)


def _claims(node: Node) -> Claims:
    keys = {*INTEGER_ATTRIBUTES.get(node.op, ()), *OTHER_ATTRIBUTES.get(node.op, ())}
    yield node.op is Op.OPAQUE or node.attributes.keys() == keys, f"its attributes must be {sorted(keys)}"
    if node.op is Op.GET:
        whole = node.operands[0].result
        yield isinstance(whole, tuple) and whole[node["index"] :][:1] == node.types, "no such result"
        return
    yield not any(isinstance(each.result, tuple) for each in node.operands), "it reads a tuple without a get"

    if node.op.role is Role.ELEMENTWISE:
        yield all(each.shape == node.shape for each in node.operands), "an operand has another shape"
        values = node.operands[node.op is Op.SELECT :]
        dtype = values[0].dtype if node.op in _RETYPING else node.dtype
        yield all(each.dtype is dtype for each in values), "an operand has another element type"
    elif node.op is Op.CONSTANT:
        yield len(node["value"]) == node.type.bytes, "its value has another size"
    elif node.op.role is Role.MOVEMENT and node.operands:
        yield node.operands[0].dtype is node.dtype, "its operand has another element type"
    if node.op in _SHAPES:
        yield _SHAPES[node.op](node, node.operands[0].shape) == node.types[0].shape, "its shape is wrong"
    if node.op in (Op.RESHAPE, Op.BITCAST):
        yield node.operands[0].type.size == node.type.size, "its operand has another size"
    if node.op is Op.BROADCAST:
        extents = [node.shape[axis] for axis in node["broadcast_dimensions"] if axis < node.type.rank]
        yield len(extents) == node.operands[0].type.rank, "it must place each dimension of its operand"
        yield all(a in (1, b) for a, b in zip(node.operands[0].shape, extents, strict=True)), "extents differ"
    yield from _region_claims(node)


def _region_claims(node: Node) -> Claims:
    operands = _types(node.operands)
    own = len(operands) - node.captures
    signatures = [(_types(region.parameters), _types(region.results)) for region in node.regions]
    scalars = tuple(TensorType(each.dtype) for each in node.types)
    match node.op:
        case Op.FUSION:
            yield isinstance(node.result, tuple), "its results must be a tuple"
            wanted = [(operands, node.types)]
        case Op.WHILE:
            yield operands[:own] == node.types, "its results are not what it carries"
            wanted = [(operands, (TensorType(DType.PRED),)), (operands, node.types)]
        case Op.CASE:
            wanted = [(operands[1:], node.types)] * max(1, len(signatures))
        case Op.REDUCE | Op.REDUCE_WINDOW | Op.SCATTER:
            wanted = [(scalars * 2 + operands[own:], scalars)]
        case Op.SELECT_AND_SCATTER:
            wanted = [(scalars * 2, (TensorType(DType.PRED),)), (scalars * 2, scalars)]
        case _:
            wanted = signatures if node.op is Op.OPAQUE else []
    yield signatures == wanted, "its regions do not fit its operands and results"


def _types(nodes: Sequence[Node]) -> tuple[TensorType, ...]:
    return tuple(node.type for node in nodes)


def _without(shape: Shape, *axes: int) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _concatenated(node: Node, shape: Shape) -> Shape:
    axis = node["dimension"]
    return *shape[:axis], sum(each.shape[axis] for each in node.operands), *shape[axis + 1 :]


def _dotted(node: Node, shape: Shape) -> Shape:
    batch = node["lhs_batching_dimensions"]
    return (
        *(shape[axis] for axis in batch),
        *_without(shape, *batch, *node["lhs_contracting_dimensions"]),
        *_without(
            node.operands[1].shape, *node["rhs_batching_dimensions"], *node["rhs_contracting_dimensions"]
        ),
    )


def _padded(node: Node, shape: Shape) -> Shape:
    padding = zip(shape, *(node[key] for key in INTEGER_ATTRIBUTES[Op.PAD]), strict=True)
    return tuple(low + extent + max(extent - 1, 0) * gap + high for extent, low, high, gap in padding)


def _sliced(node: Node, shape: Shape) -> Shape:
    bounds = zip(shape, *(node[key] for key in INTEGER_ATTRIBUTES[Op.SLICE]), strict=True)
    return tuple(len(range(extent)[start:limit:stride]) for extent, start, limit, stride in bounds)


_SHAPES: dict[Op, Callable[[Node, Shape], Shape]] = {
    Op.CONCATENATE: _concatenated,
    Op.DOT: _dotted,
    Op.DYNAMIC_SLICE: lambda node, _: node["slice_sizes"],
    Op.DYNAMIC_UPDATE_SLICE: lambda _, shape: shape,
    Op.PAD: _padded,
    Op.REDUCE: lambda node, shape: _without(shape, *node["dimensions"]),
    Op.REVERSE: lambda _, shape: shape,
    Op.SLICE: _sliced,
    Op.TRANSPOSE: lambda node, shape: tuple(shape[axis] for axis in node["permutation"]),
}
"""A node's shape, from that of its first operand."""
