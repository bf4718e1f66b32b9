"""Runs CUDA kernels on NumPy arrays, in Triton's interpreter.

It is mended where it differs from a GPU (bf16, TF32, NaN, libdevice), and made stricter: a program may touch
only the buffers of its call, and no two programs may write one element, or write what another reads.
"""

import types
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import ml_dtypes
import numpy as np
import scipy.special
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_builder
from triton.runtime.jit import JITFunction

from fusetune_compiler.cuda.assemble import define

_LIBDEVICE = {
    **{name: getattr(np, name) for name in ("cbrt", "ceil", "cos", "exp", "expm1", "floor", "fmod")},
    **{name: getattr(np, name) for name in ("log", "log1p", "rint", "sin", "sqrt", "tan", "tanh")},
    "atan2": np.arctan2,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "pow": np.power,
    "round": lambda x: np.copysign(np.floor(abs(x)) + (abs(x) - np.floor(abs(x)) >= 0.5), x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_INSTRUCTIONS = {
    "ex2.approx.ftz.f32": lambda x: _flushed(np.exp2(x)),
    "rcp.approx.ftz.f32": lambda x: _flushed(1 / _flushed(x)),
    "rsqrt.approx.ftz.f32": lambda x: 1 / np.sqrt(_flushed(x)),
    "tanh.approx.f32": lambda x: np.tanh(x) * (1 - 2.0**-11),  # As far off as the PTX manual allows.
}


def _flushed(x):
    return np.where(abs(x) < 2.0**-126, x * 0, x)


@cache
def _scalar_type(name, original=interpreter._get_np_dtype):
    return original(tl.dtype(name))


def _numpy_type(dtype):
    """The interpreter's own builds its table anew for every op."""
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _scalar_type(dtype.scalar.name)


def _numbers(handle):
    return (
        handle.data.view(ml_dtypes.bfloat16).astype(np.float32)
        if handle.dtype == tl.bfloat16
        else handle.data
    )


def _handle(numbers, dtype):
    if dtype == tl.bfloat16:
        return TensorHandle(numbers.astype(np.float32).astype(ml_dtypes.bfloat16).view(np.uint16), dtype)
    return TensorHandle(np.asarray(numbers).astype(interpreter._get_np_dtype(dtype)), dtype)


def _tensor(numbers, dtype, shape):
    handle = _handle(np.reshape(numbers, shape or (1,)), dtype)
    return tl.tensor(handle, tl.block_type(dtype, list(shape)) if shape else dtype)


def _shape(tensor):
    return tuple(int(extent) for extent in tensor.shape)


def _in_f64(function):
    def call(*operands):
        numbers = function(*(each.handle.data.astype(np.float64) for each in operands))
        return _tensor(numbers, operands[0].dtype, np.broadcast_shapes(*map(_shape, operands)))

    return call


def _counting(count):
    def call(x):
        width = x.dtype.primitive_bitwidth
        counts = [count(int(word) % (1 << width), width) for word in x.handle.data.flat]
        return _tensor(np.array(counts), tl.int32, _shape(x))

    return call


def _binary(_, left, right, op):
    numbers = op(_numbers(left), _numbers(right))
    return TensorHandle(numbers, tl.int1) if numbers.dtype == bool else _handle(numbers, left.dtype.scalar)


def _shift_arithmetic(_, left, right):
    return _handle(
        left.data.view(f"i{left.data.itemsize}") >> right.data.view(f"i{right.data.itemsize}"), left.dtype
    )


def _dot(_, left, right, total, precision, __):
    factors = [_numbers(left), _numbers(right)]
    if left.dtype == tl.float32 and precision.name == "TF32":  # The tensor cores ignore the low 13 bits.
        factors = [(each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in factors]
    return _handle(np.matmul(*(each.astype(total.data.dtype) for each in factors)) + total.data, total.dtype)


def _reduce(operand, axis, combiner):
    """Halves meet, as in a warp's shuffles. The interpreter's own goes element by element."""
    tensors = operand if isinstance(operand, tuple) else (operand,)
    while (shape := _shape(tensors[0]))[axis] > 1:
        halves = (
            (np.split(each.handle.data, 2, axis)[side], each.dtype) for side in (0, 1) for each in tensors
        )
        tensors = combiner(*(_tensor(half, dtype, half.shape) for half, dtype in halves))
        tensors = tensors if isinstance(tensors, tuple) else (tensors,)
    results = tuple(
        _tensor(each.handle.data, each.dtype, shape[:axis] + shape[axis + 1 :]) for each in tensors
    )
    return results if isinstance(operand, tuple) else results[0]


def _range(*bounds, num_stages=None, flatten=False):
    numbers = (bound if isinstance(bound, int) else bound.handle.data.item() for bound in bounds)
    return (_tensor(np.int32(step), tl.int32, ()) for step in range(*numbers))


class Memory:
    """The arrays of one call. A pointer's upper bits say which, so that no offset leads into another."""

    def __init__(self, reads, writes):
        self.arrays = [*reads, *writes]
        self.program = 0
        self.bytes_read = 0
        self._writable = range(len(reads), len(self.arrays))
        self._owners = {id(array): np.full(array.size, -1, np.int32) for array in writes}

    def pointers(self):
        for number, array in enumerate(self.arrays):
            kind = tl.pointer_type(tl.uint8 if array.dtype == bool else getattr(tl, array.dtype.name))
            yield tl.tensor(TensorHandle(np.array([(2 * number + 1) << 48], np.uint64), kind), kind)

    def load(self, pointers, mask, other, *_):
        dtype = pointers.get_element_ty()
        values = np.array(
            np.broadcast_to(other.data if other else 0, mask.data.shape), interpreter._get_np_dtype(dtype)
        )
        if mask.data.any():
            number, offsets = self._locate(pointers, mask)
            values[mask.data] = self.arrays[number].reshape(-1).view(values.dtype)[offsets]
            self.bytes_read += offsets.size * values.itemsize
        return TensorHandle(values, dtype)

    def store(self, pointers, values, mask, *_):
        if mask.data.any():
            number, offsets = self._locate(pointers, mask)
            assert number in self._writable, "the kernel writes to an operand"
            assert len(np.unique(offsets)) == len(offsets), "two lanes write one element"
            self.arrays[number].reshape(-1).view(values.data.dtype)[offsets] = values.data[mask.data]

    def _locate(self, pointers, mask):
        addresses = pointers.data[mask.data].astype(np.int64)
        number = int(addresses[0] >> 49)
        array = self.arrays[number]
        offsets = (addresses - ((2 * number + 1) << 48)) // array.itemsize
        assert 0 <= offsets.min() <= offsets.max() < array.size, f"out of the bounds of pointer {number}"
        if (owners := self._owners.get(id(array))) is not None:
            assert np.isin(owners[offsets], (-1, self.program)).all(), "two programs race for one element"
            owners[offsets] = self.program
        return number, offsets


@contextmanager
def _interpreting():
    builder = {
        "binary_op": _binary,
        "cast_impl": lambda _, source, dtype: _handle(_numbers(source), dtype.scalar),
        "create_ashr": _shift_arithmetic,
        "create_dot": _dot,
        "get_all_ones_value": lambda _, dtype: _handle(np.array([-1]), dtype),
        "get_bf16": lambda _, value: _handle(np.array([value]), tl.bfloat16),
    }
    functions = {name: _in_f64(function) for name, function in _LIBDEVICE.items()}
    functions["clz"] = _counting(lambda word, width: width - word.bit_length())
    functions["popc"] = _counting(lambda word, _: word.bit_count())
    language = {
        "inline_asm_elementwise": lambda text, _, operands, *__: _in_f64(_INSTRUCTIONS[text.split()[0]])(
            *operands
        ),
        "range": _range,
        "reduce": _reduce,
    }
    with ExitStack() as stack:
        stack.callback(
            interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore
        )
        stack.enter_context(patch.multiple(InterpreterBuilder, create=True, **builder))
        stack.enter_context(patch.multiple(libdevice, **functions))
        stack.enter_context(patch.multiple(tl, **language))
        stack.enter_context(patch.object(JITFunction, "__call__", lambda self, *a, **k: self.fn(*a, **k)))
        options = interpreter.InterpreterOptions(sanitize_overflow=False)
        stack.enter_context(patch.object(interpreter_builder, "options", options))
        stack.enter_context(patch.object(interpreter, "_get_np_dtype", _numpy_type))
        # Only the compiler reads the type of a shape, and working it out takes a third of the time here.
        stack.enter_context(patch.object(tl.core, "_type_for_tuple_values", lambda *_: None))
        stack.enter_context(np.errstate(all="ignore"))
        yield


def launch(text, name, programs, memory):
    """Run the programs with these numbers."""
    kernel, pointers = define(text, name), list(memory.pointers())
    accesses = {
        "create_masked_load": staticmethod(memory.load),
        "create_masked_store": staticmethod(memory.store),
    }
    with _interpreting(), patch.multiple(InterpreterBuilder, **accesses):
        for memory.program in programs:
            interpreter_builder.grid_idx = (memory.program, 0, 0)
            kernel(*pointers)


def run(kernel, arrays):
    """Run a kernel on the arrays of all its buffers, and return the bytes that it loaded."""
    # Launches reuse their functions' names, so each is defined from its own part of the source.
    texts = kernel.source.split("import triton\n")[1:]
    total = 0
    for call, text in zip(kernel.calls, texts, strict=True):
        memory = Memory(*([arrays[number] for number in each] for each in (call.reads, call.writes)))
        launch(f"import triton\n{text}", call.config["name"], range(call.config["grid_x"]), memory)
        total += memory.bytes_read
    return total


def execute(kernel, inputs, buffers, aliases):
    """As the conformance runner wants it."""
    arrays = [np.array(array, order="C") for array in (*inputs, *buffers)]
    for output, source in aliases.items():
        arrays[len(inputs) + output] = arrays[source]
    run(kernel, arrays)
    return arrays[len(inputs) : len(arrays) - len(kernel.scratch)]
