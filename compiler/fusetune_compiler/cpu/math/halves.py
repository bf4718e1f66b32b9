"""bf16 and f16: sixteen bits in memory, and an f32 in a register."""

from llvmlite import ir

from fusetune_compiler.cpu.math import avx512
from fusetune_compiler.cpu.math.primitives import F32, I16, I32
from fusetune_compiler.cpu.math.value import Value, where
from fusetune_compiler.ir.types import DType

_F16_INFINITY = 0x7C00
_F16_REBIAS = (127 - 15) << 23


def _converts_f16(x: Value) -> bool:
    """Otherwise LLVM would call the C compiler's run-time library, which kernels cannot link to."""
    return not x.isa.is_x86 or "f16c" in x.isa.features


def _to_nearest(bits: Value, count: int) -> Value:
    """`bits`, raised so that dropping the last `count` of them rounds to nearest, ties to even."""
    return bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)


def widen(bits: Value, dtype: DType) -> Value:
    if dtype is DType.F16 and _converts_f16(bits):
        return bits.cast("bitcast", ir.HalfType()).cast("fpext", F32)
    if dtype is DType.BF16 and bits.isa.has_avx512 and bits.lanes == 16:
        return avx512.widen_bf16(bits)
    bits = bits.cast("zext", I32)
    top = (bits << 16).as_float()
    if dtype is DType.BF16:
        return top
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + where(magnitude < _F16_INFINITY, _F16_REBIAS, bits.like(2 * _F16_REBIAS))
    denormal = magnitude.cast("sitofp", F32) * 2.0**-24
    return where(magnitude < 0x400, denormal, normal.as_float()).with_sign_of(top)


def narrow(x: Value, dtype: DType, *, may_flush: bool) -> Value:
    """The bits of the nearest bf16 or f16. With `may_flush`, an f32 denormal can come out as zero."""
    if dtype is DType.F16 and _converts_f16(x):
        return x.cast("fptrunc", ir.HalfType()).cast("bitcast", I16)
    if dtype is DType.BF16 and may_flush and x.isa.has_avx512 and "avx512bf16" in x.isa.features:
        return avx512.narrow_to_bf16(x)
    x = x.as_signed(False)
    if dtype is DType.BF16:
        return ((_to_nearest(x.bits(), 16) | x.is_nan().cast("sext", I32)) >> 16).cast("trunc", I16)
    magnitude = abs(x).at_most(2.0**16)
    normal = _to_nearest(magnitude.bits() - _F16_REBIAS, 13) >> 13
    # The last place of 0.5 is the smallest f16, so the addition rounds to a count of those.
    finite = where(magnitude < 2.0**-14, (magnitude + 0.5).bits(), normal)
    return (where(x.is_nan(), 0x7E00, finite) | ((x.bits() >> 16) & 0x8000)).cast("trunc", I16)
