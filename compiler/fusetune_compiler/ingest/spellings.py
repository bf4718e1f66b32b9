"""From each way that MLIR spells an op to nodes with the attributes that `ir/ops.py` lists."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.types import elements
from fusetune_compiler.ir.build import broadcast, full, results_of
from fusetune_compiler.ir.graph import Graph, Node, constant
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, Direction, Op, Precision, Role
from fusetune_compiler.ir.types import DType, TensorType


@dataclass(frozen=True, slots=True)
class Instruction:
    """An MLIR op whose operands, types and regions are already ours."""

    mlir: str
    attributes: Any
    operands: tuple[Node, ...]
    types: tuple[TensorType, ...]
    name: str
    regions: tuple[Graph, ...] = ()
    captures: int = 0

    def to(self, op: Op, /, **attributes: Hashable) -> Sequence[Node]:
        result = self.types[0] if len(self.types) == 1 else self.types
        return results_of(Node(op, self.operands, result, attributes, self.regions, self.captures, self.name))

    def integers(self, key: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        return _integers(self.attributes[key]) if key in self.attributes else default

    def word(self, key: str) -> str:
        """The member that an enum attribute names, or nothing."""
        return re.findall(r"\w+", str(self.attributes[key]))[-1] if key in self.attributes else ""


Spelling = Callable[[Instruction], Sequence[Node] | None]
"""Gives None for a use of the op that we do not model."""

# XLA has an instruction for each of these. Only their CHLO spelling can be serialised and compiled again.
_CHLO_IN_MHLO = {
    f"mhlo.{name}": f"chlo.{name}"
    for name in ["erf", "asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh"]
}
# The precision that means: multiply operands of this type as they are, and accumulate in f32.
_PLAIN_ALGORITHMS = {
    DType.BF16: Precision.DEFAULT,
    DType.F16: Precision.DEFAULT,
    DType.F32: Precision.HIGHEST,
}
_HINTS = frozenset({"xla_shape", "result_layout", "source_layout", "called_computations"})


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


def _integers(attribute: Any) -> tuple[int, ...]:
    if isinstance(attribute, ir.DenseIntElementsAttr):
        return tuple(attribute[index] for index in range(len(attribute)))
    return tuple(attribute)


def _has_default_accuracy(instruction: Instruction) -> bool:
    if "result_accuracy" not in instruction.attributes:
        return True
    return (
        re.fullmatch(
            r"#\w+\.result_accuracy<\s*mode = #\S+<DEFAULT>>", str(instruction.attributes["result_accuracy"])
        )
        is not None
    )


def _plain(op: Op) -> Spelling:
    def spelling(instruction: Instruction) -> Sequence[Node]:
        values = {key: instruction.attributes[key] for key in INTEGER_ATTRIBUTES.get(op, ())}
        return instruction.to(
            op,
            **{key: v.value if isinstance(v, ir.IntegerAttr) else _integers(v) for key, v in values.items()},
        )

    return spelling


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


def _broadcast(instruction: Instruction) -> Sequence[Node]:
    dimensions = range(len(instruction.integers("broadcast_sizes")), instruction.types[0].rank)
    return instruction.to(Op.BROADCAST, broadcast_dimensions=tuple(dimensions))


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


def _numbers(attribute: Any, keys: Sequence[str]) -> dict[str, Any]:
    values = {key: getattr(attribute, key) for key in keys}
    return {key: value if isinstance(value, int) else tuple(value) for key, value in values.items()}


def _gather(instruction: Instruction) -> Sequence[Node]:
    numbers = stablehlo.GatherDimensionNumbers(instruction.attributes["dimension_numbers"])
    attributes = _numbers(numbers, INTEGER_ATTRIBUTES[Op.GATHER][:-1])
    return instruction.to(Op.GATHER, **attributes, slice_sizes=instruction.integers("slice_sizes"))


def _precisions(instruction: Instruction) -> tuple[Precision, ...]:
    """What a dot asks of its operands. Nothing, if it names an algorithm that no precision stands for."""
    if "algorithm" not in instruction.attributes:
        words = re.findall(r"[A-Z_]{4,}", str(instruction.attributes.get("precision_config", "")))
        return tuple(map(Precision, words)) or (Precision.DEFAULT,)
    algorithm = stablehlo.DotAlgorithm(instruction.attributes["algorithm"])
    dtype = instruction.operands[0].dtype
    inputs = {str(algorithm.lhs_precision_type), str(algorithm.rhs_precision_type)}
    counts = {
        algorithm.lhs_component_count,
        algorithm.rhs_component_count,
        algorithm.num_primitive_operations,
    }
    is_plain = (
        inputs | {operand.dtype.mlir for operand in instruction.operands} == {dtype.mlir}
        and str(algorithm.accumulation_type) == DType.F32.mlir
        and counts == {1}
    )
    return (_PLAIN_ALGORITHMS[dtype],) if is_plain and dtype in _PLAIN_ALGORITHMS else ()


def _dot(instruction: Instruction) -> Sequence[Node] | None:
    if not (precision := _precisions(instruction)):
        return None
    keys = INTEGER_ATTRIBUTES[Op.DOT]
    if instruction.mlir == Op.DOT.mlir:
        numbers = _numbers(
            stablehlo.DotDimensionNumbers(instruction.attributes["dot_dimension_numbers"]), keys
        )
    else:
        numbers = dict(zip(keys, ((), (), (instruction.operands[0].type.rank - 1,), (0,)), strict=True))
    return instruction.to(Op.DOT, **numbers, precision=(precision[0], precision[-1]))


def _convolution(instruction: Instruction) -> Sequence[Node] | None:
    attributes, spatial = instruction.attributes, instruction.types[0].rank - 2
    if attributes["batch_group_count"].value != 1 or any(instruction.integers("window_reversal")):
        return None
    numbers = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    padding, precision = instruction.integers("padding", (0, 0) * spatial), _precisions(instruction)

    def dimensions(tensor: str, *roles: str) -> tuple[int, ...]:
        leading = (getattr(numbers, f"{tensor}_{role}_dimension") for role in roles)
        return *leading, *getattr(numbers, f"{tensor}_spatial_dimensions")

    return instruction.to(
        Op.CONVOLUTION,
        input_dimensions=dimensions("input", "batch", "feature"),
        kernel_dimensions=dimensions("kernel", "output_feature", "input_feature"),
        output_dimensions=dimensions("output", "batch", "feature"),
        feature_group_count=attributes["feature_group_count"].value,
        **{key: instruction.integers(key, (1,) * spatial) for key in INTEGER_ATTRIBUTES[Op.CONVOLUTION][4:7]},
        padding_low=padding[::2],
        padding_high=padding[1::2],
        precision=(precision[0], precision[-1]),
    )


def _scatter(instruction: Instruction) -> Sequence[Node] | None:
    if len(instruction.operands) != 3 or instruction.operands[0].type != instruction.types[0]:
        return None
    numbers = stablehlo.ScatterDimensionNumbers(instruction.attributes["scatter_dimension_numbers"])
    keys = [key for key in INTEGER_ATTRIBUTES[Op.SCATTER] if key != "scatter_dims_to_operand_dims"]
    return instruction.to(
        Op.SCATTER,
        **_numbers(numbers, keys),
        scatter_dims_to_operand_dims=tuple(numbers.scattered_dims_to_operand_dims),
        **{key: instruction.word(key) == "true" for key in ("indices_are_sorted", "unique_indices")},
    )


def _promoted(instruction: Instruction) -> Instruction:
    """A reducer may be wider than its operands. Ours never is."""
    dtypes = [result.dtype for result in instruction.types] * 2
    converted = (
        each if each.dtype is dtype else Node(Op.CONVERT, (each,), TensorType(dtype, each.shape))
        for each, dtype in zip(instruction.operands, dtypes, strict=False)
    )
    return replace(instruction, operands=(*converted, *instruction.operands[len(dtypes) :]))


def _reduce(instruction: Instruction) -> Sequence[Node]:
    return _promoted(instruction).to(Op.REDUCE, dimensions=tuple(sorted(instruction.integers("dimensions"))))


def _reduce_window(instruction: Instruction) -> Sequence[Node]:
    rank = instruction.operands[0].type.rank
    padding = instruction.integers("padding", (0, 0) * rank)
    sizes = {key: instruction.integers(key, (1,) * rank) for key in INTEGER_ATTRIBUTES[Op.REDUCE_WINDOW][:4]}
    return _promoted(instruction).to(
        Op.REDUCE_WINDOW, **sizes, padding_low=padding[::2], padding_high=padding[1::2]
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
    **{op.mlir: _plain(op) for op in Op if op.role is not Role.STRUCTURE or op in (Op.WHILE, Op.CASE)},
    **dict.fromkeys(("stablehlo.tuple", "mhlo.tuple", "mhlo.copy", "mhlo.add_dependency"), _identity),
    **dict.fromkeys(("sdy.sharding_constraint", "sdy.reshard", "mhlo.domain"), _identity),
    **dict.fromkeys(("stablehlo.create_token", "stablehlo.after_all"), _token),
    **dict.fromkeys(("stablehlo.constant", "chlo.constant", "sdy.constant", "arith.constant"), _constant),
    "chlo.square": _square,
    "chlo.tan": _plain(Op.TAN),
    "chlo.top_k": _top_k,
    "mhlo.bitcast": _bitcast,
    "mhlo.topk": _top_k,
    "stablehlo.bitcast_convert": _bitcast_convert,
    "stablehlo.broadcast": _broadcast,
    "stablehlo.clamp": _with_scalars_broadcast(Op.CLAMP),
    "stablehlo.compare": _compare,
    "stablehlo.convolution": _convolution,
    "stablehlo.custom_call": _custom_call,
    "stablehlo.dot": _dot,
    "stablehlo.dot_general": _dot,
    "stablehlo.gather": _gather,
    "stablehlo.if": _if,
    "stablehlo.power": _power,
    "stablehlo.reduce": _reduce,
    "stablehlo.reduce_window": _reduce_window,
    "stablehlo.scatter": _scatter,
    "stablehlo.select": _with_scalars_broadcast(Op.SELECT),
}
