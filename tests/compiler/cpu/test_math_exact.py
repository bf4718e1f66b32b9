"""Ops with exactly one right answer, against stock XLA on the values where answers differ most."""

import operator
import re

import jax
import numpy as np
import pytest
from jax import lax
from llvmlite import ir

from fusetune_compiler.cpu import llvm
from fusetune_compiler.cpu.math import Arithmetic, register_type
from fusetune_compiler.ir.ops import Direction, Op, Role
from fusetune_compiler.ir.types import DType, Kind
from tests.compiler.cpu.math_helpers import (
    AVX512,
    NEON,
    RUNNABLE,
    assert_identical,
    denormals_flushed,
    loop,
    run,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [dtype for dtype in DType if dtype.kind is not Kind.OTHER]
FLOATS = [dtype for dtype in DTYPES if dtype.is_float]
HALVES = [DType.BF16, DType.F16]
EVERY_HALF = np.arange(2**16, dtype=np.uint16)

# Op: stock XLA's version, and the number of operands.
LOGIC = {
    Op.AND: (lax.bitwise_and, 2),
    Op.MAXIMUM: (lax.max, 2),
    Op.MINIMUM: (lax.min, 2),
    Op.NOT: (lax.bitwise_not, 1),
    Op.OR: (lax.bitwise_or, 2),
    Op.XOR: (lax.bitwise_xor, 2),
}
ARITHMETIC = {
    Op.ADD: (lax.add, 2),
    Op.CLAMP: (lax.clamp, 3),
    Op.DIVIDE: (lax.div, 2),
    Op.MULTIPLY: (lax.mul, 2),
    Op.NEGATE: (lax.neg, 1),
    Op.REMAINDER: (lax.rem, 2),
    Op.SUBTRACT: (lax.sub, 2),
}
SIGNED = {Op.ABS: (lax.abs, 1), Op.SIGN: (lax.sign, 1)}
BITS = {
    Op.COUNT_LEADING_ZEROS: (lax.clz, 1),
    Op.POPCOUNT: (lax.population_count, 1),
    Op.SHIFT_LEFT: (lax.shift_left, 2),
    Op.SHIFT_RIGHT_ARITHMETIC: (lax.shift_right_arithmetic, 2),
    Op.SHIFT_RIGHT_LOGICAL: (lax.shift_right_logical, 2),
}
OPS = {
    Kind.BOOL: LOGIC,
    Kind.UNSIGNED: LOGIC | ARITHMETIC | BITS,
    Kind.SIGNED: LOGIC | ARITHMETIC | BITS | SIGNED,
    Kind.FLOAT: ARITHMETIC | SIGNED,
}


@pytest.fixture(autouse=True)
def wide_types():
    with jax.enable_x64(True):
        yield


def edges(dtype):
    powers = [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)]
    if dtype.is_float:
        ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 65519, 65520, 3.4e38]
        values = np.array([0, 1e-7, 0.5, 0.999, 1, 2.5, 7, np.inf, np.nan, *ties, *powers], np.float64)
    else:
        values = np.array([0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, *powers[:-1]], np.uint64)
    values = np.concatenate([values, -values]).astype(dtype.numpy)
    return np.unique(values) if not dtype.is_float else values


def combinations(dtype, count):
    return [axis.ravel() for axis in np.meshgrid(*[edges(dtype)] * count)]


def check(op, operands, expected, **options):
    for isa in RUNNABLE.values():
        assert_identical(run(isa, op, *operands, mode=denormals_flushed, **options), np.asarray(expected))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ops_match_stock(dtype):
    ops = OPS[dtype.kind]
    operands = [combinations(dtype, count) for _, count in ops.values()]
    stock = jax.jit(lambda inputs: [f(*xs) for (f, _), xs in zip(ops.values(), inputs, strict=True)])
    for op, inputs, expected in zip(ops, operands, stock(operands), strict=True):
        if op is Op.CLAMP and dtype.is_float:
            # Stock XLA takes the zeros for equal.
            ordered = np.sum([x == 0 for x in inputs], axis=0) < 2
            inputs, expected = [x[ordered] for x in inputs], np.asarray(expected)[ordered]
        check(op, inputs, expected)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions_match_stock(source):
    x = edges(source)
    stock = jax.jit(lambda x: [lax.convert_element_type(x, dtype.numpy) for dtype in DTYPES])
    for dtype, expected in zip(DTYPES, stock(x), strict=True):
        check(Op.CONVERT, [x], expected, dtype=dtype)


@pytest.mark.parametrize("dtype", [DType.PRED, DType.S8, DType.U32, DType.BF16, DType.F64], ids=str)
def test_comparisons_and_selection(dtype):
    x, y = combinations(dtype, 2)
    for direction in Direction:
        expected = getattr(operator, direction.name.lower())(x, y)
        check(Op.COMPARE, [x, y], expected, dtype=DType.PRED, direction=direction)
    check(Op.SELECT, [x < y, x, y], np.where(x < y, x, y))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extrema_keep_nan_and_order_the_zeros(dtype):
    x, y = combinations(dtype, 2)
    larger = (x > y) | ((x == y) & ~np.signbit(x))
    nan = np.isnan(x) | np.isnan(y)
    check(Op.MAXIMUM, [x, y], np.where(nan, x + y, np.where(larger, x, y)))
    check(Op.MINIMUM, [x, y], np.where(nan, x + y, np.where(larger, y, x)))
    check(Op.IS_FINITE, [x], np.isfinite(x), dtype=DType.PRED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_keeps_what_a_product_would_round_away(dtype):
    small = np.finfo(dtype).eps * np.arange(1, 20, dtype=dtype)
    check(Op.FMA, [1 + small, 1 - small, np.full_like(small, -1)], -small * small)


def test_booleans_add_as_or_and_multiply_as_and():
    x, y = combinations(DType.PRED, 2)
    check(Op.ADD, [x, y], x | y)
    check(Op.MULTIPLY, [x, y], x & y)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_half_survives_a_bitcast_and_widens_exactly(dtype):
    halves = EVERY_HALF.view(dtype.numpy)
    check(Op.BITCAST_CONVERT, [halves], EVERY_HALF, dtype=DType.U16)
    check(Op.CONVERT, [halves], halves.astype(np.float32), dtype=DType.F32)
    check(Op.SELECT, [EVERY_HALF % 2 == 0, halves, halves], halves)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_narrowing_rounds_to_even_at_every_tie(dtype):
    halves = np.sort(EVERY_HALF.view(dtype.numpy).astype(np.float64))
    ties = ((halves[1:] + halves[:-1]) / 2).astype(np.float32)
    awkward_nans = np.uint32([0x7F80_0001, 0x7FFF_FFFF, 0xFFFF_FFFF]).view(np.float32)
    x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), awkward_nans])
    check(Op.CONVERT, [x], x.astype(dtype.numpy), dtype=dtype)


def chain(isa, *steps):
    """The assembly of a function that applies `(op, dtype)` steps to an f32 vector, and stores bf16."""
    module = ir.Module()
    vector = ir.VectorType(register_type(DType.F32), 16)
    function = ir.Function(module, ir.FunctionType(ir.VectorType(ir.IntType(16), 16), [vector]), "chain")
    builder = ir.IRBuilder(function.append_basic_block())
    arithmetic, value, current = Arithmetic(builder, isa), function.args[0], DType.F32
    for op, dtype in steps:
        value, current = arithmetic.apply(op, [value], [current], dtype), dtype
    builder.ret(arithmetic.to_memory(value, DType.BF16))
    return llvm.assembly(module, isa)


def test_bf16_is_rounded_once_and_by_the_flushing_instruction_only_after_arithmetic():
    assert chain(AVX512, (Op.SQRT, DType.F32), (Op.CONVERT, DType.BF16)).count("vcvtneps2bf16") == 1
    assert "vcvtneps2bf16" not in chain(AVX512, (Op.NEGATE, DType.F32), (Op.CONVERT, DType.BF16))


@pytest.mark.parametrize("op", [op for op in Op if op.role is Role.ELEMENTWISE], ids=str)
def test_every_op_compiles_to_neon_vectors(op):
    dtype = DType.S32 if op in BITS | LOGIC and op not in (Op.MAXIMUM, Op.MINIMUM) else DType.F32
    _, count = OPS[Kind.SIGNED].get(op, (None, 2 if op in (Op.ATAN2, Op.COMPARE, Op.POWER) else 1))
    operands = {Op.SELECT: [DType.PRED, dtype, dtype], Op.FMA: [dtype] * 3}.get(op, [dtype] * count)
    results = {Op.COMPARE: DType.PRED, Op.IS_FINITE: DType.PRED, Op.CONVERT: DType.BF16}
    module = loop(NEON, 4, op, operands, results.get(op, dtype), Direction.LT)
    assert re.search(r"\b(v\d+\.\d+[bhsd]|q\d+)\b", llvm.assembly(module, NEON))
