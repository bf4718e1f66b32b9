"""Spellings of the ops that give their operands' dimensions roles: contracted, reduced, windowed, indexed."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from jax.extend.mlir.dialects import stablehlo

from fusetune_compiler.ingest.instruction import Instruction
from fusetune_compiler.ir.graph import Node
from fusetune_compiler.ir.ops import INTEGER_ATTRIBUTES, OTHER_ATTRIBUTES, Op, Precision
from fusetune_compiler.ir.types import DType, TensorType

# The precision that means: multiply operands of this type as they are, and accumulate in f32.
_PLAIN_ALGORITHMS = {
    DType.BF16: Precision.DEFAULT,
    DType.F16: Precision.DEFAULT,
    DType.F32: Precision.HIGHEST,
}


def dot(instruction: Instruction) -> Sequence[Node] | None:
    if (precision := _precision(instruction)) is None:
        return None
    keys = INTEGER_ATTRIBUTES[Op.DOT]
    if instruction.mlir == Op.DOT.mlir:
        numbers = _fields(
            stablehlo.DotDimensionNumbers(instruction.attributes["dot_dimension_numbers"]), keys
        )
    else:
        numbers = dict(zip(keys, ((), (), (instruction.operands[0].type.rank - 1,), (0,)), strict=True))
    return instruction.to(Op.DOT, **numbers, precision=precision)


def convolution(instruction: Instruction) -> Sequence[Node] | None:
    if any(instruction.integers("window_reversal")):
        return None
    numbers = stablehlo.ConvDimensionNumbers(instruction.attributes["dimension_numbers"])

    def dimensions(tensor: str, *roles: str) -> tuple[int, ...]:
        leading = (getattr(numbers, f"{tensor}_{role}_dimension") for role in roles)
        return *leading, *getattr(numbers, f"{tensor}_spatial_dimensions")

    return instruction.to(
        Op.CONVOLUTION,
        input_dimensions=dimensions("input", "batch", "feature"),
        kernel_dimensions=dimensions("kernel", "output_feature", "input_feature"),
        output_dimensions=dimensions("output", "batch", "feature"),
        feature_group_count=instruction.number("feature_group_count"),
        batch_group_count=instruction.number("batch_group_count"),
        precision=_precision(instruction),
        **_window(instruction, instruction.types[0].rank - 2, "lhs_dilation", "rhs_dilation"),
    )


def reduce(instruction: Instruction) -> Sequence[Node]:
    return _promoted(instruction).to(Op.REDUCE, dimensions=tuple(sorted(instruction.integers("dimensions"))))


def reduce_window(instruction: Instruction) -> Sequence[Node]:
    rank = instruction.types[0].rank
    window = _window(instruction, rank, "window_dimensions", "base_dilations", "window_dilations")
    return _promoted(instruction).to(Op.REDUCE_WINDOW, **window)


def gather(instruction: Instruction) -> Sequence[Node]:
    numbers = stablehlo.GatherDimensionNumbers(instruction.attributes["dimension_numbers"])
    keys = (key for key in INTEGER_ATTRIBUTES[Op.GATHER] if key != "slice_sizes")
    return instruction.to(
        Op.GATHER, **_fields(numbers, keys), slice_sizes=instruction.integers("slice_sizes")
    )


def scatter(instruction: Instruction) -> Sequence[Node] | None:
    if len(instruction.operands) != 3 or instruction.operands[0].type != instruction.types[0]:
        return None
    numbers = stablehlo.ScatterDimensionNumbers(instruction.attributes["scatter_dimension_numbers"])
    keys = (key for key in INTEGER_ATTRIBUTES[Op.SCATTER] if key != "scatter_dims_to_operand_dims")
    return instruction.to(
        Op.SCATTER,
        **_fields(numbers, keys),
        scatter_dims_to_operand_dims=tuple(numbers.scattered_dims_to_operand_dims),
        **{key: instruction.word(key) == "true" for key in OTHER_ATTRIBUTES[Op.SCATTER]},
    )


def select_and_scatter(instruction: Instruction) -> Sequence[Node] | None:
    operand, _, _, *captures = instruction.operands
    if captures or operand.type != instruction.types[0]:
        return None
    return instruction.to(
        Op.SELECT_AND_SCATTER, **_window(instruction, operand.type.rank, "window_dimensions")
    )


def _fields(numbers: Any, keys: Iterable[str]) -> dict[str, Any]:
    values = {key: getattr(numbers, key) for key in keys}
    return {key: value if isinstance(value, int) else tuple(value) for key, value in values.items()}


def _window(instruction: Instruction, rank: int, *keys: str) -> dict[str, tuple[int, ...]]:
    """The padding, the strides and `keys`. MLIR may leave out those that do nothing."""
    padding = instruction.integers("padding", (0, 0) * rank)
    steps = {key: instruction.integers(key, (1,) * rank) for key in ("window_strides", *keys)}
    return steps | {"padding_low": padding[::2], "padding_high": padding[1::2]}


def _precision(instruction: Instruction) -> tuple[Precision, Precision] | None:
    """What a product asks of its operands. None, if it names an algorithm that no precision stands for."""
    if "algorithm" not in instruction.attributes:
        words = re.findall(r"[A-Z_]{4,}", str(instruction.attributes.get("precision_config", "")))
        asked = [Precision(word) for word in words] or [Precision.DEFAULT]
        return asked[0], asked[-1]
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
    precision = _PLAIN_ALGORITHMS.get(dtype)
    return (precision, precision) if is_plain and precision else None


def _promoted(instruction: Instruction) -> Instruction:
    """A reducer may be wider than its operands. Ours never is."""
    dtypes = [result.dtype for result in instruction.types] * 2
    converted = (
        each if each.dtype is dtype else Node(Op.CONVERT, (each,), TensorType(dtype, each.shape))
        for each, dtype in zip(instruction.operands, dtypes, strict=False)
    )
    return replace(instruction, operands=(*converted, *instruction.operands[len(dtypes) :]))
