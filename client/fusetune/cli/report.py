"""Progress and results, for a person to read."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusetune.cli.common import print_table, printable
from fusetune.results import OnProgress, TuneResult
from fusetune_schemas.config import FusionConfig, Outcome

_ROWS = 8
_LOG_STEP = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[OnProgress]:
    """A bar on a terminal; in a build's log, a few lines."""
    title = printable(title)
    if not sys.stderr.isatty():
        yield _Lines(title)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, stage = (
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[stage]}", markup=False),
    )
    columns = (name, BarColumn(24), TimeElapsedColumn(), stage)
    # Drawn seldom, since the cores are being timed.
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=1, stage="starting")
        yield lambda done, stage: bar.update(task, completed=done, stage=printable(stage))


class _Lines:
    def __init__(self, title: str) -> None:
        self._title = title
        self._done, self._stage = 0.0, ""

    def __call__(self, done: float, stage: str) -> None:
        # Until the work begins, each change may be a warning.
        if stage != self._stage and (done == 0 or done - self._done >= _LOG_STEP):
            self._done, self._stage = done, stage
            print(f"{self._title}: {done:4.0%} {printable(stage)}", file=sys.stderr)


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


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
