"""Runs one elementwise op over NumPy arrays."""

import ctypes
import itertools
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
from llvmlite import ir

from fusetune_compiler.cpu import host, link, llvm
from fusetune_compiler.cpu.math import Arithmetic, memory_type
from fusetune_compiler.cpu.math.primitives import I64, shaped
from fusetune_compiler.ir.types import DType

_X86 = host.triple() if host.isa().is_x86 else "x86_64-unknown-linux-gnu"
AVX2 = host.Isa(_X86, frozenset({"avx", "avx2", "fma", "f16c"}))
AVX512 = host.Isa(
    _X86, AVX2.features | {f"avx512{name}" for name in ("f", "bw", "cd", "dq", "vl", "bf16", "vnni")}
)
SSE2 = host.Isa(_X86, frozenset())
NEON = host.Isa("aarch64-unknown-linux-gnu", frozenset({"neon", "fp-armv8"}))
RUNNABLE = {"host": host.isa()}
if host.isa().has_avx512:
    RUNNABLE["avx2"] = AVX2
if host.isa().is_x86:
    RUNNABLE["sse2"] = SSE2

_DTYPES = {dtype.numpy: dtype for dtype in DType}
_names = itertools.count()


def loop(isa, lanes, op, operand_dtypes, dtype, direction=None):
    """A module whose `run(count, result, *operands)` applies `op` to `count` vectors."""
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [I64] + [ir.PointerType()] * (1 + len(operand_dtypes)))
    function = ir.Function(module, signature, "run")
    count, result, *operands = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    arithmetic = Arithmetic(builder, isa)

    def load(pointer, dtype):
        vector = shaped(memory_type(dtype), lanes)
        loaded = builder.load(builder.gep(pointer, [index], source_etype=vector), typ=vector, align=1)
        return arithmetic.from_memory(loaded, dtype)

    value = arithmetic.apply(op, list(map(load, operands, operand_dtypes)), operand_dtypes, dtype, direction)
    stored = arithmetic.to_memory(value, dtype)
    builder.store(stored, builder.gep(result, [index], source_etype=stored.type), align=1)
    following = builder.add(index, I64(1))
    index.add_incoming(I64(0), entry)
    index.add_incoming(following, body)
    builder.cbranch(builder.icmp_signed("<", following, count), body, end)
    builder.position_at_end(end)
    builder.ret_void()
    return module


@cache
def library(isa, *arguments):
    return link.link(f"math{next(_names)}", llvm.object_code(loop(isa, *arguments), isa), "run")


def run(isa, op, *operands, dtype=None, direction=None, lanes="native", mode=nullcontext):
    lanes = isa.vector_bytes // 4 if lanes == "native" else lanes
    operand_dtypes = tuple(_DTYPES[operand.dtype] for operand in operands)
    dtype = dtype or operand_dtypes[-1]
    size = len(operands[0])
    count = -(-size // (lanes or 1))
    arrays = [np.resize(array, count * (lanes or 1)) for array in (np.zeros(size, dtype.numpy), *operands)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    function = signature(library(isa, lanes, op, operand_dtypes, dtype, direction)["run"])
    with mode():
        function(count, *(array.ctypes.data for array in arrays))
    return arrays[0][:size]


_X86_MODE = """
define i64 @exchange(i64 %mode) {
  %cell = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %old = load i32, ptr %cell
  %new = trunc i64 %mode to i32
  store i32 %new, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  %wide = zext i32 %old to i64
  ret i64 %wide
}"""
_ARM_MODE = """
define i64 @exchange(i64 %mode) {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret i64 %old
}"""


@cache
def _mode_library():
    code = llvm.object_code(_X86_MODE if host.isa().is_x86 else _ARM_MODE, host.isa())
    return link.link("float_mode", code, "exchange")


@contextmanager
def denormals_flushed():
    """The mode in which XLA runs kernels."""
    exchange = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_mode_library()["exchange"])
    previous = exchange(0x9FC0 if host.isa().is_x86 else 1 << 24)
    try:
        yield
    finally:
        exchange(previous)


def assert_identical(result, expected):
    """The same bits, the sign of zero included, except that any NaN will do for another."""
    assert result.dtype == expected.dtype
    unsigned = f"u{result.itemsize}"
    differ = (result.view(unsigned) != expected.view(unsigned)) & ~(np.isnan(result) & np.isnan(expected))
    assert not differ.any(), f"at {np.flatnonzero(differ)}: {result[differ]} is not {expected[differ]}"
