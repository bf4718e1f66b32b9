"""fusetune tune"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fusetune.cli.failures import Exit, Failure

if TYPE_CHECKING:
    from fusetune_schemas.options import TuneOptions


def tune(
    module: Annotated[
        Path,
        Argument(metavar="MODULE", exists=True, dir_okay=False, help="HLO or StableHLO, text or binary."),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default, the module's name with .tuned, here."),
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
    as_json: Annotated[bool, Option("--json", help="Print the config, not a table.")] = False,
) -> None:
    """Tune a module and write its .tuned file."""
    from fusetune.cli.report import print_result, progress_bar

    options = _options(budget, force, ranges or [], inputs)
    output = output or Path(module.name.removesuffix(".gz")).with_suffix(".tuned")
    if output.exists() and output.samefile(module):
        raise Failure(Exit.USAGE, f"The output would overwrite {module}. Name another with -o.")
    content = module.read_bytes()
    with progress_bar(module.name) as on_progress:
        if server:
            from fusetune.client import Client

            with Client(server) as client:
                result = client.tune(
                    content,
                    options,
                    target=target,
                    priority=priority,
                    name=module.name,
                    on_progress=on_progress,
                )
        else:
            from fusetune.local import Local

            with Local() as local:
                result = local.tune(content, options, target=target, on_progress=on_progress)
    result.save(output)
    if as_json:
        typer.echo(result.config.model_dump_json(indent=2))
    else:
        print_result(result, output)


def _options(budget: float | None, force: bool, texts: list[str], inputs: Path | None) -> "TuneOptions":
    from fusetune_schemas.options import DEFAULT_BUDGET, TuneOptions
    from fusetune_schemas.queries import SubmitQuery
    from fusetune_schemas.ranges import parse_ranges

    ranges = {bounds.parameter: bounds for bounds in parse_ranges(texts)}
    if inputs:
        from fusetune.samples import ranges_of_samples

        ranges = {bounds.parameter: bounds for bounds in ranges_of_samples(inputs)} | ranges
    return TuneOptions(
        budget=SubmitQuery(budget=budget).budget or DEFAULT_BUDGET,
        force=force,
        ranges=tuple(ranges[parameter] for parameter in sorted(ranges)),
    )
