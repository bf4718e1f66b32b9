"""Times one call on the GPU's own clock, from a cold L2."""

from time import perf_counter_ns

import jax
import jax.numpy as jnp
import numpy as np

from fusetune_compiler.cuda.timer import nanoseconds, stamp
from fusetune_worker.lab.timing import Runner

_FLUSH_BYTES = 256 << 20
"""Five times an H100's L2."""
_SHORTEST_WAIT, _LONGEST_WAIT = 1 << 18, 1 << 22
"""Nanoseconds."""

_flush = jax.jit(lambda block: block + 1, donate_argnums=0)


class GpuClock:
    """The stream is held up until the host has queued the whole call, so only the device's time counts."""

    def __init__(self) -> None:
        self._block = jnp.zeros(_FLUSH_BYTES // 4, jnp.int32)
        self._no_wait = jax.device_put(np.uint32(0))
        self._waits: dict[int, jax.Array] = {}

    def __call__(self, runner: Runner) -> float:
        wait = _SHORTEST_WAIT
        while True:
            seconds, queueing = self._time(runner, wait)
            # A loop that the host drives cannot be queued ahead, however long the wait.
            if queueing < wait or wait >= _LONGEST_WAIT:
                return seconds
            wait = min(max(2 * wait, 1 << queueing.bit_length()), _LONGEST_WAIT)

    def _time(self, runner: Runner, wait: int) -> tuple[float, int]:
        """The call's seconds on the device, and the nanoseconds that the host took to queue it."""
        arguments = runner.fresh_arguments()
        if wait not in self._waits:
            self._waits[wait] = jax.device_put(np.uint32(wait)).block_until_ready()
        self._block = _flush(self._block)
        began = perf_counter_ns()
        start = stamp(self._waits[wait])
        results = runner.function(*arguments)
        stop = stamp(self._no_wait)
        queueing = perf_counter_ns() - began
        jax.block_until_ready(results)
        return (nanoseconds(stop) - nanoseconds(start)) * 1e-9, queueing
