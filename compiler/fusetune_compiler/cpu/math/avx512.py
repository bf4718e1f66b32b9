"""AVX-512 instructions that LLVM does not select by itself, for values of any lane count."""

from collections.abc import Callable

from llvmlite import ir

from fusetune_compiler.cpu.math.primitives import I32, intrinsic, shuffle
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
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [shuffle(builder, low, high, range(2 * low.type.count)) for low, high in pairs]
    return first.wrap(shuffle(builder, pieces[0], pieces[0], range(lanes)))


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


def scale(x: Value, exponent: Value) -> Value:
    """x * 2**floor(exponent)."""
    return _unmasked("mask.scalef", x, exponent)
