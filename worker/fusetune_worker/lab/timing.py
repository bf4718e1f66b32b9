"""Times programs against each other, by elapsed time."""

import ctypes
import gc
import math
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fusetune_schemas.config import Timing

_BURST_SECONDS = 0.002
_WARM_UP_SECONDS = 0.02
_IDLE_SECONDS = 0.01
"""Longer than a scheduler's tick, by which the time of other threads is counted."""
_LEAST_ROUNDS = 3
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # malloc.h

_copy = jax.jit(lambda arrays: [jnp.copy(array) for array in arrays])


@dataclass(frozen=True)
class Runner:
    """A function and its arguments."""

    function: Callable[..., Any]
    arguments: Sequence[jax.Array]
    donated: frozenset[int] = frozenset()

    def fresh_arguments(self) -> list[jax.Array]:
        """The arguments, with copies of those that a call uses up."""
        arguments = list(self.arguments)
        if donated := sorted(self.donated):
            copies = jax.block_until_ready(_copy([arguments[index] for index in donated]))
            for index, copy in zip(donated, copies, strict=True):
                arguments[index] = copy
        return arguments

    def __call__(self) -> Any:
        return jax.block_until_ready(self.function(*self.fresh_arguments()))


Clock = Callable[[Runner], float]
"""The seconds that one call takes. A device may bring its own, to flush a cache or read its own timers."""


def elapsed(runner: Runner) -> float:
    arguments = runner.fresh_arguments()
    start = time.perf_counter()
    for result in runner.function(*arguments):
        result.block_until_ready()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Ratio:
    """One program's time over another's, from rounds in which both ran."""

    median: float
    uncertainty: float
    """The standard error of `median`, as a share of it."""

    @classmethod
    def of(cls, times: Sequence[float], rival: Sequence[float]) -> "Ratio":
        low, median, high = np.quantile(np.log(np.divide(times, rival)), (0.25, 0.5, 0.75))
        return cls(math.exp(median), float(high - low) / math.sqrt(len(times)))


def interleave(
    runners: Sequence[Runner],
    clock: Clock,
    seconds: float,
    decided: Callable[[list[list[float]]], bool] = lambda _: False,
    burst_seconds: float = _BURST_SECONDS,
) -> list[list[float]]:
    """For each runner, its time in each round. Rounds go on for `seconds`, or until `decided`."""
    for runner in runners:
        _burst(runner, clock, 0.0)
    times: list[list[float]] = [[] for _ in runners]
    turns = list(zip(runners, times, strict=True))
    deadline = time.monotonic() + seconds
    gc.disable()
    try:
        while len(times[0]) < _LEAST_ROUNDS or not (time.monotonic() > deadline or decided(times)):
            for runner, own in turns:
                own.append(_burst(runner, clock, burst_seconds))
            turns[1:] = turns[:0:-1]  # Each follows each of the others equally often.
    finally:
        gc.enable()
    return times


def duel(candidate: Runner, rival: Runner, clock: Clock, seconds: float) -> float:
    """The candidate's time over the rival's. A clear loser is dropped early; a seeming winner never is.

    A gain is reduced by its uncertainty, or on a noisy machine luck would keep a search going for ever.
    """

    def lost(times: list[list[float]]) -> bool:
        ratio = Ratio.of(*times)
        return ratio.median > 1 + 3 * ratio.uncertainty + 0.3 / len(times[0])

    ratio = Ratio.of(*interleave([candidate, rival], clock, seconds, lost))
    return max(ratio.median, min(ratio.median * math.exp(ratio.uncertainty), 1.0))


def summarise(times: Sequence[float]) -> Timing:
    low, median, high = map(float, np.quantile(times, (0.25, 0.5, 0.75)))
    return Timing(median=median, low=low, high=high, samples=len(times))


@cache
def steady_allocator() -> None:
    """Have glibc keep what it frees, for good.

    Whether a fresh buffer costs page faults otherwise depends on what was allocated before it, and
    that can double a time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)


def _burst(runner: Runner, clock: Clock, seconds: float) -> float:
    """The median of a few calls in a row, after one that refills the caches from the last runner's turn."""
    if (first := clock(runner)) > _WARM_UP_SECONDS:
        _await_idle(first)
        return first
    deadline = time.monotonic() + seconds
    times = [clock(runner)]
    while time.monotonic() < deadline:
        times.append(clock(runner))
    return statistics.median(times)


def _await_idle(seconds: float) -> None:
    """XLA frees a call's scratch after its results are ready. The next runner must not pay for that."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS / 2:
            return
