"""exp, and the functions made of it. Each writes x as n * ln 2 + r, so that exp(x) is 2**n * exp(r)."""

import math

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.floats import nearest_multiple, power_of_two
from fusetune_compiler.cpu.math.polynomials import polynomial, table
from fusetune_compiler.cpu.math.routines import routine
from fusetune_compiler.cpu.math.value import Value, where

_LN2 = math.log(2)


def _reduce(x: Value, n: Value) -> Value:
    for piece in table("ln2", x):
        x = n.fma(-piece, x)
    return x


def _overflowing(x: Value) -> float:
    """An argument at which exp has overflowed, though n has only just left the range of exponents."""
    return (x.exponent_bias + 1.25) * _LN2


def _exp_by_table(x: Value, tail: Value | None) -> Value:
    """n counts sixteenths, whose powers fill one register, and a cubic covers the rest."""
    n, index = nearest_multiple(x, 1 / _LN2, step=1 / 16)
    r = _reduce(x, n) if tail is None else _reduce(x, n) + tail
    # For a huge x or a NaN, r is garbage and n alone decides the result: r need only be harmless.
    r = avx512.limit_magnitude(r, 1 / 16)
    power = avx512.look_up(table("exp2_sixteenths", x), index)
    return avx512.scale((power * r).fma(polynomial(r, [1, *table("expm1_narrow", x)]), power), n)


def exp_of_sum(x: Value, tail: Value | None) -> Value:
    """exp(x + tail), where `tail` is what rounding took from x."""
    if x.isa.has_avx512 and x.width == 32:
        return _exp_by_table(x, tail)
    x = x.at_most(_overflowing(x)).at_least(-(x.exponent_bias + x.fraction_bits + 1) * _LN2)
    n, twice_biased = nearest_multiple(x, 1 / _LN2, offset=2 * x.exponent_bias)
    r = _reduce(x, n) if tail is None else _reduce(x, n) + tail
    unscaled = polynomial(r, [1, 1, *table("expm1", x)])
    if x.isa.has_avx512:
        return avx512.scale(unscaled, n)
    # 2**n itself is out of range at both ends, so it comes as two factors.
    half = twice_biased >> 1
    return unscaled * power_of_two(half) * power_of_two(twice_biased - half)


@routine
def exp(x: Value) -> Value:
    return exp_of_sum(x, None)


@routine
def expm1(x: Value) -> Value:
    clamped = x.at_most(_overflowing(x)).at_least(-40)
    n, biased = nearest_multiple(clamped, 1 / _LN2, offset=x.exponent_bias - 1)
    r = _reduce(clamped, n)
    half_power = power_of_two(biased)
    half = half_power.fma((r * r).fma(polynomial(r, table("expm1", x)), r), half_power - 0.5)
    return where(abs(x) < 2.0**-54, x, half + half)


@routine
def tanh(x: Value) -> Value:
    """(exp(2r) - 2**-n) / (exp(2r) + 2**-n), in terms of expm1 so that nothing cancels near zero."""
    magnitude = abs(x).at_most(20)
    minus_n, biased = nearest_multiple(magnitude, -2 / _LN2, offset=x.exponent_bias - 1)
    # One piece of ln 2 is enough: tanh flattens faster than the error grows.
    r = minus_n.fma(_LN2 / 2, magnitude)
    coefficients = [2 ** (power + 1) * value for power, value in enumerate(table("expm1", x))]
    half_expm1 = (r * r).fma(polynomial(r, coefficients), r)
    half_power = power_of_two(biased)
    return ((half_expm1 + (0.5 - half_power)) / (half_expm1 + (0.5 + half_power))).with_sign_of(x)


@routine
def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-x))
