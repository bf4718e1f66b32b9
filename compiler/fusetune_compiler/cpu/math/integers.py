"""Integer ops that LLVM leaves undefined somewhere. Here they give XLA's results everywhere."""

from fusetune_compiler.cpu.math.primitives import F64, I1, intrinsic
from fusetune_compiler.cpu.math.value import Value, where


def _safe_divisor(x: Value, y: Value) -> Value:
    """1 in place of a divisor that would trap. The smallest integer over -1 so comes out as itself."""
    traps = y.equals(0)
    if x.signed:
        traps |= x.equals(-(1 << (x.width - 1))) & y.equals(-1)
    return where(traps, 1, y)


def _quotient(x: Value, y: Value) -> Value:
    divisor = _safe_divisor(x, y)
    quotient = x.instruction("sdiv" if x.signed else "udiv", divisor)
    if x.lanes is None or not 1 < x.width < 64:
        return quotient
    # No processor here divides integer vectors, but f64 does so exactly. Multiplying by a constant's
    # inverse is faster still, and LLVM drops the way not taken once it knows which this is.
    dividend, wide_divisor = (value.cast("sitofp" if x.signed else "uitofp", F64) for value in (x, divisor))
    by_floats = (dividend / wide_divisor).cast("fptosi" if x.signed else "fptoui", x.element)
    is_constant = intrinsic(x.builder, f"llvm.is.constant.{y.mangled}", I1, [y.llvm])
    return where(x.wrap(is_constant), quotient, by_floats)


def divide(x: Value, y: Value) -> Value:
    return where(y.equals(0), -1, _quotient(x, y))


def remainder(x: Value, y: Value) -> Value:
    return x - _quotient(x, y) * y


def shift_left(x: Value, count: Value) -> Value:
    return where(count.as_signed(False) < x.width, x << count, 0)


def shift_right_logical(x: Value, count: Value) -> Value:
    return where(count.as_signed(False) < x.width, x.as_signed(False) >> count, 0)


def shift_right_arithmetic(x: Value, count: Value) -> Value:
    return x.as_signed(True) >> count.call("umin", x.width - 1)


def count_leading_zeros(x: Value) -> Value:
    zero_is_poison = x.wrap(I1(0))
    return x.call("ctlz", zero_is_poison)


def maximum(x: Value, y: Value) -> Value:
    return x.call("smax" if x.signed else "umax", y)


def minimum(x: Value, y: Value) -> Value:
    return x.call("smin" if x.signed else "umin", y)


def sign(x: Value) -> Value:
    return where(x < 0, -1, where(x > 0, 1, x))
