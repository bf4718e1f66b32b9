"""fusetune explain"""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fusetune.cli.common import read_module
from fusetune.terminal import printable

if TYPE_CHECKING:
    from fusetune.explanation import ExplainedFusion, Explanation


class Hardware(StrEnum):
    CPU = "cpu"
    A100 = "a100"
    H100 = "h100"


def explain(
    module: Annotated[Path, Argument(metavar="MODULE", exists=True, dir_okay=False)],
    hardware: Annotated[
        Hardware, Option("--for", case_sensitive=False, help="This machine's CPU, or a GPU. None is used.")
    ] = Hardware.CPU,
    source: Annotated[bool, Option("--source", help="Also compile and show each kernel.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print all of it as JSON.")] = False,
) -> None:
    """Show a module's fusions, indexing maps, tiles and refusals, without running anything."""
    from fusetune import explanation

    found = explanation.explain(read_module(module), hardware, source)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        print(*map(printable, "\n".join(_lines(found)).split("\n")), sep="\n")


def _lines(found: "Explanation") -> Iterator[str]:
    yield f"{found.name}, fingerprint {found.fingerprint[:16]}, for {found.device}"
    yield f"Fusions: {len(found.fusions)}. Tiles are the cost model's first choice; tuning measures others."
    first: dict[str, str] = {}
    for fusion in found.fusions:
        outline = fusion.outline
        yield f"\n{outline.name}: {outline.kind}, {outline.bytes_moved:,} bytes, {outline.flops:,} flops"
        if (twin := first.setdefault(outline.fingerprint, outline.name)) != outline.name:
            yield f"  the same as {twin}"
        else:
            yield indent("\n".join(_fusion(fusion)), "  ")
    if found.unfused:
        yield f"\nLeft to XLA: {', '.join(f'{op} × {count}' for op, count in found.unfused.items())}"
    refusals = dict.fromkeys(
        f"  {each.producer} into {each.consumer} ({each.stage}): {each.reason}"
        for each in found.decisions
        if not each.accepted
    )
    if refusals:
        yield from ("\nNot fused:", *refusals)


def _fusion(fusion: "ExplainedFusion") -> Iterator[str]:
    yield fusion.graph
    yield "indexing maps:"
    yield from (f"  {each.result} reads {each.parameter} at {each.map}" for each in fusion.accesses)
    if fusion.refusal:
        yield f"no kernel: {fusion.refusal}"
    else:
        yield f"tiles: {' '.join(f'{knob}={value}' for knob, value in fusion.knobs.items())}"
    if fusion.source:
        yield f"kernel:\n{indent(fusion.source.expandtabs(), '  ')}"
