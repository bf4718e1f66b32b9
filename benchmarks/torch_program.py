"""A graph as a PyTorch function, op for op, so that TorchInductor can compile the same computation."""

import string
from collections.abc import Callable
from typing import Any

import torch

from fusetune_compiler.ir.graph import Graph, Node, literal
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.reducers import monoid_ops


class Untranslatable(Exception):
    """The graph has an op that this file does not spell in PyTorch."""


def dtype_of(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.numpy.name)


def translate(graph: Graph, device: str) -> Callable[..., list[torch.Tensor]]:
    """A traced module, which holds only PyTorch's own calls."""
    traced = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(traced)
    values: dict[Node, Any] = {}
    for number, node in enumerate(graph.nodes):
        operands = [values[operand] for operand in node.operands]
        if node.op is Op.PARAMETER:
            values[node] = torch.fx.Proxy(traced.placeholder(f"input{number}"), tracer)
        elif node.op in (Op.CONSTANT, Op.IOTA):
            values[node] = _source(node, tracer, device)
        elif node.op in _ELEMENTWISE and (node.dtype.is_float or node.op not in (Op.DIVIDE, Op.POWER)):
            values[node] = _ELEMENTWISE[node.op](*operands)
        elif node.op in _OTHERS:
            values[node] = _OTHERS[node.op](node, *operands)
        else:
            raise Untranslatable(str(node.op))
    traced.output([values[result].contiguous().node for result in graph.results])
    return torch.fx.GraphModule(torch.nn.Module(), traced)


def _source(node: Node, tracer: Any, device: str) -> Any:
    options = {"dtype": dtype_of(node.dtype), "device": device}
    if node.op is Op.IOTA:
        axis = node["iota_dimension"]
        count = tracer.create_proxy("call_function", torch.arange, (node.shape[axis],), options)
        return count.reshape([-1 if each == axis else 1 for each in range(node.type.rank)]).expand(node.shape)
    if node.type.size > 1:
        raise Untranslatable("a table of constants")
    return tracer.create_proxy("call_function", torch.full, (node.shape, literal(node).item()), options)


def _broadcast(node: Node, x: Any) -> Any:
    extents = dict(zip(node["broadcast_dimensions"], node.operands[0].shape, strict=True))
    ordered = x.permute(sorted(range(len(extents)), key=node["broadcast_dimensions"].__getitem__))
    return ordered.reshape([extents.get(axis, 1) for axis in range(node.type.rank)]).expand(node.shape)


def _reduce(node: Node, *operands: Any) -> Any:
    reducers = {Op.ADD: torch.sum, Op.MAXIMUM: torch.amax, Op.MINIMUM: torch.amin}
    ops = monoid_ops(node.regions[0]) or []
    if len(ops) != 1 or ops[0] not in reducers:
        raise Untranslatable("this reduction")
    return _ELEMENTWISE[ops[0]](reducers[ops[0]](operands[0], node["dimensions"]), operands[1])


def _dot(node: Node, lhs: Any, rhs: Any) -> Any:
    left = string.ascii_lowercase[: node.operands[0].type.rank]
    right = list(string.ascii_uppercase[: node.operands[1].type.rank])
    for kind in ("batching", "contracting"):
        for ours, theirs in zip(node[f"lhs_{kind}_dimensions"], node[f"rhs_{kind}_dimensions"], strict=True):
            right[theirs] = left[ours]
    batch = [left[axis] for axis in node["lhs_batching_dimensions"]]
    free = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return torch.einsum(f"{left},{''.join(right)}->{''.join(batch + free)}", lhs, rhs).to(
        dtype_of(node.dtype)
    )


_ELEMENTWISE: dict[Op, Callable[..., Any]] = {
    Op.ABS: torch.abs,
    Op.ADD: torch.add,
    Op.AND: torch.bitwise_and,
    Op.COSINE: torch.cos,
    Op.DIVIDE: torch.div,
    Op.ERF: torch.erf,
    Op.EXP: torch.exp,
    Op.IS_FINITE: torch.isfinite,
    Op.LOG: torch.log,
    Op.LOGISTIC: torch.sigmoid,
    Op.MAXIMUM: torch.maximum,
    Op.MINIMUM: torch.minimum,
    Op.MULTIPLY: torch.mul,
    Op.NEGATE: torch.neg,
    Op.NOT: torch.bitwise_not,
    Op.OR: torch.bitwise_or,
    Op.POWER: torch.pow,
    Op.ROUND_EVEN: torch.round,
    Op.RSQRT: torch.rsqrt,
    Op.SELECT: torch.where,
    Op.SIGN: torch.sign,
    Op.SINE: torch.sin,
    Op.SQRT: torch.sqrt,
    Op.SUBTRACT: torch.sub,
    Op.TANH: torch.tanh,
}
_OTHERS: dict[Op, Callable[..., Any]] = {
    Op.BROADCAST: _broadcast,
    Op.COMPARE: lambda node, x, y: getattr(torch, node["direction"].name.lower())(x, y),
    Op.CONCATENATE: lambda node, *parts: torch.cat(parts, node["dimension"]),
    Op.CONVERT: lambda node, x: x.to(dtype_of(node.dtype)),
    Op.DOT: _dot,
    Op.REDUCE: _reduce,
    Op.RESHAPE: lambda node, x: x.reshape(node.shape),
    Op.SLICE: lambda node, x: x[
        tuple(map(slice, node["start_indices"], node["limit_indices"], node["strides"]))
    ],
    Op.TRANSPOSE: lambda node, x: x.permute(node["permutation"]),
}
