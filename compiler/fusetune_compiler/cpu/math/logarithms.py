"""Logarithms, powers and roots."""

import math

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.exponentials import exp
from fusetune_compiler.cpu.math.polynomials import polynomial, table
from fusetune_compiler.cpu.math.primitives import F32, F64, I32
from fusetune_compiler.cpu.math.routines import libm, routine
from fusetune_compiler.cpu.math.value import Value, where


def _split(x: Value) -> tuple[Value, Value]:
    """e and m in [3/4, 3/2) such that x is 2**e * m. Where log(x) is not finite, e + m is log(x)."""
    if x.isa.has_avx512:
        m = avx512.significand(x)
        return avx512.exponent(x) - avx512.exponent(m), m
    denormal = x < 2.0 ** (1 - x.exponent_bias)
    bits = where(denormal, x * 2.0**x.fraction_bits, x).bits()
    power = (bits - x.like(0.75).bits()) >> x.fraction_bits
    e = power.cast("trunc", I32).cast("sitofp", x.element) - where(denormal, x.fraction_bits, x.like(0))
    e = where(x > 0, where(x < math.inf, e, x), where(x.equals(0), -math.inf, x.like(math.nan)))
    return e, (bits - (power << x.fraction_bits)).as_float()


@routine
def log(x: Value) -> Value:
    """log(1 + f) is 2 atanh(s) for s = f / (2 + f). Its leading 2s is f - sf, whose f is exact."""
    e, m = _split(x)
    f = m - 1
    s = f / (m + 1)
    square = s * s
    rest = square.fma(polynomial(square, [2 * value for value in table("atanh", x)]), -f)
    return e.fma(math.log(2), s.fma(rest, f))


def _nan_to_one(small: Value) -> Value:
    return where(small < 1, small, 1)


@routine
def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return where(rounded.equals(1), x, log(rounded) + _nan_to_one(lost))


@routine
def rsqrt(x: Value) -> Value:
    if not x.isa.has_avx512 or x.width == 64:
        return 1 / x.call("sqrt")
    estimate = avx512.estimate_rsqrt(x)
    # One step of Newton's. At 0 and inf the error is NaN, and any positive one keeps the estimate.
    error = _nan_to_one((x * estimate).fma(-estimate, 1))
    return (0.5 * estimate).fma(error, estimate)


def _power_of_magnitude(x: Value, y: Value) -> Value:
    """|x|**y for an f32 x. The exponent amplifies the logarithm's error, so both are in f64."""
    return exp(y * log(abs(x).cast("fpext", F64))).cast("fptrunc", F32)


@routine
def power(x: Value, y: Value) -> Value:
    if x.width == 64:
        return libm("pow", x, y)
    one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    result = _power_of_magnitude(x, y.cast("fpext", F64))
    whole, half = y.call("trunc").equals(y), 0.5 * y
    result = where(whole & half.call("trunc").compare("!=", half), result.with_sign_of(x), result)
    return where(one, 1, where((x < 0) & (x > -math.inf) & ~whole, math.nan, result))


@routine
def cbrt(x: Value) -> Value:
    if x.width == 64:
        return libm("cbrt", x)
    return _power_of_magnitude(x, x.cast("fpext", F64).like(1 / 3)).with_sign_of(x)
