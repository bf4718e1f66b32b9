"""erf and erfc."""

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.exponentials import exp_of_sum, expm1
from fusetune_compiler.cpu.math.floats import nearest_multiple
from fusetune_compiler.cpu.math.polynomials import polynomial, table
from fusetune_compiler.cpu.math.routines import libm, routine
from fusetune_compiler.cpu.math.value import Value, where

ERF_STEP = 17 / 64
"""The distance between the centres of erf's sixteen pieces. At the last centre, erf rounds to 1."""
ERFC_LIMIT = 10.25
"""Beyond this, erfc rounds to 0 in f32."""


@routine
def erf(x: Value) -> Value:
    if x.width == 64:
        return libm("erf", x)
    a = abs(x).at_most(15 * ERF_STEP)
    if not x.isa.has_avx512:
        return expm1(-a * polynomial(a, table("erf_exponent", x))).with_sign_of(x)
    n, piece = nearest_multiple(a, 1 / ERF_STEP)
    entries = table("erf_pieces", x)
    coefficients = [
        avx512.look_up(entries[start : start + 16], piece) for start in range(0, len(entries), 16)
    ]
    return polynomial(n.fma(-ERF_STEP, a), coefficients).with_sign_of(x)


@routine
def erfc(x: Value) -> Value:
    """exp(-a**2) / erfc(a) is nearly a straight line from 1, and a polynomial gives its slope."""
    if x.width == 64:
        return libm("erfc", x)
    a = abs(x).at_most(ERFC_LIMIT)
    square = a * a
    gaussian = exp_of_sum(-square, a.fma(-a, square))
    tail = gaussian / a.fma(polynomial(a / (a + 2), table("erfc_divisor", x)), 1)
    return where(x < 0, 2 - tail, tail)
