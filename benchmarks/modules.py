"""Tunes modules, then times each against stock XLA in a fresh process, loaded as users load it.

python -m benchmarks.modules FOLDER_OR_FILES... [--json FILE] [--budget SECONDS] [--keep FOLDER]
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from fusetune_schemas.config import FusionSearch, TunedConfig
from fusetune_schemas.errors import Refusal
from fusetune_schemas.options import DEFAULT_BUDGET, TuneOptions
from fusetune_worker.contract import Device, Tuned
from fusetune_worker.devices import exclusive, find_devices
from fusetune_worker.tuner import Tuner

R = TypeVar("R")

HEADER = (
    f"{'module':<24}{'stock ms':>10}{'tuned ms':>10}{'ratio':>8}{'claimed':>9}{'roofline':>10}"
    f"{'memory':>8}{'tuning s':>10}{'tuner MB':>10}  outcome"
)


@dataclass(frozen=True)
class Row:
    module: str
    stock_seconds: float
    tuned_seconds: float
    ratio: float
    claimed_ratio: float
    roofline_share: float
    memory_share: float
    tuning_seconds: float
    peak_bytes: int
    outcome: str
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.module:<24}{self.stock_seconds * 1e3:>10.3f}{self.tuned_seconds * 1e3:>10.3f}"
            f"{self.ratio:>7.2f}×{self.claimed_ratio:>8.2f}×{self.roofline_share:>10.0%}"
            f"{self.memory_share:>8.0%}{self.tuning_seconds:>10.1f}{self.peak_bytes / 2**20:>10.0f}"
            f"  {self.outcome}  {self.reason:.150}"
        ).rstrip()


class Uncached:
    """A job that has no cache and is never cancelled."""

    def find_config(self, fingerprint: str) -> str | None:
        return None

    def find_fusion(self, fingerprint: str) -> FusionSearch | None:
        return None

    def save_fusion(self, search: FusionSearch) -> None: ...

    def report(self, progress: float, stage: str) -> None: ...

    def should_stop(self) -> bool:
        return False


def tune(device: Device, module: Path, output: Path, budget: float) -> tuple[TunedConfig, int] | str:
    """The config, and the peak memory of this process and its largest sandbox together; or the refusal."""
    with Tuner(device) as tuner:
        try:
            tuned = tuner.tune(module.read_bytes(), TuneOptions(budget=budget), Uncached())
        except Refusal as refusal:
            return f"{refusal.code}: {refusal.message}"
    assert isinstance(tuned, Tuned)
    output.write_bytes(tuned.archive)
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return tuned.config, peak * (1 if sys.platform == "darwin" else 1024)


def measure(module: Path, tuned: Path) -> tuple[float, float, float]:
    from benchmarks.measure import stock_tuned_and_roofline  # Only the fresh process imports JAX.

    return stock_tuned_and_roofline(module, tuned)


def in_fresh_process(function: Callable[..., R], *arguments: Any) -> R:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def benchmark(device: Device, module: Path, folder: Path, budget: float) -> Row | str:
    output = folder / f"{module.stem}.tuned"
    result = in_fresh_process(tune, device, module, output, budget)
    if isinstance(result, str):
        return result
    config, peak_bytes = result
    with exclusive(device, lambda: False):
        stock, tuned, roofline = in_fresh_process(measure, module, output)
    return Row(
        module=module.stem,
        stock_seconds=stock,
        tuned_seconds=tuned,
        ratio=stock / tuned,
        claimed_ratio=config.speedup,
        roofline_share=roofline / tuned,
        memory_share=config.tuned_peak_bytes / max(config.stock_peak_bytes, 1),
        tuning_seconds=config.tuning_seconds,
        peak_bytes=peak_bytes,
        outcome=config.outcome,
        reason=config.reason,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="modules, or folders of them")
    parser.add_argument("--json", type=Path, help="also write the table to this file")
    parser.add_argument("--budget", type=float, default=DEFAULT_BUDGET, help="seconds of search for each")
    parser.add_argument("--keep", type=Path, help="keep the .tuned files in this folder")
    options = parser.parse_args()
    modules = [
        file for path in options.paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    if missing := [module for module in modules if not module.is_file()]:
        parser.error(f"{missing[0]} is not a file")

    device = find_devices()[0]
    target = device.target
    print(f"{target.device}, {target.threads} threads, jaxlib {target.jaxlib}\n{HEADER}", flush=True)
    rows: list[Row] = []
    refused: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for module in modules:
            row = benchmark(device, module, folder, options.budget)
            if isinstance(row, Row):
                rows.append(row)
            else:
                refused[module.stem] = row
            print(row if isinstance(row, Row) else f"{module.stem:<24}refused, {row}", flush=True)

    mean = statistics.geometric_mean(row.ratio for row in rows) if rows else None
    if mean:
        print(f"{'geometric mean':<44}{mean:>7.2f}×")
        print(f"median tuning time: {statistics.median(row.tuning_seconds for row in rows):.1f} s")
    tally = Counter(
        [row.outcome for row in rows] + [f"refused ({why.partition(':')[0]})" for why in refused.values()]
    )
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    if options.json:
        report = {"modules": list(map(asdict, rows)), "refused": refused, "geometric_mean": mean}
        options.json.write_text(json.dumps({"target": target.model_dump(mode="json"), **report}, indent=2))


if __name__ == "__main__":
    main()
