"""Conversions between element types, and between registers and memory."""

import numpy as np
from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import F32, I16, I32, register_type
from fusetune_compiler.cpu.math.value import Value, where
from fusetune_compiler.ir.types import DType


def widen_half(bits: Value, dtype: DType) -> Value:
    if dtype is DType.BF16:
        return (bits.cast("zext", I32) << 16).as_float()
    return bits.cast("bitcast", ir.HalfType()).cast("fpext", F32)


def narrow_half(x: Value, dtype: DType) -> Value:
    """The bits of the nearest bf16 or f16, ties to even."""
    if dtype is DType.F16:
        return x.cast("fptrunc", ir.HalfType()).cast("bitcast", I16)
    bits = x.bits().as_signed(False)
    rounded = where(x.is_nan(), bits | 0x0040_0000, bits + 0x7FFF + ((bits >> 16) & 1))
    return (rounded >> 16).cast("trunc", I16)


def _saturate(x: Value, dtype: DType) -> Value:
    """Truncate to an integer, NaN to 0. LLVM's own saturating conversion goes lane by lane on x86."""
    limits = np.iinfo(dtype.numpy)
    inside = x.at_least(limits.min).cast("fptosi" if limits.min else "fptoui", register_type(dtype))
    return where(x < limits.max + 1, inside, where(x.is_nan(), 0, inside.like(limits.max)))


def convert(x: Value, dtype: DType) -> Value:
    """`x` in the register type of `dtype`."""
    target = register_type(dtype)
    if dtype is DType.PRED:
        return x.compare("!=", 0)
    if x.is_float and dtype.is_float:
        return x.cast("fpext" if dtype is DType.F64 else "fptrunc", target)
    if dtype.is_float:
        return x.cast("sitofp" if x.signed else "uitofp", target)
    if x.is_float:
        return _saturate(x, dtype)
    return x.cast("trunc" if target.width < x.width else "sext" if x.signed else "zext", target)
