"""Compares the winner for a module's slowest fusion with its first guess, and with a far longer search.

python -m benchmarks.search FILES... [--candidates COUNT]

The space is too large to list, so the long search is best-first: it times every neighbour of the fastest
candidate that it has not yet expanded, until it has timed COUNT.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.modules import Uncached, in_fresh_process
from fusetune_schemas.config import FusionConfig, Knobs, Verdict
from fusetune_schemas.options import TuneOptions
from fusetune_schemas.target import Target
from fusetune_worker.contract import Tuned
from fusetune_worker.devices import exclusive, find_devices, memory_limit
from fusetune_worker.tuner import Tuner

_FINALISTS = 4
_FINAL_DUELS = 5


def against_winner(target: Target, module: bytes, fusion: FusionConfig, count: int) -> tuple[float, float]:
    """The times of the first guess and of the long search's best, over the winner's."""
    from fusetune_compiler.backends import open_backend  # Only the fresh process imports JAX.
    from fusetune_worker.lab.lab import Lab

    lab, name = Lab(open_backend), fusion.fingerprint
    lab.attach(target)
    lab.ingest(module, (), memory_limit())
    timed: list[tuple[float, Knobs]] = []
    seen: list[Knobs] = []
    expanded: list[Knobs] = []
    waiting = list(lab.open(name).seeds)
    while len(timed) < count:
        if waiting:
            seen.append(knobs := waiting.pop(0))
            if (measured := lab.measure(name, knobs, fusion.knobs)).verdict is Verdict.TIMED:
                timed = sorted([*timed, (measured.ratio, knobs)], key=lambda each: each[0])
        elif fastest := next((knobs for _, knobs in timed if knobs not in expanded), None):
            expanded.append(fastest)
            waiting = [knobs for knobs in lab.neighbours(name, fastest) if knobs not in seen]
        else:
            break

    def afresh(knobs: Knobs) -> float:
        if knobs == fusion.knobs:
            return 1.0
        return statistics.median(lab.measure(name, knobs, fusion.knobs).ratio for _ in range(_FINAL_DUELS))

    return afresh(fusion.trials[0].knobs), min(1.0, *(afresh(knobs) for _, knobs in timed[:_FINALISTS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", nargs="+", type=Path)
    parser.add_argument("--candidates", type=int, default=100, help="for the long search")
    options = parser.parse_args()

    device = find_devices()[0]
    print(f"{'module':<24}{'tuning s':>10}{'candidates':>12}{'gain on first':>15}{'behind best':>13}")
    for path in options.modules:
        with Tuner(device) as tuner:
            tuned = tuner.tune(module := path.read_bytes(), TuneOptions(), Uncached())
        assert isinstance(tuned, Tuned)
        if not (kernels := [fusion for fusion in tuned.config.fusions if fusion.knobs is not None]):
            print(f"{path.stem:<24}no kernel")
            continue
        slowest = max(kernels, key=lambda fusion: fusion.runs * (fusion.tuned_seconds or 0))
        with exclusive(device, lambda: False):
            first, best = in_fresh_process(against_winner, device.target, module, slowest, options.candidates)
        print(
            f"{path.stem:<24}{tuned.config.tuning_seconds:>10.1f}{len(slowest.trials):>12}"
            f"{first:>14.2f}×{1 / best - 1:>13.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
