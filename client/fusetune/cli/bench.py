"""fusetune bench"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fusetune.cli.common import read_module
from fusetune.failures import Exit, Failure
from fusetune.terminal import duration, print_table, printable

if TYPE_CHECKING:
    from fusetune.benchmark import Benchmark


def bench(
    module: Annotated[Path, Argument(metavar="MODULE", exists=True, dir_okay=False)],
    tuned: Annotated[Path, Argument(metavar="FILE.tuned", exists=True, dir_okay=False)],
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="PARAMETER:LOW:HIGH", help="The ranges that it was tuned with."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the measurements as JSON.")] = False,
) -> None:
    """Check a tuned module against its module, and time both, on this machine."""
    from fusetune.benchmark import benchmark
    from fusetune_schemas.ranges import parse_ranges

    found = benchmark(read_module(module), tuned.read_bytes(), parse_ranges(ranges or []))
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        _print(found)
    if found.check.fault:
        raise Failure(Exit.WRONG, f"{tuned} does not compute what {module} does: {found.check.fault}")


def _print(found: "Benchmark") -> None:
    from humanize import naturalsize

    race, check = found.race, found.check
    if race is None:
        return
    errors = (f"{check.error.stock:.1e}", f"{check.error.tuned:.1e}") if check.error else ("-", "-")
    times, peaks = (race.stock, race.tuned), (race.stock_peak_bytes, race.tuned_peak_bytes)
    print_table(
        ["", "median", "quartiles", "peak memory", "error"],
        (
            [name, duration(t.median), f"{duration(t.low)} – {duration(t.high)}", naturalsize(peak), error]
            for name, t, peak, error in zip(("stock", "tuned"), times, peaks, errors, strict=True)
        ),
    )
    print(
        printable(
            f"{found.speedup:.2f}× stock's speed (± {race.noise:.0%}) on {found.device};"
            f" tuning measured {found.claimed_speedup:.2f}×."
        )
    )
    print(printable(f"Not verified: {check.doubt}.") if check.doubt else "The results are verified.")
