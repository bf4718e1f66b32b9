"""Integer ops that LLVM leaves undefined somewhere. Here they give XLA's results everywhere."""

from fusetune_compiler.cpu.math.primitives import I1
from fusetune_compiler.cpu.math.value import Value, routine, where


def _safe_divisor(x: Value, y: Value) -> Value:
    """1 in place of a divisor that would trap. The smallest integer over -1 so comes out as itself."""
    traps = y.equals(0)
    if x.signed:
        traps |= x.equals(-(2 ** (x.width - 1))) & y.equals(-1)
    return where(traps, 1, y)


def divide(x: Value, y: Value) -> Value:
    return where(y.equals(0), -1, x.instruction("sdiv" if x.signed else "udiv", _safe_divisor(x, y)))


def remainder(x: Value, y: Value) -> Value:
    return where(y.equals(0), x, x.instruction("srem" if x.signed else "urem", _safe_divisor(x, y)))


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


@routine
def _power(base: Value, exponent: Value) -> Value:
    result = base.like(1)
    for bit in range(base.width):
        result = where((exponent & (1 << bit)).equals(0), result, result * base)
        base *= base
    return result


def power(base: Value, exponent: Value) -> Value:
    return where((exponent < 0) & abs(base).compare("!=", 1), 0, _power(base, exponent))
