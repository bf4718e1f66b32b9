"""The table of elementwise ops, and the renderer's way into it."""

import math
import operator
from collections.abc import Sequence

from llvmlite import ir

from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.math import (
    conversions,
    error_functions,
    exponentials,
    floats,
    halves,
    integers,
    logarithms,
    trigonometry,
)
from fusetune_compiler.cpu.math.primitives import I8, literal, memory_type, register_type
from fusetune_compiler.cpu.math.value import Formula, Value, where
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, Kind

_HALVES = (DType.BF16, DType.F16)

_KEEPS_DENORMALS = (Op.ABS, Op.CONVERT, Op.NEGATE, Op.SELECT)

_FLOAT: dict[Op, Formula] = {
    Op.ABS: abs,
    Op.ADD: lambda x, y: x.instruction("fadd", y, ["contract"]),
    Op.ATAN2: trigonometry.atan2,
    Op.CBRT: logarithms.cbrt,
    Op.CEIL: lambda x: x.call("ceil"),
    Op.CLAMP: lambda low, x, high: floats.minimum(floats.maximum(x, low), high),
    Op.COSINE: trigonometry.cos,
    Op.DIVIDE: operator.truediv,
    Op.ERF: error_functions.erf,
    Op.ERFC: error_functions.erfc,
    Op.EXP: exponentials.exp,
    Op.EXPM1: exponentials.expm1,
    Op.FLOOR: lambda x: x.call("floor"),
    Op.FMA: Value.fma,
    Op.IS_FINITE: lambda x: abs(x) < math.inf,
    Op.LOG: logarithms.log,
    Op.LOG1P: logarithms.log1p,
    Op.LOGISTIC: exponentials.logistic,
    Op.MAXIMUM: floats.maximum,
    Op.MINIMUM: floats.minimum,
    Op.MULTIPLY: lambda x, y: x.instruction("fmul", y, ["contract"]),
    Op.NEGATE: operator.neg,
    Op.POWER: logarithms.power,
    Op.REMAINDER: floats.remainder,
    Op.ROUND_AWAY: lambda x: x.call("round"),
    Op.ROUND_EVEN: lambda x: x.call("roundeven"),
    Op.RSQRT: logarithms.rsqrt,
    Op.SELECT: where,
    Op.SIGN: floats.sign,
    Op.SINE: trigonometry.sin,
    Op.SQRT: lambda x: x.call("sqrt"),
    Op.SUBTRACT: lambda x, y: x.instruction("fsub", y, ["contract"]),
    Op.TAN: trigonometry.tan,
    Op.TANH: exponentials.tanh,
}

_INTEGER: dict[Op, Formula] = {
    Op.ABS: abs,
    Op.ADD: operator.add,
    Op.AND: operator.and_,
    Op.CLAMP: lambda low, x, high: integers.minimum(integers.maximum(x, low), high),
    Op.COUNT_LEADING_ZEROS: integers.count_leading_zeros,
    Op.DIVIDE: integers.divide,
    Op.MAXIMUM: integers.maximum,
    Op.MINIMUM: integers.minimum,
    Op.MULTIPLY: operator.mul,
    Op.NEGATE: operator.neg,
    Op.NOT: operator.invert,
    Op.OR: operator.or_,
    Op.POPCOUNT: lambda x: x.call("ctpop"),
    Op.REMAINDER: integers.remainder,
    Op.SELECT: where,
    Op.SHIFT_LEFT: integers.shift_left,
    Op.SHIFT_RIGHT_ARITHMETIC: integers.shift_right_arithmetic,
    Op.SHIFT_RIGHT_LOGICAL: integers.shift_right_logical,
    Op.SIGN: integers.sign,
    Op.SUBTRACT: operator.sub,
    Op.XOR: operator.xor,
}

_FORMULAS = {
    Kind.FLOAT: _FLOAT,
    Kind.SIGNED: _INTEGER,
    Kind.UNSIGNED: _INTEGER,
    Kind.BOOL: _INTEGER | {Op.ADD: operator.or_},
}


class Arithmetic:
    """Emits straight-line code at a builder's position, for operands that are all scalars or all vectors.

    No operand traps or gives poison, so lanes may hold garbage.
    """

    def __init__(self, builder: ir.IRBuilder, isa: Isa) -> None:
        self._builder = builder
        self._isa = isa
        # The 16 bits that a register was widened from, so that storing it rounds nothing.
        self._half_bits: dict[tuple[ir.Value, DType], ir.Value] = {}
        # Results that cannot be denormal in XLA's mode of the processor, so a conversion may flush them.
        self._flushed: set[ir.Value] = set()

    def apply(
        self,
        op: Op,
        operands: Sequence[ir.Value],
        operand_dtypes: Sequence[DType],
        dtype: DType,
        direction: Direction | None = None,
    ) -> ir.Value:
        values = list(map(self._value, operands, operand_dtypes))
        source = operand_dtypes[-1]
        match op:
            case Op.BITCAST_CONVERT:
                bits = self._value(self.to_memory(operands[0], source), source)
                return self.from_memory(bits.cast("bitcast", memory_type(dtype)).llvm, dtype)
            case Op.COMPARE:
                assert direction is not None
                return values[0].compare(direction.value, values[1]).llvm
            case Op.CONVERT:
                result = conversions.convert(values[0], dtype).llvm
            case _:
                result = _FORMULAS[source.kind][op](*values).llvm
        if op not in _KEEPS_DENORMALS or all(
            value.llvm in self._flushed for value in values if value.is_float
        ):
            self._flushed.add(result)
        if op is Op.CONVERT and dtype in _HALVES:
            return self.from_memory(self.to_memory(result, dtype), dtype)
        return result

    def from_memory(self, value: ir.Value, dtype: DType) -> ir.Value:
        if dtype is DType.PRED:
            return self._value(value, dtype).compare("!=", 0).llvm
        if dtype not in _HALVES:
            return value
        widened = halves.widen(self._value(value, dtype), dtype).llvm
        self._half_bits[widened, dtype] = value
        return widened

    def to_memory(self, value: ir.Value, dtype: DType) -> ir.Value:
        if dtype is DType.PRED:
            return self._value(value, dtype).cast("zext", I8).llvm
        if dtype not in _HALVES:
            return value
        if (value, dtype) in self._half_bits:
            return self._half_bits[value, dtype]
        return halves.narrow(self._value(value, dtype), dtype, may_flush=value in self._flushed).llvm

    def constant(self, value: float | int | bool, dtype: DType, lanes: int | None) -> ir.Value:
        return literal(value, register_type(dtype), lanes)

    def _value(self, llvm: ir.Value, dtype: DType) -> Value:
        return Value(self._builder, self._isa, llvm, signed=dtype.kind in (Kind.SIGNED, Kind.FLOAT))
