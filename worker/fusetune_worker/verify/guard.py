"""Runs a kernel on poisoned outputs with a guard after each, to see what it leaves unwritten or overruns."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from fusetune_compiler.backend import Kernel
from fusetune_compiler.emit import call_kernel, to_stablehlo
from fusetune_compiler.ir.graph import Graph, Module, parameter
from fusetune_compiler.ir.types import TensorType
from fusetune_compiler.runtime import as_function
from fusetune_worker.verify.errors import same
from fusetune_worker.verify.examiner import Program, WrongResult

_LEAST_GUARD = 4096


def guarded(body: Graph, kernel: Kernel) -> Program:
    """The kernel as a function, which raises `WrongResult` if it writes past the end of a buffer."""
    outputs = [result.type for result in body.results]
    written = [*outputs, *kernel.scratch]
    padded = [TensorType(t.dtype, (t.size + max(_LEAST_GUARD, t.size // 8),)) for t in written]
    function = as_function(to_stablehlo(_into_given_buffers(body, kernel, padded)), kernel.objects)

    @jax.jit
    def run(turn: jax.Array, *arguments: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        poisons = [_poison(tensor, turn) for tensor in padded]
        buffers = [jnp.full(tensor.shape, poison) for tensor, poison in zip(padded, poisons, strict=True)]
        for output, source in kernel.updates.items():
            buffers[output] = buffers[output].at[: outputs[output].size].set(arguments[source].ravel())
        flat = function(*arguments, *buffers)
        intact = [same(f[t.size :], p).all() for f, t, p in zip(flat, written, poisons, strict=True)]
        return [f[: t.size].reshape(t.shape) for f, t in zip(flat, outputs, strict=False)], jnp.stack(intact)

    turns = itertools.cycle((True, False))

    def program(*arguments: jax.Array) -> Sequence[jax.Array]:
        results, intact = run(next(turns), *arguments)
        if False in (flags := intact.tolist()):
            index = flags.index(False)
            which = f"output {index}" if index < len(outputs) else "its scratch"
            raise WrongResult(f"the kernel writes past the end of {which}")
        return results  # type: ignore[no-any-return]

    return program


def _poison(tensor: TensorType, turn: jax.Array) -> jax.Array:
    """Two values take turns, since either might be what the kernel should have written."""
    dtype = tensor.dtype
    pair = (jnp.nan, -12345.0) if dtype.is_float else (0x5A, 0x33) if dtype.is_integer else (True, False)
    return jnp.where(turn, pair[0], pair[1]).astype(dtype.numpy)


def _into_given_buffers(body: Graph, kernel: Kernel, buffers: Sequence[TensorType]) -> Module:
    """A module that takes the fusion's inputs and then `buffers`, and returns the buffers once written."""
    inputs, extra = len(body.parameters), len(buffers)

    def renumbered(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(number if number < inputs else number + extra for number in numbers)

    calls = tuple(replace(c, reads=renumbered(c.reads), writes=renumbered(c.writes)) for c in kernel.calls)
    parameters = (*body.parameters, *map(parameter, buffers))
    aliases = {index: inputs + index for index in range(extra)}
    results = call_kernel(replace(kernel, calls=calls, scratch=(), updates={}), parameters, buffers, aliases)
    return Module(Graph(parameters, results))
