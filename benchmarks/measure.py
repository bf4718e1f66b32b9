"""Times a tuned module against stock XLA, and measures the roofline of this machine for it."""

import statistics
from dataclasses import replace
from pathlib import Path

import jax

import fusetune
from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.runtime import as_function
from fusetune_worker.lab.calibration import roofline
from fusetune_worker.lab.lab import Lab
from fusetune_worker.lab.timing import Runner, elapsed, interleave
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
    lab = Lab(open_backend)
    lab.attach(local_targets()[0])
    return stock_seconds, tuned_seconds, roofline(module.graph, lab.calibrate())
