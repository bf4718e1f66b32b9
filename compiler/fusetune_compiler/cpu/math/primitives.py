"""What llvmlite lacks for vector code: types, constants, intrinsics and shuffles."""

import itertools
from collections.abc import Iterable, Sequence

from llvmlite import ir

from fusetune_compiler.ir.types import DType

I1, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def register_type(dtype: DType) -> ir.Type:
    if dtype.is_float:
        return F64 if dtype is DType.F64 else F32
    return I1 if dtype is DType.PRED else ir.IntType(8 * dtype.bytes)


def memory_type(dtype: DType) -> ir.Type:
    return register_type(dtype) if dtype in (DType.F32, DType.F64) else ir.IntType(8 * dtype.bytes)


def shaped(element: ir.Type, lanes: int | None) -> ir.Type:
    """A vector of `element`, or the scalar itself when `lanes` is None."""
    return element if lanes is None else ir.VectorType(element, lanes)


class Uniform(ir.FormattedConstant):  # type: ignore[misc]
    """A vector constant as text: llvmlite would build and print an object for each lane."""

    def __init__(self, scalar: ir.Constant, lanes: int) -> None:
        super().__init__(scalar.type, f"splat ({scalar})")
        self.type = ir.VectorType(scalar.type, lanes)
        self.number: float = scalar.constant


def literal(value: float, element: ir.Type, lanes: int | None = None) -> ir.Value:
    scalar = ir.Constant(element, int(value) if isinstance(element, ir.IntType) else float(value))
    return scalar if lanes is None else Uniform(scalar, lanes)


def intrinsic(
    builder: ir.IRBuilder, name: str, result_type: ir.Type, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Call the function `name`, declaring it if this is the module's first use of it."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, indices: Iterable[int]) -> ir.Value:
    lanes = list(indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def concatenated(builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
    """Registers of one type end to end, and undefined ones up to a power of two."""
    while len(values) > 1:
        pairs = itertools.zip_longest(values[::2], values[1::2], fillvalue=values[0].type(ir.Undefined))
        values = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return values[0]


def splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, I32(0)), blank, [0] * lanes)
