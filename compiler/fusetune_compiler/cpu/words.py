"""Dots of narrow values, two or four products to an instruction.

Neighbours along the contracted axis are packed into one 32-bit word, by ordinary terms that staging then
treats as the operands' producers. The instructions multiply exactly and add in 32 bits, as the dot does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from llvmlite import ir

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.math.avx512 import BFLOAT
from fusetune_compiler.cpu.math.primitives import I8, I16, intrinsic
from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.tiles.program import Grid
from fusetune_compiler.tiles.terms import (
    Axis,
    Buffer,
    Load,
    Reduction,
    Result,
    Store,
    Term,
    apply,
    at,
    convert,
    find,
    is_op,
    points,
    rewrite,
    scalar,
    select,
    within,
)

_LEAST_REUSE = 8
"""With fewer rows or columns, packing an operand costs more than the instruction saves."""
_BITS = {1: DType.U8, 2: DType.U16}


@dataclass(frozen=True)
class _Instruction:
    name: str
    extension: str
    total: DType
    accepts: tuple[DType, ...]
    parts: tuple[DType, DType]
    """What it takes the words of each side to hold."""
    element: ir.Type
    right_word: DType = DType.U32
    """With `total`, this tells the renderer which instruction a dot was packed for."""
    vector_bytes: int = 64
    accumulates: bool = True


_BYTES = DType.U8, DType.S8
_SHORTS = DType.S32, (*_BYTES, DType.S16), (DType.S16, DType.S16), I16
_INSTRUCTIONS = (
    _Instruction("avx512bf16.dpbf16ps", "avx512bf16", DType.F32, (DType.BF16,), (DType.BF16,) * 2, BFLOAT),
    _Instruction("avx512.vpdpbusd", "avx512vnni", DType.S32, _BYTES, _BYTES, I8, DType.S32),
    _Instruction("avx512.vpdpwssd", "avx512vnni", *_SHORTS),
    _Instruction("avx2.pmadd.wd", "avx2", *_SHORTS, vector_bytes=32, accumulates=False),
)


def _available(isa: Isa) -> list[_Instruction]:
    return [
        each
        for each in _INSTRUCTIONS
        if each.extension in isa.features and each.vector_bytes == isa.vector_bytes
    ]


def is_in_words(dot: Reduction) -> bool:
    return bool(dot.factors) and dot.factors[0].dtype is not dot.dtype


def dots_in_words(stores: Sequence[Store], grid: Grid, isa: Isa) -> tuple[Store, ...]:
    def rule(term: Term) -> Term:
        if not isinstance(term, Result):
            return term
        dot = term.reduction
        narrow = [each.operands[0] for each in dot.factors if is_op(each, Op.CONVERT)]
        if len(narrow) != 2 or not _pays(dot, narrow, grid):
            return term
        for instruction in _available(isa):
            if instruction.total is dot.dtype and all(each.dtype in instruction.accepts for each in narrow):
                return (_in_bytes if instruction.parts == _BYTES else _in_words)(dot, narrow, instruction)
        return term

    return rewrite(stores, rule)


def _pays(dot: Reduction, narrow: Sequence[Term], grid: Grid) -> bool:
    axis = dot.bound[-1]
    if grid.window(axis) or any(points(dot.axes - each.axes) < _LEAST_REUSE for each in narrow):
        return False
    # Attention's scores are also summed one by one, so in words they would be computed a second time.
    over_axis = [each for each in find(Reduction, narrow) if axis in each.bound]
    return not any(axis in each.axes for each in find(Reduction, over_axis))


def _in_bytes(dot: Reduction, narrow: Sequence[Term], instruction: _Instruction) -> Term:
    """The instruction wants one side unsigned and the other signed. Where they are alike, the larger is moved
    by 128 into the other type, which changes the result by 128 times the sum of the smaller."""
    smaller, larger = sorted(narrow, key=lambda each: points(each.axes))
    is_signed = larger.dtype is DType.S8
    if smaller.dtype is not larger.dtype:
        return _in_words(dot, (smaller, larger) if is_signed else (larger, smaller), instruction)
    other = DType.U8 if is_signed else DType.S8
    flipped = apply(Op.XOR, (larger, scalar(-128 if is_signed else 128, larger.dtype)), larger.dtype)
    moved = apply(Op.BITCAST_CONVERT, (flipped,), other)
    product = _in_words(dot, (moved, smaller) if is_signed else (smaller, moved), instruction)
    total = Result(Reduction(dot.bound, (convert(smaller, dot.dtype),), dot.reducer, None, dot.block), 0)
    correction = apply(Op.MULTIPLY, (total, scalar(-128 if is_signed else 128, dot.dtype)), dot.dtype)
    return apply(Op.ADD, (product, correction), dot.dtype)


def _in_words(dot: Reduction, narrow: Sequence[Term], instruction: _Instruction) -> Term:
    *outer, axis = dot.bound
    count = 4 // instruction.parts[0].bytes
    number = Variable(f"{axis}_word", -(-axis.extent // count))
    sides = zip(narrow, instruction.parts, (DType.U32, instruction.right_word), strict=True)
    words = [_word(convert(factor, part), axis, number, dtype) for factor, part, dtype in sides]
    product = apply(Op.MULTIPLY, words, dot.dtype)
    return Result(Reduction((*outer, number), (product,), dot.reducer, dot.precision, dot.block), 0)


def _word(factor: Term, axis: Axis, number: Axis, dtype: DType) -> Term:
    """The elements of `factor` along `axis` that the word with this number holds, and zeros past the end."""
    size = factor.dtype.bytes
    count = 4 // size
    first = at(factor, axis, number.expr * count)
    is_run = isinstance(factor, Load) and factor.offset.stride(axis) == 1 and axis.extent % count == 0
    if is_run and isinstance(first, Load) and not (first.offset % count).high:
        words = TensorType(dtype, (first.buffer.type.size // count,))
        return Load(Buffer(first.buffer.memory, first.buffer.number, words), first.offset // count)
    bits = convert(apply(Op.BITCAST_CONVERT, [factor], _BITS[size]), dtype)

    def part(step: int) -> Term:
        position = number.expr * count + step
        own = select(within(Constraint(position, 0, axis.high)), at(bits, axis, position), scalar(0, dtype))
        return apply(Op.SHIFT_LEFT, (own, scalar(8 * size * step, dtype)), dtype) if step else own

    return reduce(lambda low, high: apply(Op.OR, (low, high), dtype), map(part, range(count)))


def multiply_add(
    builder: ir.IRBuilder, isa: Isa, dot: Reduction, total: ir.Value, words: Sequence[ir.Value]
) -> ir.Value:
    lanes = getattr(total.type, "count", 0)
    if lanes not in (4, 8, 16):
        raise Unsupported("products of words need whole registers")
    (instruction,) = (
        each for each in _available(isa) if (each.total, each.right_word) == (dot.dtype, dot.factors[1].dtype)
    )
    parts = ir.VectorType(instruction.element, 4 * lanes // instruction.parts[0].bytes)
    factors = [builder.bitcast(each, parts) for each in words]
    if not instruction.accumulates:
        name = "sse2.pmadd.wd" if lanes == 4 else instruction.name
        return builder.add(total, intrinsic(builder, f"llvm.x86.{name}", total.type, factors))
    return intrinsic(builder, f"llvm.x86.{instruction.name}.{32 * lanes}", total.type, [total, *factors])
