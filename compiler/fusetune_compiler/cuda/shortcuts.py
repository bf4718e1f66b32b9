"""Ops that take fewer instructions, because of what is known of their operands or of their use.

The GPU's reciprocal, root and exponential are one instruction each. Most of what libdevice adds is for
arguments near the ends of the range.
"""

import math
from collections.abc import Sequence

from fusetune_compiler.cuda.code import HALVES
from fusetune_compiler.cuda.elementwise import fast_exp, instruction, reciprocal
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.online import peak_of
from fusetune_compiler.tiles.terms import Apply, Constant, Store, Term, apply, find, walk

_WELL_ABOVE_DENORMALS = 2.0**-120


def shortcuts(stores: Sequence[Store]) -> dict[Term, str]:
    """For some of the ops that are computed in f32, a template over their operands."""
    least: dict[Term, float] = {}
    found: dict[Term, str] = {}
    for term in walk(stores):
        least[term] = _least(term, [least[operand] for operand in term.operands])
        if not isinstance(term, Apply) or term.dtype.computed_as is not DType.F32:
            continue
        is_normal = (last := term.arguments[-1]).axes and least[last] >= _WELL_ABOVE_DENORMALS
        if term.op is Op.RSQRT and is_normal:
            found[term] = _rsqrt("{0}")
        elif term.op is Op.DIVIDE and is_normal:
            # Triton computes a root only once, and a multiplication takes an eighth of a reciprocal's time.
            has_root = apply(Op.RSQRT, (last,), last.dtype) in least
            inverse = f"({_rsqrt('{1}')} * {_rsqrt('{1}')})" if has_root else reciprocal("{1}")
            found[term] = f"{{0}} * {inverse}"
        elif peak_of(term) and _ends_in_halves(term, stores):
            found[term] = fast_exp("{0}")
    return found


def _rsqrt(x: str) -> str:
    return instruction("rsqrt.approx.ftz.f32", x)


def _least(term: Term, operands: Sequence[float]) -> float:
    """What a float is never below. It may be NaN."""
    if isinstance(term, Constant) and term.dtype.is_float and term.value >= 0:
        return float(term.value)
    if not isinstance(term, Apply) or not term.dtype.is_float:
        return -math.inf
    match term.op:
        case Op.ADD | Op.MAXIMUM if min(operands) >= 0:
            return max(operands)
        case Op.MULTIPLY if term.arguments[0] is term.arguments[1]:
            return 0.0
        case Op.ABS | Op.EXP | Op.SQRT:
            return 0.0
        case Op.CONVERT if term.dtype.bytes > term.arguments[0].dtype.bytes:
            return operands[0]
    return -math.inf


def _ends_in_halves(weight: Apply, stores: Sequence[Store]) -> bool:
    """Whether a softmax's weight is only summed, or stored in 16 bits. A sum hardly sees the small weights,
    which are those that the hardware gets least right."""
    unsummed = (store for store in stores if weight.axes <= store.axes and weight in find(Apply, [store]))
    return all(store.dtype in HALVES for store in unsummed)
