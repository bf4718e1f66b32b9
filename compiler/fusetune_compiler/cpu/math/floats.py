"""Float ops whose results are exact."""

import math

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.value import Value, where


def maximum(x: Value, y: Value) -> Value:
    if x.isa.has_avx512:
        return where(x.compare("uno", y), math.nan, avx512.extremum(x, y, largest=True))
    return x.call("maximum", y)


def minimum(x: Value, y: Value) -> Value:
    if x.isa.has_avx512:
        return where(x.compare("uno", y), math.nan, avx512.extremum(x, y, largest=False))
    return x.call("minimum", y)


def sign(x: Value) -> Value:
    return where(abs(x) > 0, x.like(1).call("copysign", x), x)
