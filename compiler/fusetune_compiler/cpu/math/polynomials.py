"""Polynomials, and the coefficients that `scripts/fit_polynomials.py` derives for them."""

import json
from collections.abc import Sequence
from importlib import resources

from fusetune_compiler.cpu.math.value import Operand, Value

_TABLES: dict[str, list[float]] = json.loads(
    resources.files(__package__).joinpath("coefficients.json").read_text()
)


def table(name: str, x: Value) -> list[float]:
    """The coefficients fitted for the precision of `x`, lowest power first."""
    return _TABLES[f"{name}.f{x.width}"]


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.call("fmuladd", x, coefficient)
    return result


def odd_series(name: str, x: Value) -> Value:
    """x + x**3 * P(x**2)."""
    square = x * x
    return (x * square).fma(polynomial(square, table(name, x)), x)
