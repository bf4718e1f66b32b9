"""Float ops whose results are exact, and the steps that take floats apart and put them together."""

import math

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.primitives import Uniform
from fusetune_compiler.cpu.math.routines import routine, unless
from fusetune_compiler.cpu.math.value import Value, where


def _extremum(x: Value, y: Value, *, largest: bool) -> Value:
    if not x.isa.is_x86:
        return x.call("maximum" if largest else "minimum", y)
    for value, other in ((x, y), (y, x)):
        if isinstance(other.llvm, Uniform) and _is_plain(limit := other.llvm.number):
            if largest:
                return value.at_least(limit) if limit else where(value <= 0, 0, value)
            return value.at_most(limit)
    if x.isa.has_avx512:
        return where(x.compare("uno", y), math.nan, avx512.extremum(x, y, largest=largest))
    # x86 returns its second operand on a tie or a NaN, so the two orders between them see both zeros.
    relation = ">" if largest else "<"
    one, other = (where(a.compare(relation, b), a, b).bits() for a, b in ((x, y), (y, x)))
    if largest:
        return ((one & other) | x.compare("uno", y).cast("sext", one.element)).as_float()
    return (one | other).as_float()


def _is_plain(limit: float) -> bool:
    """Not a NaN, -0, or a denormal, which the processor may take for a zero."""
    return abs(limit) >= 2.0**-126 if limit else math.copysign(1, limit) > 0


def maximum(x: Value, y: Value) -> Value:
    return _extremum(x, y, largest=True)


def minimum(x: Value, y: Value) -> Value:
    return _extremum(x, y, largest=False)


def sign(x: Value) -> Value:
    return where(x.is_nan(), x, where(x.equals(0), 0, x.like(1)).with_sign_of(x))


@routine
def remainder(x: Value, y: Value) -> Value:
    dividend, divisor = abs(x), abs(y)
    quotient = (dividend / divisor).call("trunc")
    # The division may have rounded up to the next integer, which leaves the rest one divisor short.
    rest = (-quotient).fma(divisor, dividend)
    rest = where(rest < 0, rest + divisor, rest)
    never_denormal = divisor > 2.0 ** (x.fraction_bits + 2 - x.exponent_bias)
    exact = (quotient < 2.0**x.fraction_bits) & never_denormal & (divisor < math.inf)
    return unless(~exact, rest.with_sign_of(x), "fmod", x, y)


def nearest_multiple(x: Value, factor: float, *, step: float = 1, offset: int = 0) -> tuple[Value, Value]:
    """x * factor rounded to n steps, and an integer whose low bits are those of n + offset.

    Adding a number so large that its last place is `step` does both, and cannot trap as a conversion can.
    """
    shift = (1.5 * 2**x.fraction_bits + offset) * step
    shifted = x.fma(factor, shift)
    return shifted - shift, shifted.bits().as_signed(False)


def power_of_two(biased_exponent: Value) -> Value:
    return (biased_exponent << biased_exponent.fraction_bits).as_float()
