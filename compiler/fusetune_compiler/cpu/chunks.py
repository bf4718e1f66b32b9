"""Keeps long float sums exact: a loop runs in chunks, and each chunk's sum goes into a second accumulator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.program import Accumulate, Grid, Loop, Sweep, statements
from fusetune_compiler.tiles.terms import Reduction

_SUM_CHAIN, _DOT_CHAIN = 32, 128
"""Additions in a chunk. Stock XLA's rounding errors are those of about as many."""
LONGEST_SUM = 2 * _SUM_CHAIN
"""The most additions that go without chunks."""


@dataclass(frozen=True)
class Chunking:
    trips: int
    reductions: tuple[Reduction, ...]


def chunkings(sweep: Sweep, grid: Grid) -> Mapping[Loop, Chunking]:
    tile, found = sweep.tiling.tile, dict[Loop, Chunking]()
    for statement, loops in statements(sweep.body):
        if not isinstance(statement, Accumulate):
            continue
        reduction = statement.reduction
        if reduction.reducer.op is not Op.ADD or not reduction.dtype.is_float:
            continue
        unrolled = (tile[axis] for axis in reduction.bound if axis is not sweep.tiling.lane)
        limit, chain = (_DOT_CHAIN, math.prod(unrolled)) if reduction.factors else (_SUM_CHAIN, 1)
        for loop in reversed([loop for loop in loops if loop.axis in reduction.bound]):
            trips = -(-grid.span(loop.axis) // tile[loop.axis])
            if chain * trips > 2 * limit:
                known = found.get(loop, Chunking(trips, ()))
                found[loop] = Chunking(
                    min(known.trips, max(1, limit // chain)), (*known.reductions, reduction)
                )
                break
            chain *= trips
    return found
