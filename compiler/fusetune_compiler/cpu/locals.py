"""A routine's local buffers: their shapes, and their places in a worker's memory."""

import itertools
import math

from fusetune_compiler.cpu.host import CACHE_LINE
from fusetune_compiler.indexing.expr import Expr, flatten
from fusetune_compiler.ir.types import DType, Shape, TensorType
from fusetune_compiler.tiles.nests import streamed_axis
from fusetune_compiler.tiles.program import Grid, Routine, Tiling, accesses
from fusetune_compiler.tiles.terms import Axis, Buffer, Memory, Store, Term

_LONG_ROW = 512
"""Bytes from which a few rows may fall into the same cache set."""
_SAME_SETS = 2048
"""Addresses that lie multiples of this apart share two sets of the first-level cache."""


class Locals:
    """Hands out one routine's local buffers."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._numbers = itertools.count()

    def hold(self, term: Term, tiling: Tiling, momentary: frozenset[Axis] = frozenset()) -> Store:
        """A store of `term`, laid out so that loops with this tiling read it in order. The tiles are
        dimensions of the buffer's shape. Along `momentary` axes it holds only the current tile."""
        axes = [axis for axis in tiling.tile if axis in term.axes]
        dtype = term.dtype.computed_as
        spanned = [axis for axis in axes if axis not in momentary]
        index: list[tuple[Expr, int]]
        if tiling.lane not in axes and axes == spanned and axes and streamed_axis([term]) not in axes[:-1]:
            index = [(self._grid.position(axis), self._grid.span(axis)) for axis in axes]
            # Rows are read side by side, and a spare cache line keeps them out of each other's cache sets.
            if index[-1][1] * dtype.bytes >= _LONG_ROW:
                index[-1] = index[-1][0], index[-1][1] + CACHE_LINE // dtype.bytes
        else:
            tile = tiling.tile
            index = [
                (self._grid.position(axis) // tile[axis], -(-self._grid.span(axis) // tile[axis]))
                for axis in spanned
            ]
            # Several panels are written side by side, so they need the same care.
            if len(index) > 1:
                (_, panels), (step, steps) = index[-2:]
                panel_bytes = steps * math.prod(tile[axis] for axis in axes) * dtype.bytes
                if min(panels, steps) > 1 and not panel_bytes % _SAME_SETS:
                    index[-1] = step, steps + 1
            inner = sorted(axes, key=lambda axis: (axis is tiling.lane, -axes.index(axis)))
            index += [(axis.expr % tile[axis], tile[axis]) for axis in inner]
        positions, shape = [expr for expr, _ in index], [extent for _, extent in index]
        return Store(self.new(dtype, tuple(n for n in shape if n > 1)), flatten(positions, shape), term)

    def new(self, dtype: DType, shape: Shape) -> Buffer:
        return Buffer(Memory.LOCAL, next(self._numbers), TensorType(dtype, shape))


def local_layout(routine: Routine) -> tuple[dict[Buffer, int], int]:
    """Where each buffer starts, and the bytes that all take. They share memory across sweeps."""
    lives: dict[Buffer, list[int]] = {buffer: [] for buffer in routine.locals}
    for number, sweep in enumerate(routine.sweeps):
        for access in accesses(sweep.body):
            lives.get(access.buffer, []).append(number)

    places: dict[Buffer, range] = {}
    for buffer, life in lives.items():
        start, size = 0, -(-buffer.type.bytes // CACHE_LINE) * CACHE_LINE
        taken = (place for other, place in places.items() if lives[other][-1] >= life[0])
        for place in sorted(taken, key=lambda place: place.start):
            if start + size > place.start:
                start = max(start, place.stop)
        places[buffer] = range(start, start + size)
    return {buffer: place.start for buffer, place in places.items()}, max(
        (each.stop for each in places.values()), default=0
    )
