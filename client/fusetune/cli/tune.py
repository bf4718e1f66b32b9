"""fusetune tune"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fusetune.failures import Exit, Failure

if TYPE_CHECKING:
    from fusetune_schemas.options import TuneOptions

DEFAULT_LOCK = Path("fusetune.lock")


def tune(
    modules: Annotated[
        list[Path],
        Argument(
            metavar="MODULE...", exists=True, help="HLO or StableHLO, text or binary; or a folder of dumps."
        ),
    ],
    output: Annotated[
        str | None,  # A `Path` would lose the final slash.
        Option("--output", "-o", metavar="PATH", help="A file, or a folder/. By default, here."),
    ] = None,
    server: Annotated[
        str | None, Option(metavar="URL", envvar="FUSETUNE_SERVER", help="Tune there, not on this machine.")
    ] = None,
    target: Annotated[str | None, Option(metavar="ID", help="A target's id, or cpu or cuda.")] = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Time for the search; 60 by default.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Tune afresh, whatever is cached.")] = False,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="PARAMETER:LOW:HIGH", help="Bound one input's elements. May be repeated."),
    ] = None,
    inputs: Annotated[
        Path | None,
        Option(metavar="FILE.npz", exists=True, dir_okay=False, help="Take ranges from these sample inputs."),
    ] = None,
    priority: Annotated[int, Option(help="On a server, from -100 to 100; higher goes first.")] = 0,
    lock: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Record each module's config in this file.")
    ] = None,
    locked: Annotated[
        bool, Option("--locked", help=f"Never tune: fetch what the lock file, or {DEFAULT_LOCK}, records.")
    ] = False,
    cached_only: Annotated[bool, Option("--cached-only", help="Never tune: fail on a miss.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the config, not a table.")] = False,
) -> None:
    """Tune modules and write their .tuned files."""
    from fusetune.cli.building import Build, run
    from fusetune.cli.lockfile import LockFile
    from fusetune.cli.sources import plan

    if force and (locked or cached_only):
        raise Failure(Exit.USAGE, "--force tunes, and --locked and --cached-only never do.")
    lock_file = LockFile(lock or DEFAULT_LOCK) if lock or locked else None
    options = _options(budget, force, ranges or [], inputs)
    is_single = len(modules) == 1 and not modules[0].is_dir()
    build = Build(options, server, target, priority, cached_only, lock_file, locked)
    run(build, plan(modules, output, is_single=is_single), is_single=is_single, as_json=as_json)


def _options(budget: float | None, force: bool, texts: list[str], inputs: Path | None) -> "TuneOptions":
    from fusetune_schemas.options import DEFAULT_BUDGET, TuneOptions
    from fusetune_schemas.ranges import parse_ranges

    ranges = {bounds.parameter: bounds for bounds in parse_ranges(texts)}
    if inputs:
        from fusetune.samples import ranges_of_samples

        ranges = {bounds.parameter: bounds for bounds in ranges_of_samples(inputs)} | ranges
    return TuneOptions(
        budget=DEFAULT_BUDGET if budget is None else budget,
        force=force,
        ranges=tuple(ranges[parameter] for parameter in sorted(ranges)),
    )
