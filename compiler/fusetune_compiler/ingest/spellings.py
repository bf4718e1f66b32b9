"""From each way that MLIR spells an op to nodes with the attributes that `ir/ops.py` lists."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusetune_compiler.ingest import dimensions, guards
from fusetune_compiler.ingest.instruction import Instruction
from fusetune_compiler.ingest.types import elements
from fusetune_compiler.ir.build import broadcast, full
from fusetune_compiler.ir.graph import Node, constant
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, Direction, Op, Role
from fusetune_compiler.ir.types import DType, TensorType

Spelling = Callable[[Instruction], Sequence[Node] | None]
"""Gives None for a use of the op that we do not model."""

# XLA has an instruction for each of these. Only their CHLO spelling can be serialised and compiled again.
_CHLO_IN_MHLO = {
    f"mhlo.{name}": f"chlo.{name}"
    for name in ["erf", "asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh"]
}
_HINTS = frozenset({"xla_shape", "result_layout", "source_layout", "called_computations"})
_DEFAULT_ACCURACY = re.compile(r"#\w+\.result_accuracy<\s*mode = #\S+<DEFAULT>>")


def translate(instruction: Instruction) -> Sequence[Node]:
    """A node for each of the instruction's results."""
    if instruction.mlir in _CHLO_IN_MHLO:
        instruction = replace(instruction, mlir=_CHLO_IN_MHLO[instruction.mlir])
    spelling = _SPELLINGS.get(instruction.mlir)
    nodes = spelling(instruction) if spelling and _has_default_accuracy(instruction) else None
    return _opaque(instruction) if nodes is None else nodes


def translate_composite(instruction: Instruction) -> Sequence[Node] | None:
    """Serialising wraps CHLO ops in composites. XLA unwraps them, and does not run their decompositions."""
    name = instruction.attributes["name"].value
    attributes = {each.name: each.attr for each in instruction.attributes.get("composite_attributes") or ()}
    if name == "chlo.top_k" and attributes.keys() >= {"k"}:
        return _top_k(replace(instruction, attributes=attributes))
    is_unary = [operand.type for operand in instruction.operands] == list(instruction.types[:1])
    if name in (*_CHLO_IN_MHLO.values(), "chlo.erfc") and is_unary:
        return translate(replace(instruction, mlir=name, attributes={}))
    return None


def _opaque(instruction: Instruction) -> Sequence[Node]:
    """Attributes stay MLIR's text. Those with a dialect's prefix are hints, bar a custom call's config."""
    guards.check_operation(instruction.mlir, instruction.attributes)
    attributes = {
        key: str(instruction.attributes[key])
        for key in instruction.attributes
        if (key.isidentifier() and key not in _HINTS) or key == "mhlo.backend_config"
    }
    return instruction.to(Op.OPAQUE, **attributes | {"name": instruction.mlir})


def _has_default_accuracy(instruction: Instruction) -> bool:
    accuracy = instruction.attributes.get("result_accuracy")
    return accuracy is None or _DEFAULT_ACCURACY.fullmatch(str(accuracy)) is not None


def _plain(op: Op) -> Spelling:
    keys = INTEGER_ATTRIBUTES.get(op, ())
    return lambda instruction: instruction.to(op, **{key: instruction.number(key) for key in keys})


def _with_scalars_broadcast(op: Op) -> Spelling:
    def spelling(instruction: Instruction) -> Sequence[Node]:
        shape = instruction.types[0].shape
        operands = tuple(each if each.shape else broadcast(each, shape) for each in instruction.operands)
        return replace(instruction, operands=operands).to(op)

    return spelling


def _identity(instruction: Instruction) -> Sequence[Node]:
    return instruction.operands


def _token(instruction: Instruction) -> Sequence[Node]:
    return [constant(False, DType.PRED)]


def _constant(instruction: Instruction) -> Sequence[Node]:
    (result,) = instruction.types
    if not result.size:
        return [full(result, np.zeros((), result.dtype.numpy), instruction.name)]
    values = elements(instruction.attributes, result)
    if result.shape and values.size == 1:
        return [full(result, values[0], instruction.name)]
    return instruction.to(Op.CONSTANT, value=values.tobytes())


def _compare(instruction: Instruction) -> Sequence[Node] | None:
    if instruction.word("compare_type") == "TOTALORDER":
        return None
    return instruction.to(Op.COMPARE, direction=Direction[instruction.word("comparison_direction")])


def _bitcast_convert(instruction: Instruction) -> Sequence[Node] | None:
    same_width = instruction.operands[0].shape == instruction.types[0].shape
    return instruction.to(Op.BITCAST_CONVERT) if same_width else None


def _power(instruction: Instruction) -> Sequence[Node] | None:
    """Versions of XLA disagree on an integer's power from 64 up, so no one kernel could match them all."""
    return instruction.to(Op.POWER) if instruction.types[0].dtype.is_float else None


def _square(instruction: Instruction) -> Sequence[Node] | None:
    if instruction.types[0].dtype.numpy.kind == "c":
        return None
    return replace(instruction, operands=instruction.operands * 2).to(Op.MULTIPLY)


def _atan(instruction: Instruction) -> Sequence[Node] | None:
    (result,) = instruction.types
    if not result.dtype.is_float:
        return None
    return replace(instruction, operands=(*instruction.operands, full(result, 1))).to(Op.ATAN2)


def _broadcast(instruction: Instruction) -> Sequence[Node]:
    trailing = range(len(instruction.integers("broadcast_sizes")), instruction.types[0].rank)
    return instruction.to(Op.BROADCAST, broadcast_dimensions=tuple(trailing))


def _bitcast(instruction: Instruction) -> Sequence[Node]:
    (operand,), (result,) = instruction.operands, instruction.types
    if operand.type.size != result.size or operand.dtype.bytes != result.dtype.bytes:
        raise guards.optimized(f"A bitcast from {operand.type} to {result} has no meaning without memory.")
    if operand.dtype is not result.dtype:
        operand = Node(Op.BITCAST_CONVERT, (operand,), TensorType(result.dtype, operand.shape))
    return replace(instruction, operands=(operand,)).to(
        Op.BITCAST,
        operand_layout=instruction.integers("source_layout", tuple(range(operand.type.rank))[::-1]),
        result_layout=instruction.integers("result_layout", tuple(range(result.rank))[::-1]),
    )


def _if(instruction: Instruction) -> Sequence[Node]:
    predicate, *captures = instruction.operands
    index = Node(Op.CONVERT, (predicate,), TensorType(DType.S32))
    return replace(instruction, operands=(index, *captures), regions=instruction.regions[::-1]).to(Op.CASE)


def _top_k(instruction: Instruction) -> Sequence[Node]:
    """Only CHLO's top-k survives serialising. It has no smallest-first, so for that the order is reversed."""
    attributes: Mapping[str, Any] = instruction.attributes
    kept = {key: attributes[key] for key in ("k", "is_stable") if str(attributes.get(key, "true")) != "true"}
    largest = replace(instruction, mlir="chlo.top_k", attributes=kept)
    if str(attributes.get("largest")) != "false":
        return _opaque(largest)
    values, indices = _opaque(replace(largest, operands=tuple(map(_opposite, instruction.operands))))
    return _opposite(values), indices


def _opposite(node: Node) -> Node:
    is_bits = node.dtype.is_integer or node.dtype in (DType.PRED, DType.S4, DType.U4)
    return Node(Op.NOT if is_bits else Op.NEGATE, (node,), node.type, name=node.name)


def _custom_call(instruction: Instruction) -> Sequence[Node] | None:
    target = instruction.attributes["call_target_name"].value
    is_identity = tuple(operand.type for operand in instruction.operands) == instruction.types
    if target in guards.IDENTITY_CALLS and is_identity:
        return instruction.operands
    if target in ("mhlo.erf", "mhlo.tan") and is_identity:  # How older exports spell them.
        return instruction.to(Op.ERF if target == "mhlo.erf" else Op.TAN)
    if target == "mhlo.topk" and "mhlo.attributes" in instruction.attributes:
        attributes = {each.name: each.attr for each in instruction.attributes["mhlo.attributes"]}
        return _top_k(replace(instruction, attributes=attributes))
    return None


_SPELLINGS: dict[str, Spelling] = {
    **{op.mlir: _plain(op) for op in Op if op.role is not Role.STRUCTURE or op.is_control_flow},
    **dict.fromkeys(("stablehlo.tuple", "mhlo.tuple", "mhlo.copy", "mhlo.add_dependency"), _identity),
    **dict.fromkeys(("sdy.sharding_constraint", "sdy.reshard", "mhlo.domain"), _identity),
    **dict.fromkeys(("stablehlo.create_token", "stablehlo.after_all"), _token),
    **dict.fromkeys(("stablehlo.constant", "chlo.constant", "sdy.constant", "arith.constant"), _constant),
    "chlo.atan": _atan,
    "chlo.square": _square,
    "chlo.tan": _plain(Op.TAN),
    "chlo.top_k": _top_k,
    "mhlo.bitcast": _bitcast,
    "mhlo.topk": _top_k,
    "stablehlo.bitcast_convert": _bitcast_convert,
    "stablehlo.broadcast": _broadcast,
    "stablehlo.clamp": _with_scalars_broadcast(Op.CLAMP),
    "stablehlo.compare": _compare,
    "stablehlo.convolution": dimensions.convolution,
    "stablehlo.custom_call": _custom_call,
    "stablehlo.dot": dimensions.dot,
    "stablehlo.dot_general": dimensions.dot,
    "stablehlo.gather": dimensions.gather,
    "stablehlo.if": _if,
    "stablehlo.power": _power,
    "stablehlo.reduce": dimensions.reduce,
    "stablehlo.reduce_window": dimensions.reduce_window,
    "stablehlo.scatter": dimensions.scatter,
    "stablehlo.select": _with_scalars_broadcast(Op.SELECT),
    "stablehlo.select_and_scatter": dimensions.select_and_scatter,
}
