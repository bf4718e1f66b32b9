"""fusetune export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fusetune.failures import Exit, Failure


def export(
    tuned: Annotated[Path, Argument(metavar="FILE.tuned", exists=True, dir_okay=False)],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default, the file's name with .jaxexport, here."),
    ] = None,
) -> None:
    """Write a GPU module as a jax.export artifact, which runs without fusetune."""
    from fusetune.results import write_whole
    from fusetune_compiler import export as exports
    from fusetune_compiler.archive import LoadError

    output = output or Path(tuned.name).with_suffix(".jaxexport")
    if output.exists() and output.samefile(tuned):
        raise Failure(Exit.USAGE, f"The output would overwrite {tuned}. Name another with -o.")
    try:
        write_whole(output, exports.export(tuned.read_bytes()))
    except LoadError as error:
        raise Failure(Exit.REFUSED, str(error)) from error
    print(f"Wrote {output}")
