"""Schedules a nest for the CPU: cache blocks for the programs, and the sweeps that each one makes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cpu import tiling as tilings
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.keeping import keep
from fusetune_compiler.cpu.knobs import Schedule
from fusetune_compiler.cpu.pairs import pair_dots
from fusetune_compiler.cpu.staging import Locals, folded_dots, sweep_groups, worth_staging
from fusetune_compiler.cpu.windows import narrow_to_masks
from fusetune_compiler.tiles.lower import sweep
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.program import Grid, Routine, Sweep, Tiling
from fusetune_compiler.tiles.terms import Access, Axis, Block, Load, Store, Term, points, rewrite

LEAST_WORK = 1 << 15
"""Per program, in element operations: below this, claiming a program costs more than it balances."""
_SHORT_RUN = 1024
"""Bytes of a contiguous run at which memory is half as fast as on a long one."""
_SMALL_LOCAL = 32 << 10
_LARGEST_LOCAL = 64 << 20


def schedule_nest(nest: Nest, share: float, isa: Isa, schedule: Schedule) -> Routine:
    nest, windows = narrow_to_masks(nest, schedule.skip) if schedule.skip else (nest, ())
    fixed = (nest.split,) if nest.split else ()
    if schedule.pairs:
        nest = replace(nest, stores=pair_dots(nest.stores, Grid(fixed, windows), isa))
    tiling = tilings.choose(nest.stores, Grid(fixed, windows), isa, schedule, schedule.lane)
    sizes = {axis: axis.extent for axis in tiling.tile if axis in nest.rows and not Grid(fixed).block(axis)}

    def grid() -> Grid:
        blocks = [*fixed, *(Block(axis, size) for axis, size in sizes.items() if size < axis.extent)]
        return Grid(tuple(sorted(blocks, key=lambda block: list(tiling.tile).index(block.axis))), windows)

    def halved(axis: Axis) -> dict[Axis, int]:
        return sizes | {axis: math.ceil(sizes[axis] / 2 / tiling.tile[axis]) * tiling.tile[axis]}

    def finer(axes: Sequence[Axis]) -> dict[Axis, int] | None:
        options = [halved(axis) for axis in axes if axis in sizes and sizes[axis] > tiling.tile[axis]]
        return min(options, key=lambda option: _traffic(nest, option), default=None)

    wanted = min(schedule.workers * schedule.grain * share, nest.work / LEAST_WORK)
    while grid().programs < wanted and (option := finer(list(sizes))):
        sizes = option
    while True:
        routine = Routine(grid(), tuple(_Sweeps(grid(), isa, schedule).plan(nest.stores, tiling)))
        stores = (
            each for each in routine.accesses if isinstance(each, Store) and each.buffer in routine.locals
        )
        largest = max(stores, key=lambda store: store.buffer.type.bytes, default=None)
        if (
            not largest
            or largest.buffer.type.bytes <= _SMALL_LOCAL
            or not (option := finer([axis for axis in sizes if axis in largest.axes]))
        ):
            break
        fits = largest.buffer.type.bytes <= schedule.cache * 1100
        if fits and _traffic(nest, option) > _traffic(nest, sizes):
            break
        sizes = option
    if any(buffer.type.bytes > _LARGEST_LOCAL for buffer in routine.locals):
        raise Unsupported("a program would need too much local memory")
    return routine


def _traffic(nest: Nest, sizes: Mapping[Axis, int]) -> float:
    """Bytes moved: a block that does not divide an access repeats it, and one that cuts its runs slows it."""
    total = 0.0
    for access in (term for term in nest.terms if isinstance(term, Access)):
        repeats = math.prod(
            -(-axis.extent // size) for axis, size in sizes.items() if axis not in access.axes
        )
        minor = access.contiguous
        run = (sizes.get(minor, minor.extent) if minor else 1) * access.dtype.bytes
        total += points(access.axes) * access.dtype.bytes * repeats * (1 + _SHORT_RUN / max(run, 64))
    return total


class _Sweeps:
    """Plans one program: a sweep for some stores, after the sweeps that stage what it reads."""

    def __init__(self, grid: Grid, isa: Isa, schedule: Schedule) -> None:
        self._grid = grid
        self._isa = isa
        self._schedule = schedule
        self._locals = Locals(grid)

    def plan(self, stores: Sequence[Store], tiling: Tiling | None = None) -> list[Sweep]:
        tiling = tiling or tilings.choose(stores, self._grid, self._isa, self._schedule)
        own = sweep(stores, self._grid, tiling)
        if terms := worth_staging(own, stores, self._grid, self._schedule):
            return self._after(terms, tiling, stores, tiling)
        if terms := folded_dots(stores, tiling, self._grid):
            return self._after(terms, Tiling(dict.fromkeys(tiling.tile, 1)), stores, None)
        return [keep(own, self._schedule.keep, self._locals)]

    def _after(
        self, terms: Sequence[Term], layout: Tiling, stores: Sequence[Store], tiling: Tiling | None
    ) -> list[Sweep]:
        staged = [self._locals.hold(term, layout) for term in terms]
        loads: dict[Term, Term] = {store.value: Load(store.buffer, store.offset) for store in staged}
        earlier = [each for group in sweep_groups(staged) for each in self.plan(group)]
        return [*earlier, *self.plan(rewrite(stores, replacements=loads), tiling)]
