"""AVX-512 instructions that LLVM does not select by itself, for values of any lane count."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import F32, I1, I16, I32, concatenated, intrinsic, shuffle
from fusetune_compiler.cpu.math.value import Value

_CURRENT_ROUNDING = I32(4)


def _by_register(instruction: Callable[..., ir.Value], *operands: Value) -> Value:
    """Apply `instruction`, which takes whole registers, by padding or splitting the operands."""
    first, builder = operands[0], operands[0].builder
    lanes, full = first.lanes, 512 // first.width
    values = [operand.llvm for operand in operands]
    if lanes == full:
        return first.wrap(instruction(*values))
    if lanes is None:
        blank = ir.Constant(ir.VectorType(first.element, full), ir.Undefined)
        result = instruction(*(builder.insert_element(blank, value, I32(0)) for value in values))
        return first.wrap(builder.extract_element(result, I32(0)))
    blank = ir.Constant(first.llvm.type, ir.Undefined)
    pieces = []
    for start in range(0, lanes, full):
        indices = [min(lane, lanes) for lane in range(start, start + full)]
        pieces.append(instruction(*(shuffle(builder, value, blank, indices) for value in values)))
    whole = concatenated(builder, pieces)
    return first.wrap(shuffle(builder, whole, whole, range(lanes)))


def _unmasked(name: str, *operands: Value, immediate: int | None = None, rounds: bool = True) -> Value:
    first = operands[0]
    name = f"llvm.x86.avx512.{name}.{'pd' if first.width == 64 else 'ps'}.512"

    def instruction(*registers: ir.Value) -> ir.Value:
        vector = registers[0].type
        arguments = [
            *registers,
            *([] if immediate is None else [I32(immediate)]),
            ir.Constant(vector, None),
            ir.IntType(vector.count)(-1),
            *([_CURRENT_ROUNDING] if rounds else []),
        ]
        return intrinsic(first.builder, name, vector, arguments)

    return _by_register(instruction, *operands)


def extremum(x: Value, y: Value, *, largest: bool) -> Value:
    """Orders the zeros, but drops a NaN."""
    return _unmasked("mask.range", x, y, immediate=0b0101 if largest else 0b0100)


def scale(x: Value, power: Value) -> Value:
    """x * 2**floor(power)."""
    return _unmasked("mask.scalef", x, power)


def limit_magnitude(x: Value, limit: float) -> Value:
    """`x` within ±limit. A NaN becomes the limit too."""
    return _unmasked("mask.range", x, x.like(limit), immediate=0b0010)


def exponent(x: Value) -> Value:
    """floor(log2(|x|)), which is -inf at 0."""
    return _unmasked("mask.getexp", x)


def significand(x: Value) -> Value:
    """`x` scaled by a power of two into [3/4, 3/2); 1 for zero and +inf, and NaN below zero."""
    return _unmasked("mask.getmant", x, immediate=0b1111)


def estimate_rsqrt(x: Value) -> Value:
    """Right to 14 bits."""
    return _unmasked("rsqrt14", x, rounds=False)


def look_up(entries: Sequence[float], index: Value) -> Value:
    """One of sixteen f32 values, chosen by the low four bits of `index`."""
    table = ir.Constant(ir.VectorType(F32, 16), list(entries))
    name = "llvm.x86.avx512.permvar.sf.512"
    return _by_register(lambda indices: intrinsic(index.builder, name, table.type, [table, indices]), index)


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _BFloat()


def narrow_to_bf16(x: Value) -> Value:
    """The bits of the nearest bf16, with denormals flushed whatever the processor's mode."""
    name = "llvm.x86.avx512bf16.cvtneps2bf16.512"

    def instruction(register: ir.Value) -> ir.Value:
        narrowed = intrinsic(x.builder, name, ir.VectorType(BFLOAT, 16), [register])
        return x.builder.bitcast(narrowed, ir.VectorType(I16, 16))

    return _by_register(instruction, x)


def widen_bf16(bits: Value) -> Value:
    """Sixteen of them, each moved to the top of a word by one masked permutation."""
    builder, register = bits.builder, ir.VectorType(I16, 32)
    halves = shuffle(builder, bits.llvm, bits.llvm.type(ir.Undefined), [*range(16), *[16] * 16])
    sources = register([place // 2 for place in range(32)])
    doubled = intrinsic(builder, "llvm.x86.avx512.permvar.hi.512", register, [halves, sources])
    tops = builder.select(ir.VectorType(I1, 32)([0, 1] * 16), doubled, register(None))
    return bits.wrap(builder.bitcast(tops, ir.VectorType(F32, 16)))
