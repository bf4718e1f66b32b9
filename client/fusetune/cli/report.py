"""The result of tuning, for a person to read."""

from pathlib import Path

from fusetune.results import TuneResult
from fusetune.terminal import duration, print_table, printable
from fusetune_schemas.config import FusionConfig, Outcome

_ROWS = 8


def print_result(result: TuneResult, path: Path) -> None:
    config = result.config
    slowest = sorted(config.fusions, key=lambda fusion: -(fusion.stock_seconds or 0))
    if slowest:
        print_table(["fusion", "kind", "ops", "stock", "tuned", "alone"], map(_row, slowest[:_ROWS]))
        print(f"… and {len(slowest) - _ROWS} more\n" if len(slowest) > _ROWS else "")
    times = f"{duration(config.stock.median)} → {duration(config.tuned.median)}"
    verdict = {
        Outcome.TUNED: f"{config.speedup:.2f}× faster than stock XLA, {times}",
        Outcome.NO_GAIN: f"no gain over stock XLA's {duration(config.stock.median)}",
        Outcome.DEGRADED: f"degraded, {config.speedup:.2f}×, {times}",
    }[config.outcome]
    print(printable(f"{config.name}: {verdict}, on {config.target.device}"))
    if config.reason:
        print(printable(config.reason))
    if not config.complete:
        print(f"The budget of {config.budget:g} s cut the search short; a larger --budget continues it.")
    origin = "from the cache" if result.cached else f"tuned in {config.tuning_seconds:.1f} s"
    print(f"Wrote {path} (config {config.id}, {origin})")


def _row(fusion: FusionConfig) -> list[object]:
    gain = "left to XLA"
    if fusion.knobs is not None and fusion.stock_seconds and fusion.tuned_seconds:
        gain = f"{fusion.stock_seconds / fusion.tuned_seconds:.2f}×"
    times = (duration(fusion.stock_seconds), duration(fusion.tuned_seconds))
    return [fusion.name, fusion.kind, len(fusion.ops), *times, gain]
