"""Measures what a device can do, for the cost model and for rooflines."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp

from fusetune_compiler.backend import Backend, Machine
from fusetune_compiler.cost import Work, traffic
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.ops import Op
from fusetune_worker.lab.fusion import Fusion
from fusetune_worker.lab.timing import Runner, elapsed, steady_allocator
from fusetune_worker.protocol import Peaks

_BUFFER_BYTES = (2 << 20, 16 << 20, 32 << 20, 64 << 20)
_MATRIX_ROWS = 640
_REPEATS = 32
_HEADROOM = 1.1
"""No real kernel quite reaches the device's peak, and that includes those timed here."""
_STEP = 4


def stated(machine: Machine) -> Peaks:
    return Peaks(
        bytes_per_second={0: machine.bytes_per_second}, dot_flops_per_second=machine.dot_flops_per_second
    )


def measured(backend: Backend) -> Peaks:
    """The fastest of several runs, since a busy machine can only make one slower."""
    steady_allocator()
    return Peaks(
        bytes_per_second={2 * size: _HEADROOM * _bandwidth(size) for size in _BUFFER_BYTES},
        dot_flops_per_second=_HEADROOM * _multiplying(backend),
    )


def calibrated(machine: Machine, peaks: Peaks) -> Machine:
    """For cutting modules. Rates move in coarse steps, so that noise changes no cut and no cache key."""

    def correction(ratio: float) -> float:
        return float(_STEP ** math.trunc(math.log(ratio, _STEP)))

    from_memory = peaks.bytes_per_second[max(peaks.bytes_per_second)]
    computing = correction(peaks.dot_flops_per_second / machine.dot_flops_per_second)
    return replace(
        machine,
        bytes_per_second=machine.bytes_per_second * correction(from_memory / machine.bytes_per_second),
        flops_per_second=machine.flops_per_second * computing,
        dot_flops_per_second=machine.dot_flops_per_second * computing,
    )


def roofline(graph: Graph, peaks: Peaks) -> float:
    """The seconds that no kernel for `graph` should beat."""
    work = traffic(graph)
    smallest = max((size for size in peaks.bytes_per_second if size <= work.bytes), default=0)
    bandwidth = max(rate for size, rate in peaks.bytes_per_second.items() if size >= smallest)
    return max(work.bytes / bandwidth, _full_flops(graph, work) / peaks.dot_flops_per_second)


def _full_flops(graph: Graph, work: Work) -> float:
    """Narrow operands share a lane, and a mask made of indices lets about half of the blocks be skipped."""
    dots = [node for node in graph.nodes if node.op.contracts]
    narrowest = min((operand.dtype.bytes for dot in dots for operand in dot.operands), default=4)
    is_masked = {Op.IOTA, Op.SELECT} <= {node.op for node in graph.nodes}
    return (work.flops + work.dot_flops * min(narrowest / 4, 1)) / (2 if dots and is_masked else 1)


def _bandwidth(size: int) -> float:
    """An update in place is the fastest way to move bytes: it reads no line only to overwrite it."""
    increment = jax.jit(lambda block: [block + 1], donate_argnums=0)
    held = [jnp.zeros(size // 4, jnp.float32)]

    def step() -> list[jax.Array]:
        held[:] = increment(*held)
        return held

    return 2 * size / _fastest(Runner(step, ()))


def _multiplying(backend: Backend) -> float:
    square = jax.ShapeDtypeStruct((_MATRIX_ROWS, _MATRIX_ROWS), jnp.float32)
    graph = ingest(jax.jit(jnp.matmul).lower(square, square).as_text().encode()).graph
    product = Fusion(graph, backend, elapsed)
    runners = product.runner(None), product.runner(product.space.seeds()[0])
    return 2 * _MATRIX_ROWS**3 / min(map(_fastest, runners))


def _fastest(runner: Runner) -> float:
    return min(elapsed(runner) for _ in range(_REPEATS))
