"""The schedules that the search starts from, and the steps that it may take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusetune_compiler.cpu.knobs import Packing, Schedule
from fusetune_compiler.cpu.tiling import outermost_dots
from fusetune_compiler.tiles.formula import Formula
from fusetune_compiler.tiles.nests import work
from fusetune_compiler.tiles.terms import walk

ONE_THREAD = 1 << 19
"""Element operations that one thread finishes before a second has woken up."""
UNCACHED = 8 << 20
"""Results this large may bypass the cache. Smaller ones should be there for whoever reads them next."""


def seeds(formula: Formula, threads: int) -> list[Schedule]:
    workers = threads if work(walk(formula.stores)) > ONE_THREAD else 1
    if not outermost_dots(formula.stores):
        first = Schedule(workers, grain=8)
        return [first, replace(first, lane=1)]
    first = Schedule(workers, grain=1)
    return [first, replace(first, vectors=3, swap=1), replace(first, lane=1), replace(first, skip=0, pairs=0)]


def steps(here: Schedule, formula: Formula, threads: int) -> Iterator[Schedule]:
    """Each knob turned one notch either way, the most telling knobs first."""
    large = sum(output.type.bytes for output in formula.outputs) >= UNCACHED
    notches: dict[str, Sequence[int]] = {
        "workers": sorted({1, *(max(1, threads >> shift) for shift in range(4))}),
        "lane": (0, 1),
        "streaming": (0, 1) if large else (),
        "swap": (0, 1),
        "vectors": (2, 3, 4, 8) if outermost_dots(formula.stores) else (1, 2, 4, 8),
        "panel": (0, 512, 1 << 20),
        "together": (1, 2, 4),
        "slab": (0, 16, 32),
        "rows": (1, 2, 4),
        "keep": (3, 12, 1 << 9),
        "skip": (0, 64, 128),
        "packing": tuple(map(int, Packing)),
        "grain": (1, 2, 8, 32),
        "prefetch": (0, 1),
        "cache": (128, 256, 512, 2048),
        "column": (16, 64, 256),
        "depth": (64, 256, 1024, 4096),
        "pairs": (0, 1),
    }
    for name, values in notches.items():
        current = getattr(here, name)
        below, above = (
            [each for each in values if each < current],
            [each for each in values if each > current],
        )
        yield from (replace(here, **{name: value}) for value in (*below[-1:], *above[:1]))
