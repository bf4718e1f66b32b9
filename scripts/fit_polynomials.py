"""Derives every coefficient of the CPU's vector maths. Run it to rewrite `cpu/math/coefficients.json`."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import mpmath as mp
import numpy as np

from fusetune_compiler.cpu import math
from fusetune_compiler.cpu.math.error_functions import ERF_STEP, ERFC_LIMIT

Real = mp.mpf
Function = Callable[[Real], Real]

COEFFICIENTS = Path(math.__file__).with_name("coefficients.json")
_SAMPLES = 600
_EXCHANGES = 6


def minimax(
    function: Function, interval: tuple[float, float], degree: int, weight: Function = lambda _: 1
) -> list[Real]:
    """The polynomial with the least worst `weight * error`, lowest power first, by Remez's exchange."""
    middle, radius = mp.fsum(interval) / 2, mp.fsub(interval[1], interval[0]) / 2
    # Chebyshev's nodes miss both the ends and the middle, where some of the functions are 0/0.
    nodes = [middle - radius * mp.cospi((index + Real(0.5)) / _SAMPLES) for index in range(_SAMPLES)]
    samples = [(x, function(x), abs(weight(x))) for x in nodes]
    reference = [samples[(2 * index + 1) * _SAMPLES // (2 * degree + 4)] for index in range(degree + 2)]
    for _ in range(_EXCHANGES):
        rows = [
            [*(x**power for power in range(degree + 1)), (-1) ** row / scale]
            for row, (x, _, scale) in enumerate(reference)
        ]
        *coefficients, _ = mp.lu_solve(rows, [y for _, y, _ in reference])
        errors = {
            (x, y, scale): scale * (mp.fsum(c * x**power for power, c in enumerate(coefficients)) - y)
            for x, y, scale in samples
        }
        lobes = itertools.groupby(errors.items(), key=lambda item: item[1] > 0)
        reference = [max(lobe, key=lambda item: abs(item[1]))[0] for _, lobe in lobes]
        while len(reference) > degree + 2:
            reference.pop(0 if abs(errors[reference[0]]) < abs(errors[reference[-1]]) else -1)
    return coefficients


def series(
    function: Function, leading: Function, factor: Function, interval: tuple[float, float], degree: int
) -> list[Real]:
    """P such that `leading + factor * P` is `function`, with the least relative error."""
    return minimax(
        lambda x: (function(x) - leading(x)) / factor(x), interval, degree, lambda x: factor(x) / function(x)
    )


def odd(function: Function, limit: float, degree: int) -> list[Real]:
    """P such that x + x**3 * P(x**2) is `function`."""
    return series(lambda z: function(mp.sqrt(z)), mp.sqrt, lambda z: z**1.5, (0, limit**2), degree)


def rounded(value: Real, width: int) -> float:
    return float(np.dtype(f"f{width // 8}").type(float(value)))


def pieces(value: Real, count: int, width: int) -> Iterator[float]:
    """Floats of falling size whose sum is `value`."""
    for _ in range(count):
        yield (piece := rounded(value, width))
        value -= piece


def erf_piece(index: int) -> list[Real]:
    step, degree = ERF_STEP, 5
    centre = index * step
    at_centre = rounded(mp.erf(centre), 32)
    if index == 0:
        return [0, *series(mp.erf, lambda _: 0, lambda d: d, (0, step / 2), degree - 1)]
    return [at_centre, *minimax(lambda d: mp.erf(centre + d), (-step / 2, step / 2), degree)[1:]]


def erfc_divisor(degree: int) -> list[Real]:
    """P such that exp(-x**2) / erfc(x) is 1 + x * P(q), for q = x / (x + 2)."""

    def x(q: Real) -> Real:
        return 2 * q / (1 - q)

    interval = (0, ERFC_LIMIT / (ERFC_LIMIT + 2))
    return series(lambda q: mp.exp(-(x(q) ** 2)) / mp.erfc(x(q)), lambda _: 1, x, interval, degree)


def tables(width: int) -> dict[str, Sequence[Real]]:
    def degree(single: int, double: int) -> int:
        return single if width == 32 else double

    # Wider than pi/4: near the largest argument reduced inline, the quadrant may be off by a little.
    quadrant = 0.83 if width == 32 else 0.786
    shared = {
        "ln2": list(pieces(mp.log(2), 2, width)),
        "half_pi": list(pieces(mp.pi / 2, 3, width)),
        "expm1": series(mp.expm1, lambda r: r, lambda r: r * r, (-0.3467, 0.3467), degree(4, 10)),
        "atanh": odd(mp.atanh, 0.2, degree(2, 7)),
        "sin": odd(mp.sin, quadrant, degree(2, 5)),
        "cos": series(lambda z: mp.cos(mp.sqrt(z)), lambda _: 1, lambda z: z, (0, quadrant**2), degree(3, 6)),
        "tan": odd(mp.tan, quadrant, degree(6, 14)),
        "atan": odd(mp.atan, 1, degree(7, 19)),
    }
    if width == 64:
        return shared
    erf_by_power = zip(*map(erf_piece, range(16)), strict=True)
    return shared | {
        "exp2_sixteenths": [2 ** (Real(index) / 16) for index in range(16)],
        "expm1_narrow": series(mp.exp, lambda r: 1 + r, lambda r: r * r, (-0.0217, 0.0217), 1),
        "erf_exponent": minimax(
            lambda x: -mp.log(mp.erfc(x)) / x, (0, 4), 7, lambda x: x * mp.erfc(x) / mp.erf(x)
        ),
        "erf_pieces": list(itertools.chain(*erf_by_power)),
        "erfc_divisor": erfc_divisor(9),
    }


@mp.workdps(80)
def derive() -> str:
    lines = [
        f'  "{name}.f{width}": {json.dumps([rounded(value, width) for value in table])}'
        for width in (32, 64)
        for name, table in tables(width).items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    COEFFICIENTS.write_text(derive())
