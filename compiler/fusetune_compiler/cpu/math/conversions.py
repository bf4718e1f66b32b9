"""Conversions between element types, and between registers and memory."""

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import F32, I16, I32, intrinsic, register_type, shaped
from fusetune_compiler.cpu.math.value import Value, where
from fusetune_compiler.ir.types import DType, Kind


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
        result = x.wrap(ir.Constant(shaped(target, x.lanes), None))
        name = f"llvm.fpto{'s' if dtype.kind is Kind.SIGNED else 'u'}i.sat.{result.mangled}.{x.mangled}"
        return x.wrap(intrinsic(x.builder, name, result.llvm.type, [x.llvm]))
    return x.cast("trunc" if target.width < x.width else "sext" if x.signed else "zext", target)
