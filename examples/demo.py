"""Tunes a small JAX program end to end, loads the result, checks it, and prints the speed-up."""

import statistics
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import fusetune
from fusetune.progress import progress_bar
from fusetune.terminal import duration

BUDGET_SECONDS = 5


def gated_norm(x, gate, scale):
    """Gate the activations, then normalise each row."""
    y = x * jax.nn.sigmoid(gate)
    centred = y - y.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * scale


def race(functions, arguments, rounds=20, calls=10):
    """The median seconds per call of each function. They take turns, so that noise falls on all alike."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, own in zip(functions, times, strict=True):
            for _ in range(calls):
                start = time.perf_counter()
                jax.block_until_ready(function(*arguments))
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def main():
    random = np.random.default_rng(0)
    shapes = [(1024, 1024), (1024, 1024), (1024,)]
    arguments = [jnp.asarray(random.normal(size=shape), jnp.float32) for shape in shapes]
    stock = jax.jit(gated_norm)

    print("1. Lowering gated_norm to StableHLO", flush=True)
    module = stock.lower(*arguments).as_text().encode()

    print("2. Tuning it", flush=True)
    with fusetune.Local() as local, progress_bar("gated_norm") as on_progress:
        result = local.tune(module, fusetune.TuneOptions(budget=BUDGET_SECONDS), on_progress=on_progress)
    config = result.config
    origin = "From the cache" if result.cached else f"In {config.tuning_seconds:.1f} s"
    print(f"   {origin}: {config.outcome}, on {config.target.device}. {config.reason}".rstrip())

    print("3. Loading the .tuned file, and checking it against jax.jit")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gated_norm.tuned"
        result.save(path)
        tuned = fusetune.load(path)
    (actual,), expected = tuned(*arguments), stock(*arguments)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    print(f"   The largest difference is {np.abs(actual - expected).max():.1e}")

    print("4. Timing both")
    before, after = race([stock, tuned], arguments)
    print(f"   jax.jit {duration(before)}, fusetune {duration(after)}: speed-up {before / after:.2f}×")


if __name__ == "__main__":
    main()
