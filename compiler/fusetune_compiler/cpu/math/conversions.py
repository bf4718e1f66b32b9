"""Conversions between the types that registers hold."""

import numpy as np

from fusetune_compiler.cpu.math.primitives import I32, literal, register_type
from fusetune_compiler.cpu.math.value import Value, where
from fusetune_compiler.ir.types import DType


def _saturate(x: Value, dtype: DType) -> Value:
    """Truncate to an integer, NaN to 0. LLVM's own saturating conversion goes lane by lane on x86."""
    limits = np.iinfo(dtype.numpy)
    if dtype.bytes < 4:  # Both limits are exact, and selects are cheaper before narrowing.
        clamped = where(x.is_nan(), 0, x.at_least(limits.min).at_most(limits.max))
        return clamped.cast("fptosi", I32).cast("trunc", register_type(dtype))
    inside = x.at_least(limits.min).cast("fptosi" if limits.min else "fptoui", register_type(dtype))
    return where(x < limits.max + 1, inside, where(x.is_nan(), 0, inside.like(limits.max)))


def convert(x: Value, dtype: DType) -> Value:
    """`x` in the register type of `dtype`."""
    target = register_type(dtype)
    if dtype is DType.PRED:
        return x.compare("!=", 0)
    if x.is_float and dtype.is_float:
        return x.cast("fpext" if dtype is DType.F64 else "fptrunc", target)
    if dtype.is_float and x.width == 1:
        # One instruction where a conversion takes three, and LLVM folds constants into it.
        return where(x, x.wrap(literal(1, target, x.lanes)), 0)
    if dtype.is_float:
        return x.cast("sitofp" if x.signed else "uitofp", target)
    if x.is_float:
        return _saturate(x, dtype)
    return x.cast("trunc" if target.width < x.width else "sext" if x.signed else "zext", target)
