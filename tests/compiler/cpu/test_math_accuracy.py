"""Float ops against the same function in wider floats. The bounds are those of docs/numerics.md."""

import itertools
from contextlib import nullcontext

import mpmath
import numpy as np
import pytest
import scipy.special

from fusetune_compiler.ir.ops import Op
from scripts import fit_polynomials
from tests.compiler.cpu.math_helpers import RUNNABLE, assert_identical, denormals_flushed, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
every_isa = pytest.mark.parametrize("isa", RUNNABLE.values(), ids=RUNNABLE)

# Op: the reference, and the largest error in units of the last place.
UNARY = {
    Op.CBRT: (np.cbrt, 4),
    Op.CEIL: (np.ceil, 0),
    Op.COSINE: (np.cos, 2),
    Op.ERF: (scipy.special.erf, 4),
    Op.ERFC: (scipy.special.erfc, 4),
    Op.EXP: (np.exp, 1.5),
    Op.EXPM1: (np.expm1, 2),
    Op.FLOOR: (np.floor, 0),
    Op.LOG: (np.log, 1.5),
    Op.LOG1P: (np.log1p, 2),
    Op.LOGISTIC: (lambda x: 1 / (1 + np.exp(-x)), 4),
    Op.ROUND_AWAY: (lambda x: np.where(abs(x) % 1 == 0.5, x + np.copysign(0.5, x), np.rint(x)), 0),
    Op.ROUND_EVEN: (np.rint, 0),
    Op.RSQRT: (lambda x: 1 / np.sqrt(x), 1.5),
    Op.SINE: (np.sin, 2),
    Op.SQRT: (np.sqrt, 0.5),
    Op.TAN: (np.tan, 4),
    Op.TANH: (np.tanh, 3),
}
BINARY = {
    Op.ATAN2: (np.arctan2, 3),
    Op.DIVIDE: (np.divide, 0.5),
    Op.POWER: (np.power, 1),
    Op.REMAINDER: (np.fmod, 0),
}
CASES = [
    pytest.param(op, narrow, wide, id=f"{op}-{narrow.__name__}")
    for op in UNARY | BINARY
    for narrow, wide in ((np.float32, np.float64), (np.float64, np.longdouble))
    if np.finfo(wide).nmant > np.finfo(narrow).nmant and (narrow is np.float32 or op not in (Op.ERF, Op.ERFC))
]


def edges(dtype):
    limits = np.finfo(dtype)
    thresholds = np.log([limits.max, limits.tiny, limits.smallest_subnormal])
    ordinary = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 2**limits.nmant + 1, 2**20, 2**40, *thresholds], dtype)
    around = [np.nextafter(ordinary, dtype(towards)) for towards in (-np.inf, np.inf)]
    values = np.concatenate([ordinary, *around, np.array([limits.tiny, limits.max, np.inf, np.nan], dtype)])
    return np.concatenate([values, -values])


def draws(dtype, seed, count=20_000):
    random = np.random.default_rng(seed)
    any_bits = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.concatenate(
        [
            np.where(np.isnan(any_bits), np.nan, any_bits),
            random.uniform(-2, 2, count),
            random.uniform(-11, 11, count),
            random.uniform(-1, 1, count) * 2.0 ** random.integers(-30, 45, count),
            random.uniform(-1.2, 1.2, count) * np.log(np.finfo(dtype).max),
            random.integers(-(2**19), 2**19, count) * (np.pi / 2),
        ]
    ).astype(dtype)


def operands_for(op, dtype):
    if op in UNARY:
        return [np.concatenate([edges(dtype), draws(dtype, 0)])]
    pairs = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    return [np.concatenate([pairs[seed], draws(dtype, seed)]) for seed in range(2)]


def is_denormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


@every_isa
@pytest.mark.parametrize("flushed", [False, True], ids=["denormals", "flushed"])
@pytest.mark.parametrize(("op", "narrow", "wide"), CASES)
def test_error_is_within_its_bound(isa, op, narrow, wide, flushed):
    reference, bound = (UNARY | BINARY)[op]
    operands = operands_for(op, narrow)
    if flushed:
        normal = ~np.any([is_denormal(operand) for operand in operands], axis=0)
        operands = [operand[normal] for operand in operands]
    exact = reference(*(operand.astype(wide) for operand in operands))
    nearest = exact.astype(narrow)
    result = run(isa, op, *operands, mode=denormals_flushed if flushed else nullcontext)

    special = ~np.isfinite(nearest) | (exact == 0)
    assert_identical(result[special], nearest[special])
    errors = abs(result - exact) / abs(nearest - np.nextafter(nearest, np.copysign(np.inf, nearest)))
    if flushed or op is Op.LOGISTIC:
        errors[(abs(nearest) <= np.finfo(narrow).tiny) & (result == 0)] = 0
    # The reference's own rounding is a few thousandths of a unit at most.
    assert errors[~special].max() <= bound * 1.002


@every_isa
@pytest.mark.parametrize(("op", "reference"), [(Op.ERF, mpmath.erf), (Op.ERFC, mpmath.erfc)])
def test_error_functions_in_f64(isa, op, reference):
    x = np.linspace(-6, 26, 200)
    with mpmath.workdps(30):
        np.testing.assert_array_max_ulp(run(isa, op, x), [float(reference(value)) for value in x], 4)


@every_isa
@pytest.mark.parametrize("op", [Op.COSINE, Op.EXP, Op.LOG, Op.LOG1P, Op.RSQRT, Op.SQRT, Op.TANH])
def test_a_flushed_denormal_acts_as_zero(isa, op):
    x = np.float32([1e-40, -1e-40])
    result, at_zero = (run(isa, op, operand, mode=denormals_flushed) for operand in (x, x * 0))
    np.testing.assert_allclose(result, at_zero, rtol=0, atol=2e-40)


@every_isa
@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        (Op.COSINE, [0], [1]),
        (Op.ERF, [-np.inf, -6, 6, np.inf], [-1, -1, 1, 1]),
        (Op.ERFC, [-np.inf, 0, np.inf], [2, 1, 0]),
        (Op.EXP, [-np.inf, -2.38e38, -1e9, 0], [0, 0, 0, 1]),
        (Op.EXPM1, [-np.inf], [-1]),
        (Op.LOGISTIC, [-np.inf, 0, 40, np.inf], [0, 0.5, 1, 1]),
        (Op.RSQRT, [0.25, 1, 4, 64], [2, 1, 0.5, 0.125]),
        (Op.TANH, [-np.inf, -20, 20, np.inf], [-1, -1, 1, 1]),
    ],
)
def test_landmarks_are_exact(isa, op, x, expected):
    for dtype in (np.float32, np.float64):
        assert_identical(run(isa, op, np.array(x, dtype)), np.array(expected, dtype))


@every_isa
@pytest.mark.parametrize("op", [Op.ERF, Op.EXP, Op.LOG, Op.POWER, Op.RSQRT, Op.SINE])
def test_results_do_not_depend_on_the_lane_count(isa, op):
    operands = [operand[::13] for operand in operands_for(op, np.float32)]
    for lanes in (None, 2, 64):
        assert_identical(run(isa, op, *operands, lanes=lanes), run(isa, op, *operands))


def test_the_coefficients_are_those_that_the_script_derives():
    assert fit_polynomials.derive() == fit_polynomials.COEFFICIENTS.read_text()
