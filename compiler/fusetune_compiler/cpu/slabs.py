"""Reads the large operand of a dot with few rows in the order of memory, a slab of its rows at a time.

Such a dot waits for memory, and a walk down a column meets a new page at every step. Here the sums stay in a
local buffer instead of registers, and each slab adds to them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fusetune_compiler.indexing.expr import Expr, Variable
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.lower import sweep
from fusetune_compiler.tiles.program import Grid, Sweep, Tiling
from fusetune_compiler.tiles.terms import (
    Axis,
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    apply,
    at,
    find,
    outermost_dots,
    points,
    scalar,
)

_FEW_ROWS = 48
_LARGE_BYTES = 2 << 20
_LEAST_TILES = 4
"""Across a slab. With fewer, its rows are no longer runs than a column's are."""


@dataclass(frozen=True)
class Slabs:
    start: Store
    """Sets the sums to what the whole slabs leave over."""
    step: Store
    """Adds a slab, once for each position along the axes that its offset lacks."""
    sweep: Sweep
    """Of `step`."""


def skinny_dot(stores: Sequence[Store], tiling: Tiling, grid: Grid, slab: int) -> Reduction | None:
    lane = tiling.lane
    if not slab or not lane or grid.span(lane) < _LEAST_TILES * tiling.tile[lane]:
        return None
    for dot in outermost_dots(stores):
        wide = [factor for factor in dot.factors if lane in factor.axes]
        last = dot.bound[-1]
        if (
            len(wide) != 1
            or lane not in dot.axes
            or last.extent < 2 * slab
            or any(map(grid.window, dot.bound))
        ):
            continue
        streams = any(
            load.contiguous is lane
            and load.buffer.memory is not Memory.LOCAL
            and last in load.axes
            and points(load.axes) * load.dtype.bytes >= _LARGE_BYTES
            for load in find(Load, wide)
        )
        if streams and points(dot.axes - wide[0].axes) <= _FEW_ROWS and not find(Reduction, dot.values):
            return dot
    return None


def in_slabs(dot: Reduction, sums: Store, tiling: Tiling, grid: Grid, slab: int) -> Slabs | None:
    """`sums` is the store of the dot's result into a local buffer, and `tiling` is for that store."""
    *outer, last = dot.bound
    whole, rest = divmod(last.extent, slab)

    def over(axes: Sequence[Axis], position: Expr) -> Result:
        product = at(dot.values[0], last, position)
        return Result(Reduction(tuple(axes), (product,), dot.reducer, dot.precision, None), 0)

    number, within, beyond = (
        Variable(f"{last}_{name}", extent) for name, extent in (("slab", whole), ("in", slab), ("rest", rest))
    )
    start = over([*outer, beyond], beyond.expr + whole * slab) if rest else scalar(0, dot.dtype)
    addend = over([within], number.expr * slab + within.expr)
    if not addend.axes.issuperset([*outer, number]):
        return None  # Slabs that are all alike would be added only once.
    so_far = Load(sums.buffer, sums.offset)
    total = apply(Op.ADD, (so_far, addend), dot.dtype)

    (wide,) = (factor for factor in dot.factors if tiling.lane in factor.axes)
    kept = sorted((axis for axis in tiling.tile if axis in dot.axes), key=lambda axis: axis not in wide.axes)
    tile = dict.fromkeys([*outer, number], 1) | {axis: tiling.tile[axis] for axis in kept}
    step = Store(sums.buffer, sums.offset, total)
    stepping = Tiling(tile | {within: tiling.tile[last]}, tiling.lane, tiling.width)
    return Slabs(Store(sums.buffer, sums.offset, start), step, sweep([step], grid, stepping))
