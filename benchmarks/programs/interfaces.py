"""Takes one program through each interface."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

import fusetune
from benchmarks.measure import BURST_SECONDS, SECONDS
from benchmarks.programs import dots, layers, science, steps  # noqa: F401
from benchmarks.programs.registry import PROGRAMS
from fusetune_compiler.ingest import ingest
from fusetune_schemas.options import TuneOptions
from fusetune_worker.lab.timing import Runner, elapsed, interleave
from fusetune_worker.verify.draws import Draw, Inputs

HEADER = (
    f"{'program':<24}{'stock ms':>10}{'load':>9}{'jit':>9}{'claimed':>9}"
    f"{'tuning s':>10}{'hit ms':>8}  outcome"
)


@dataclass(frozen=True)
class Row:
    program: str
    stock_seconds: float
    ratios: tuple[float, float, float]
    """Over stock: through `load`, through `jit`, and as the config claims."""
    miss_seconds: float
    hit_seconds: float
    """Both are from submitting the module to holding its `.tuned` file."""
    outcome: str

    def __str__(self) -> str:
        return (
            f"{self.program:<24}{self.stock_seconds * 1e3:>10.3f}"
            + "".join(f"{ratio:>8.2f}×" for ratio in self.ratios)
            + f"{self.miss_seconds:>10.1f}{self.hit_seconds * 1e3:>8.1f}  {self.outcome}"
        )


def measure(name: str, server: str, budget: float) -> Row:
    function, signature = PROGRAMS[name]
    shapes, tree = jax.tree.flatten(signature)

    def flat(*arrays: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(function(*tree.unflatten(arrays)))

    stock = jax.jit(flat)
    module = stock.lower(*shapes).as_text().encode()
    with fusetune.Client(server) as client:
        (result, miss), (_, hit) = (
            _timed(lambda: client.tune(module, TuneOptions(budget=budget))) for _ in range(2)
        )
    arguments = jax.device_put(Inputs.of(ingest(module).graph).draw(Draw.TYPICAL))
    functions = (
        stock,
        fusetune.load(result.archive),
        fusetune.jit(flat, wait=True, server=server, budget=budget),
    )
    times = interleave(
        [Runner(each, arguments) for each in functions], elapsed, SECONDS, burst_seconds=BURST_SECONDS
    )
    seconds, loaded, jitted = map(statistics.median, times)
    ratios = seconds / loaded, seconds / jitted, result.config.speedup
    return Row(
        name, seconds, ratios, miss, hit, f"{result.config.outcome}  {result.config.reason:.100}".strip()
    )


def _timed(action: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return action(), time.perf_counter() - start
