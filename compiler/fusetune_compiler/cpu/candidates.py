"""The schedules that the search starts from, and the steps that it may take."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusetune_compiler.cpu.chunks import LONGEST_SUM
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.knobs import Packing, Schedule
from fusetune_compiler.cpu.staging import runs_across
from fusetune_compiler.tiles.formula import Formula
from fusetune_compiler.tiles.nests import streamed_axis, work
from fusetune_compiler.tiles.terms import Reduction, find, outermost_dots, points, walk
from fusetune_compiler.tiles.variance import variances

ONE_THREAD = 1 << 19
"""Element operations that one thread finishes before a second has woken up."""
_SURELY_BUSY = 16
_LONG_COLUMN = 1024
_LONG_DOT = 128
_WIDE_ROW = 128
UNCACHED = 8 << 20
"""Results this large may bypass the cache. Smaller ones should be there for whoever reads them next."""


def seeds(formula: Formula, isa: Isa, threads: int) -> list[Schedule]:
    workers = threads if work(walk(formula.stores)) > ONE_THREAD else 1
    if not outermost_dots(formula.stores):
        column = LONGEST_SUM if _has_wide_rows(formula) else Schedule.column
        first = Schedule(workers, column=column, piece=column * _has_long_columns(formula))
        return [first, replace(first, pipeline=0), replace(first, lane=1)]
    first = Schedule(workers)
    others = [replace(first, vectors=3, swap=1), replace(first, lane=1), replace(first, skip=0, words=0)]
    if not _has_transposed_dot(formula):
        return [first, *others]
    # With both operands packed, blocks stream from any cache. That pays sooner with narrow vectors.
    packed = replace(first, packing=Packing.STRIDED.value, cache=2048)
    return [first, packed, *others] if isa.has_avx512 else [packed, first, *others]


def steps(here: Schedule, formula: Formula, threads: int) -> Iterator[Schedule]:
    """Each knob turned one notch either way, the most telling knobs first."""
    large = sum(output.type.bytes for output in formula.outputs) >= UNCACHED
    has_dots = bool(outermost_dots(formula.stores))
    # A thread that has this much to do pays for its waking.
    busy = max(1, min(threads, work(walk(formula.stores)) // (_SURELY_BUSY * ONE_THREAD)))
    notches: dict[str, Sequence[int]] = {
        "workers": sorted({busy, *(max(busy, threads >> shift) for shift in range(4))}),
        "streaming": (0, 1) if large else (),
        "pipeline": (0, 1),
        "slab": (0, 16, 32),
        "panel": (0, 512, 1 << 20),
        "together": (1, 2, 4),
        "rows": (1, 2, 4),
        "dot_grain": (1, 2, 8, 32),
        "grain": (1, 2, 8, 32),
        "vectors": (2, 3, 4, 8) if has_dots else (1, 2, 4, 8),
        "joined": (1, 4, 8),
        "packing": tuple(map(int, Packing)),
        "cache": (128, 256, 512, 2048),
        "prefetch": (0, 1),
        "swap": (0, 1),
        "keep": (3, 12, 1 << 9),
        "column": (16, 64, 256),
        "piece": (0, 64, 256) if _has_long_columns(formula) else (),
        "skip": (0, 64, 128),
        "depth": (64, 256, 1024, 4096),
        "lane": (0, 1),
        "words": (0, 1),
    }
    for name, values in notches.items():
        current = getattr(here, name)
        below, above = (
            [each for each in values if each < current],
            [each for each in values if each > current],
        )
        yield from (replace(here, **{name: value}) for value in (*below[-1:], *above[:1]))


def _has_transposed_dot(formula: Formula) -> bool:
    """Whether both operands of a long dot are read down their columns, as in a weight's gradient."""
    return any(
        points(dot.bound) >= _LONG_DOT
        and all(runs_across(dot, each) and not find(Reduction, [each]) for each in dot.factors)
        for dot in outermost_dots(formula.stores)
    )


def _has_long_columns(formula: Formula) -> bool:
    """Whether a variance runs across memory, and so far that its mean's pass leaves nothing in the cache."""
    totals = (variance.total for variance in variances(formula.stores))
    return any(streamed_axis([each]) in each.axes and points(each.bound) > _LONG_COLUMN for each in totals)


def _has_wide_rows(formula: Formula) -> bool:
    """Whether columns are reduced that lie too many in a row for the registers."""
    columns = ((each, streamed_axis([each])) for each in find(Reduction, formula.stores))
    return any(axis and axis in each.axes and axis.extent >= _WIDE_ROW for each, axis in columns)
