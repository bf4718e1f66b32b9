"""Times a tuned module against stock XLA, and measures the roofline of this machine for it."""

import statistics
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp

import fusetune
from fusetune_compiler.backend import Machine
from fusetune_compiler.cost import Work, traffic
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.runtime import as_function
from fusetune_worker.lab.timing import Runner, elapsed, interleave, steady_allocator
from fusetune_worker.verify.draws import Draw, Inputs

SECONDS = 1.5
BURST_SECONDS = 0.05


def stock_tuned_and_roofline(path: Path, tuned: Path) -> tuple[float, float, float]:
    """Seconds per call. The allocator is left as a user's process has it until both are timed."""
    module = ingest(path.read_bytes())
    with jax.enable_x64(True):
        arguments = jax.device_put(Inputs.of(module.graph).draw(Draw.TYPICAL))
    stock = Runner(as_function(to_stablehlo(module)), arguments, module.donated)
    runners = [stock, replace(stock, function=fusetune.load(tuned))]
    stock_seconds, tuned_seconds = map(
        statistics.median, interleave(runners, elapsed, SECONDS, burst_seconds=BURST_SECONDS)
    )
    work = traffic(module.graph)
    return stock_seconds, tuned_seconds, work.seconds(_measured(work))


def _measured(work: Work) -> Machine:
    """The speed of a copy that moves as many bytes as `work`, so from the same cache; and of a matmul."""
    steady_allocator()
    stream = jnp.ones(max(work.bytes // 8, 1), jnp.float32)
    on_cpu = jax.default_backend() == "cpu"
    square = jnp.ones((1024, 1024), jnp.float32) if on_cpu else jnp.ones((8192, 8192), jnp.bfloat16)
    runners = [Runner(jax.jit(lambda x: [x + 1]), [stream]), Runner(jax.jit(lambda x: [x @ x]), [square])]
    copying, multiplying = (min(*interleave([runner], elapsed, 0.15)) for runner in runners)
    dot_flops_per_second = 2 * len(square) ** 3 / multiplying
    return Machine(
        bytes_per_second=2 * stream.nbytes / copying,
        flops_per_second=dot_flops_per_second / 2,  # A fused multiply-add counts twice, an addition once.
        dot_flops_per_second=dot_flops_per_second,
        launch_seconds=0.0,
        max_buffers=0,
    )
