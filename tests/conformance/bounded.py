"""Values that carry how far a right kernel may be from them, and the ops that compute with such values.

Floats are held in f64. An infinite error marks an element that rounding leaves open, such as a comparison of
two nearly equal sums. Integers and booleans are either exact or open.
"""

import itertools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from scipy import special

from fusetune_compiler.ir.ops import Direction, Op
from fusetune_compiler.ir.types import DType


@dataclass(frozen=True)
class Bounded:
    value: np.ndarray
    error: np.ndarray

    def map(self, move):
        return Bounded(np.asarray(move(self.value)), np.asarray(move(self.error)))

    @property
    def open(self):
        return np.isinf(self.error)


def exact(array):
    array = np.asarray(array)
    with np.errstate(invalid="ignore"):
        value = array if array.dtype.kind in "iub" else array.astype(np.float64)
    return Bounded(value, np.zeros(array.shape))


def together(move, parts):
    return Bounded(move([part.value for part in parts]), move([part.error for part in parts]))


def same(a, b):
    return (a == b) | ((a != a) & (b != b))


def rounded(value, error, dtype, units=1):
    """Adds `units` roundings in registers, one to `dtype`, and a flush to zero. Overflow is left open, since
    a wider intermediate may escape it."""
    stored, computed = ml_dtypes.finfo(dtype.numpy), np.finfo(dtype.computed_as.numpy)
    size = np.where(np.isfinite(value), np.abs(value), 0)
    error = error + (size + error) * (units * float(computed.eps) + float(stored.eps) / 2)
    error = error + max(float(computed.tiny), float(stored.smallest_subnormal))
    return Bounded(np.asarray(value), np.where(size + error <= float(stored.max), error, np.inf))


def _unsigned(a):
    return a.view(f"u{a.itemsize}")


def _divide(a, b):
    if a.dtype.kind == "f":
        return a / b
    safe = np.where(b == 0, np.ones_like(b), b)
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, safe)) // safe)


def _remainder(a, b):
    return np.fmod(a, b) if a.dtype.kind == "f" else a - _divide(a, b) * b


def _shift(function, kind):
    """NumPy, like StableHLO, shifts every bit out for a count that is negative or too large."""
    return lambda a, b: function(a.view(f"{kind}{a.itemsize}"), b.view(f"{kind}{a.itemsize}")).view(a.dtype)


def _leading_zeros(a):
    bits = 8 * a.itemsize
    return sum((_unsigned(a) >> shift) == 0 for shift in range(bits)).astype(a.dtype)


def _round_away(a):
    whole = np.trunc(a)
    return np.where(np.abs(a - whole) >= 0.5, whole + np.sign(a), whole)


def _convert(a, dtype):
    if dtype.is_float:
        return a.astype(dtype.computed_as.numpy).astype(dtype.numpy).astype(np.float64)
    if dtype is DType.PRED or a.dtype.kind != "f":
        return a.astype(dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    inside = np.where((a > limits.min) & (a < limits.max), a, 0).astype(dtype.numpy)
    low, high = (dtype.numpy.type(limit) for limit in (limits.min, limits.max))
    return np.where(a <= limits.min, low, np.where(a >= limits.max, high, inside))


_COMPARISONS = {
    Direction.EQ: np.equal,
    Direction.NE: np.not_equal,
    Direction.LT: np.less,
    Direction.LE: np.less_equal,
    Direction.GT: np.greater,
    Direction.GE: np.greater_equal,
}

# Each op's function, and its own error in units of the last place.
_FUNCTIONS = {
    Op.ABS: (np.abs, 0),
    Op.ADD: (np.add, 1),
    Op.AND: (np.bitwise_and, 0),
    Op.ATAN2: (np.arctan2, 4),
    Op.CBRT: (np.cbrt, 4),
    Op.CEIL: (np.ceil, 0),
    Op.CLAMP: (lambda low, a, high: np.minimum(np.maximum(a, low), high), 0),
    Op.COSINE: (np.cos, 4),
    Op.COUNT_LEADING_ZEROS: (_leading_zeros, 0),
    Op.DIVIDE: (_divide, 2),
    Op.ERF: (special.erf, 4),
    Op.ERFC: (special.erfc, 8),
    Op.EXP: (np.exp, 4),
    Op.EXPM1: (np.expm1, 4),
    Op.FLOOR: (np.floor, 0),
    Op.FMA: (lambda a, b, c: a * b + c, 1),
    Op.IS_FINITE: (np.isfinite, 0),
    Op.LOG: (np.log, 4),
    Op.LOG1P: (np.log1p, 4),
    Op.LOGISTIC: (special.expit, 4),
    Op.MAXIMUM: (np.maximum, 0),
    Op.MINIMUM: (np.minimum, 0),
    Op.MULTIPLY: (np.multiply, 1),
    Op.NEGATE: (np.negative, 0),
    Op.NOT: (np.invert, 0),
    Op.OR: (np.bitwise_or, 0),
    Op.POPCOUNT: (lambda a: np.bitwise_count(_unsigned(a)).astype(a.dtype), 0),
    Op.POWER: (np.float_power, 4),  # `np.power` takes a square root for 0.5, which is NaN for -inf.
    Op.REMAINDER: (_remainder, 0),
    Op.ROUND_AWAY: (_round_away, 0),
    Op.ROUND_EVEN: (np.rint, 0),
    Op.RSQRT: (lambda a: 1 / np.sqrt(a), 4),
    Op.SHIFT_LEFT: (_shift(np.left_shift, "u"), 0),
    Op.SHIFT_RIGHT_ARITHMETIC: (_shift(np.right_shift, "i"), 0),
    Op.SHIFT_RIGHT_LOGICAL: (_shift(np.right_shift, "u"), 0),
    Op.SIGN: (lambda a: np.where(a == 0, a, np.sign(a)), 0),
    Op.SINE: (np.sin, 4),
    Op.SQRT: (np.sqrt, 1),
    Op.SUBTRACT: (np.subtract, 1),
    Op.TAN: (np.tan, 4),
    Op.TANH: (np.tanh, 4),
    Op.XOR: (np.bitwise_xor, 0),
}


def _near_zero(a):
    return (a.error > 0) & (np.abs(a.value) <= a.error)


def _bends(node, operands):
    """Where the op may turn or jump between the ends of its operands' intervals."""
    first, last = operands[0], operands[-1]
    if node.op in (Op.SINE, Op.COSINE, Op.TAN):
        return first.error > 0.1
    if node.op is Op.DIVIDE:
        return _near_zero(last)
    if node.op in (Op.ATAN2, Op.POWER):
        return _near_zero(first) | _near_zero(last) | ((first.value < 0) & (last.error > 0))
    if node.op is Op.REMAINDER:
        return first.error + last.error > 0
    if node.op is Op.BITCAST_CONVERT:
        return first.value != first.value
    if node.op is Op.CONVERT and node.dtype is DType.PRED:
        return _near_zero(first)
    if node.op is Op.COMPARE:
        return _near_zero(Bounded(first.value * 1.0 - last.value, first.error + last.error))
    return False


def _function(node):
    if node.op is Op.COMPARE:
        return _COMPARISONS[node["direction"]], 0
    if node.op is Op.CONVERT:
        narrows = node.dtype.is_float and node.operands[0].dtype is DType.F64
        return lambda a: _convert(a, node.dtype), int(narrows)
    if node.op is Op.BITCAST_CONVERT:
        return lambda a: exact(a.astype(node.operands[0].dtype.numpy).view(node.dtype.numpy)).value, 0
    return _FUNCTIONS[node.op]


def elementwise(node, operands):
    """The op at the operands' values, and its furthest result at the corners of their intervals."""
    if node.op is Op.SELECT:
        condition, *sides = operands
        chosen = together(lambda pair: np.where(condition.value, *pair), sides)
        return Bounded(chosen.value, np.where(condition.open, np.inf, chosen.error))
    function, units = _function(node)
    value = np.asarray(function(*(each.value for each in operands)))
    error = np.where(_bends(node, operands), np.inf, np.zeros(value.shape))
    ends = [
        (each.value - each.error, each.value + each.error)
        if each.value.dtype.kind == "f" and each.error.any()
        else (each.value,)
        for each in operands
    ]
    for corner in itertools.product(*ends) if math.prod(map(len, ends)) > 1 else ():
        other = function(*map(np.asarray, corner))
        gap = np.abs(other - value) if node.dtype.is_float else np.nan
        error = np.maximum(error, np.where(same(other, value), 0, np.where(np.isnan(gap), np.inf, gap)))
    for each in operands:
        error = np.where(each.open, np.inf, error)
    if not node.dtype.is_float:
        return Bounded(value, error)
    if node.op in (Op.MAXIMUM, Op.MINIMUM, Op.CLAMP):
        # NumPy does not order the two zeros.
        zeros = sum(each.value == 0 for each in operands) > 1
        error = error + zeros * np.finfo(node.dtype.computed_as.numpy).tiny
    return rounded(value, error, node.dtype, units) if units else Bounded(value, error)


def _summing_error(count, dtype):
    """Of a sum in any sensible order, as a share of the sum of the magnitudes."""
    return (2 + math.sqrt(min(count, 4096)) / 2) * float(np.finfo(dtype.computed_as.numpy).eps)


def _size(a):
    return np.where(np.isfinite(a.value), np.abs(a.value), 0)


def _summed(value, error, magnitude, count, dtype):
    error = error + magnitude * _summing_error(count, dtype) + count * np.finfo(dtype.computed_as.numpy).tiny
    return rounded(value, np.where(magnitude < np.finfo(dtype.computed_as.numpy).max, error, np.inf), dtype)


def total(terms, dtype):
    """The sum of floats along the last axis."""
    count = terms.value.shape[-1]
    value = terms.value.sum(-1, dtype=np.longdouble).astype(np.float64)  # NumPy may add one by one.
    return _summed(value, terms.error.sum(-1), _size(terms).sum(-1), count, dtype)


def product(factors, dtype):
    """The product of floats along the last axis. It is open if some order would overflow or underflow."""
    limits, size = np.finfo(dtype.computed_as.numpy), _size(factors)
    value, size = factors.value.prod(-1), np.where(size > 0, size, 1)
    spread = np.expm1((factors.error / size + float(limits.eps)).sum(-1))
    safe = (np.maximum(size, 1).prod(-1) < limits.max / 2) & (np.minimum(size, 1).prod(-1) > limits.tiny * 2)
    safe &= ~(_near_zero(factors) | factors.open).any(-1)
    return rounded(
        value, np.where(safe, np.where(np.isfinite(value), np.abs(value), 0) * spread, np.inf), dtype
    )


def matmul(a, b, dtype, operand_error=0.0):
    """Of two stacks of matrices."""
    is_open = a.open.any(-1)[..., :, None] | b.open.any(-2)[..., None, :]
    if not dtype.is_float:
        value = a.value.astype(dtype.numpy) @ b.value.astype(dtype.numpy)
        return Bounded(value, np.where(is_open, np.inf, 0.0))
    for infinite, zero in ((np.isinf(a.value), _near_zero(b)), (_near_zero(a), np.isinf(b.value))):
        is_open = is_open | (infinite.astype(np.float32) @ zero.astype(np.float32) > 0)
    left, right = _size(a), _size(b)
    left_error, right_error = (np.where(x.open, 0, x.error) + operand_error * _size(x) for x in (a, b))
    error = np.where(is_open, np.inf, left_error @ (right + right_error) + left @ right_error)
    return _summed(a.value @ b.value, error, left @ right, left.shape[-1], dtype)
