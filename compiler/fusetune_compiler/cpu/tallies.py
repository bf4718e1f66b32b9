"""Reduces the columns of wide rows in a local buffer, to which each row adds itself.

In registers, the sums of a few columns at a time would walk down memory, in a loop of their own. A tally is
a store like any other, so it reads rows in order and shares its loop with whatever else reads them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusetune_compiler.cpu.chunks import LONGEST_SUM
from fusetune_compiler.cpu.locals import Locals
from fusetune_compiler.tiles.nests import largest_load
from fusetune_compiler.tiles.program import Grid, Tiling
from fusetune_compiler.tiles.terms import (
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    Term,
    find,
    find_dots,
    following,
    rewrite,
    walk,
)

_WIDE = 4
"""Tiles in a row. Narrower rows lie so close together that a walk down them is in order too."""


@dataclass(frozen=True)
class Tallies:
    """Three sweeps' stores."""

    start: Sequence[Store]
    adding: Sequence[Store]
    """With the stores that need no tally. Their tile must be one row."""
    rest: Sequence[Store]


def column_reductions(stores: Sequence[Store], tiling: Tiling, grid: Grid) -> list[Reduction]:
    """Those that are worth a tally, and need no other."""
    lane, reductions = tiling.lane, find(Reduction, stores)
    if not lane or find_dots(stores):
        return []
    along_rows = any(lane in each.bound for each in reductions)
    least_tiles = 2 if along_rows else _WIDE
    if math.ceil(grid.span(lane) / tiling.tile[lane]) < least_tiles:
        return []
    largest = max((grid.points(each.axes) for each in find(Load, stores)), default=0)
    columns = {each: None for each in reductions if lane in each.axes}

    def suits(reduction: Reduction) -> bool:
        (value, *others), source = reduction.values, largest_load([reduction])
        if not source or source.buffer.memory is Memory.LOCAL or source.contiguous is not lane:
            return False
        is_long = along_rows or grid.points(reduction.bound) > tiling.width
        is_large = is_long and grid.points(source.axes) >= largest
        # A tally adds once for each position along its value's axes, one row after the other.
        is_exact = value.axes.issuperset(reduction.bound) and grid.points(reduction.bound) <= LONGEST_SUM
        return is_large and is_exact and not others and columns.keys().isdisjoint(walk([value]))

    return list(filter(suits, columns))


def tallied(
    reductions: Sequence[Reduction], stores: Sequence[Store], layout: Tiling, buffers: Locals
) -> Tallies:
    start, adding = [], []
    totals: dict[Term, Term] = {}
    for reduction in reductions:
        held = buffers.hold(Result(reduction, 0), layout)
        so_far = totals[held.value] = Load(held.buffer, held.offset)
        start.append(Store(held.buffer, held.offset, reduction.reducer.identity[0]))
        adding.append(Store(held.buffer, held.offset, *reduction.reducer([so_far], reduction.values)))
    waiting = following(reductions, walk(stores))
    return Tallies(
        start,
        [*adding, *(store for store in stores if store not in waiting)],
        rewrite([store for store in stores if store in waiting], replacements=totals),
    )
