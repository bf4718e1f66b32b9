"""sin, cos, tan and atan2."""

import math

from fusetune_compiler.cpu.math.floats import nearest_multiple
from fusetune_compiler.cpu.math.polynomials import odd_series, polynomial, table
from fusetune_compiler.cpu.math.routines import routine, unless
from fusetune_compiler.cpu.math.value import Value, where


def _reduce(x: Value) -> tuple[Value, Value]:
    """The quadrant n and the rest r such that |x| is n * pi/2 + r."""
    r = abs(x)
    n, quadrant = nearest_multiple(r, 2 / math.pi)
    for piece in table("half_pi", x):
        r = n.fma(-piece, r)
    return quadrant, r


def _too_large_to_reduce(x: Value) -> Value:
    return abs(x) > (2.0**20 if x.width == 32 else 2.0**40)


def _flip(x: Value, sign: Value) -> Value:
    """-x where the top bit of `sign` is set."""
    return (x.bits() ^ (sign & -(1 << (x.width - 1)))).as_float()


def _sine(quadrant: Value, r: Value) -> Value:
    cosine = polynomial(r * r, [1, *table("cos", r)])
    return _flip(where((quadrant & 1).equals(0), odd_series("sin", r), cosine), quadrant << (r.width - 2))


@routine
def sin(x: Value) -> Value:
    return unless(_too_large_to_reduce(x), _flip(_sine(*_reduce(x)), x.bits()), "sin", x)


@routine
def cos(x: Value) -> Value:
    quadrant, r = _reduce(x)
    return unless(_too_large_to_reduce(x), _sine(quadrant + 1, r), "cos", x)


@routine
def tan(x: Value) -> Value:
    quadrant, r = _reduce(x)
    tangent = odd_series("tan", r)
    tangent = where((quadrant & 1).equals(0), tangent, -1 / tangent)
    return unless(_too_large_to_reduce(x), _flip(tangent, x.bits()), "tan", x)


@routine
def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    slope = where(rise.equals(run), where(rise.equals(0), 0, x.like(1)), slope)
    angle = odd_series("atan", slope)
    angle = where(steep, math.pi / 2 - angle, angle)
    return where(x.bits() < 0, math.pi - angle, angle).with_sign_of(y)
