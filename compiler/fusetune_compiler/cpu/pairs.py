"""Dots of 16-bit values, two products to an instruction.

Neighbours along the contracted axis are packed into one 32-bit word, by ordinary terms that staging then
treats as the operands' producers. The instructions multiply exactly and add in 32 bits, as the dot does.
"""

from collections.abc import Sequence

from llvmlite import ir

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.math.avx512 import BFLOAT
from fusetune_compiler.cpu.math.primitives import I16, intrinsic
from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.tiles.program import Grid
from fusetune_compiler.tiles.terms import (
    Apply,
    Buffer,
    Load,
    Reduction,
    Store,
    Term,
    apply,
    at,
    convert,
    find,
    points,
    rewrite,
    scalar,
    select,
    within,
)

_LEAST_REUSE = 8
"""With fewer rows or columns, packing an operand costs more than the instruction saves."""
_HALVES = {
    DType.F32: ("avx512bf16", DType.BF16, {DType.BF16}),
    DType.S32: ("avx512vnni", DType.S16, {DType.S8, DType.U8, DType.S16}),
}
"""For an accumulator: the extension, the type of half a word, and the operand types that fit in it."""


def is_paired(dot: Reduction) -> bool:
    return bool(dot.factors) and dot.factors[0].dtype is not dot.dtype


def pair_dots(stores: Sequence[Store], grid: Grid, isa: Isa) -> tuple[Store, ...]:
    def paired(dot: Term) -> Term:
        if not isinstance(dot, Reduction) or not dot.factors or dot.dtype not in _HALVES:
            return dot
        extension, half, fitting = _HALVES[dot.dtype]
        narrow = [
            each.operands[0] for each in dot.factors if isinstance(each, Apply) and each.op is Op.CONVERT
        ]
        if (
            extension not in isa.features
            or len(narrow) != 2
            or any(each.dtype not in fitting for each in narrow)
        ):
            return dot
        axis = dot.bound[-1]
        if grid.window(axis) or any(points(dot.axes - each.axes) < _LEAST_REUSE for each in narrow):
            return dot
        # Attention's scores are also summed one by one, so in pairs they would be computed a second time.
        inner = find(Reduction, narrow)
        if any(axis in each.axes for each in find(Reduction, [each for each in inner if axis in each.bound])):
            return dot
        pairs = Variable(f"{axis}_pair", -(-axis.extent // 2))

        def word(factor: Term) -> Term:
            first = at(factor, axis, pairs.expr * 2)
            neighbours = isinstance(factor, Load) and factor.dtype is half and factor.offset.stride(axis) == 1
            if (
                neighbours
                and isinstance(first, Load)
                and axis.extent % 2 == 0
                and not (first.offset % 2).high
            ):
                words = TensorType(DType.U32, (first.buffer.type.size // 2,))
                return Load(Buffer(first.buffer.memory, first.buffer.number, words), first.offset // 2)
            bits = convert(apply(Op.BITCAST_CONVERT, [convert(factor, half)], DType.U16), DType.U32)
            low, high = (at(bits, axis, pairs.expr * 2 + step) for step in (0, 1))
            high = select(within(Constraint(pairs.expr * 2 + 1, 0, axis.high)), high, scalar(0, DType.U32))
            return apply(
                Op.OR, [low, apply(Op.SHIFT_LEFT, [high, scalar(16, DType.U32)], DType.U32)], DType.U32
            )

        product = apply(Op.MULTIPLY, [word(each) for each in narrow], dot.dtype)
        return Reduction((*dot.bound[:-1], pairs), (product,), dot.reducer, dot.precision, dot.block)

    return rewrite(stores, paired)


def multiply_add(builder: ir.IRBuilder, total: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    lanes = getattr(total.type, "count", 0)
    if lanes not in (4, 8, 16):
        raise Unsupported("paired products need whole registers")
    integer = isinstance(total.type.element, ir.IntType)
    halves = ir.VectorType(I16 if integer else BFLOAT, 2 * lanes)
    name = "llvm.x86.avx512.vpdpwssd" if integer else "llvm.x86.avx512bf16.dpbf16ps"
    return intrinsic(
        builder,
        f"{name}.{32 * lanes}",
        total.type,
        [total, *(builder.bitcast(each, halves) for each in (left, right))],
    )
