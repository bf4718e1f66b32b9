"""The table of elementwise ops, and the renderer's way into it."""

import math
import operator
from collections.abc import Sequence

from llvmlite import ir

from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.math import conversions, floats, integers
from fusetune_compiler.cpu.math.primitives import I8, literal, memory_type, register_type
from fusetune_compiler.cpu.math.value import Formula, Value, libm, routine, where
from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType, Kind

_HALVES = (DType.BF16, DType.F16)


def _libm(name: str) -> Formula:
    def formula(*operands: Value) -> Value:
        return libm(name, *operands)

    formula.__name__ = name
    return routine(formula)


_FLOAT: dict[Op, Formula] = {
    Op.ABS: abs,
    Op.ADD: lambda x, y: x.instruction("fadd", y, ["contract"]),
    Op.ATAN2: _libm("atan2"),
    Op.CBRT: _libm("cbrt"),
    Op.CEIL: lambda x: x.call("ceil"),
    Op.CLAMP: lambda low, x, high: floats.minimum(floats.maximum(x, low), high),
    Op.COSINE: _libm("cos"),
    Op.DIVIDE: operator.truediv,
    Op.ERF: _libm("erf"),
    Op.ERFC: _libm("erfc"),
    Op.EXP: _libm("exp"),
    Op.EXPM1: _libm("expm1"),
    Op.FLOOR: lambda x: x.call("floor"),
    Op.IS_FINITE: lambda x: abs(x) < math.inf,
    Op.LOG: _libm("log"),
    Op.LOG1P: _libm("log1p"),
    Op.LOGISTIC: lambda x: 1 / (1 + _libm("exp")(-x)),
    Op.MAXIMUM: floats.maximum,
    Op.MINIMUM: floats.minimum,
    Op.MULTIPLY: lambda x, y: x.instruction("fmul", y, ["contract"]),
    Op.NEGATE: operator.neg,
    Op.POWER: _libm("pow"),
    Op.REMAINDER: _libm("fmod"),
    Op.ROUND_AWAY: lambda x: x.call("round"),
    Op.ROUND_EVEN: lambda x: x.call("roundeven"),
    Op.RSQRT: lambda x: 1 / x.call("sqrt"),
    Op.SELECT: where,
    Op.SIGN: floats.sign,
    Op.SINE: _libm("sin"),
    Op.SQRT: lambda x: x.call("sqrt"),
    Op.SUBTRACT: lambda x, y: x.instruction("fsub", y, ["contract"]),
    Op.TAN: _libm("tan"),
    Op.TANH: _libm("tanh"),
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
    Op.POWER: integers.power,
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
                converted = conversions.convert(values[0], dtype).llvm
                return (
                    self.from_memory(self.to_memory(converted, dtype), dtype)
                    if dtype in _HALVES
                    else converted
                )
        return _FORMULAS[source.kind][op](*values).llvm

    def from_memory(self, value: ir.Value, dtype: DType) -> ir.Value:
        if dtype is DType.PRED:
            return self._value(value, dtype).compare("!=", 0).llvm
        if dtype not in _HALVES:
            return value
        widened = conversions.widen_half(self._value(value, dtype), dtype).llvm
        self._half_bits[widened, dtype] = value
        return widened

    def to_memory(self, value: ir.Value, dtype: DType) -> ir.Value:
        if dtype is DType.PRED:
            return self._value(value, dtype).cast("zext", I8).llvm
        if dtype not in _HALVES:
            return value
        if (value, dtype) in self._half_bits:
            return self._half_bits[value, dtype]
        return conversions.narrow_half(self._value(value, dtype), dtype).llvm

    def constant(self, value: float | int | bool, dtype: DType, lanes: int | None) -> ir.Value:
        return literal(value, register_type(dtype), lanes)

    def _value(self, llvm: ir.Value, dtype: DType) -> Value:
        return Value(self._builder, self._isa, llvm, signed=dtype.kind in (Kind.SIGNED, Kind.FLOAT))
