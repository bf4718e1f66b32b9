"""Schedules a nest for the CPU: cache blocks for the programs, and the sweeps that each one makes."""

from collections.abc import Sequence
from dataclasses import replace

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cpu import tiling as tilings
from fusetune_compiler.cpu.blocks import Blocking
from fusetune_compiler.cpu.halos import with_halo
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.keeping import keep
from fusetune_compiler.cpu.knobs import Schedule
from fusetune_compiler.cpu.locals import Locals
from fusetune_compiler.cpu.pipelining import pipelined
from fusetune_compiler.cpu.slabs import in_slabs, skinny_dot
from fusetune_compiler.cpu.staging import crowding_dots, folded_dots, sweep_groups, worth_staging
from fusetune_compiler.cpu.tallies import column_reductions, tallied
from fusetune_compiler.cpu.windows import narrow_to_masks
from fusetune_compiler.cpu.words import dots_in_words
from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.tiles.lower import sweep
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.program import Grid, Routine, Sweep, Tiling
from fusetune_compiler.tiles.terms import Buffer, Load, Result, Store, Term, find_dots, rewrite

LEAST_WORK = 1 << 15
"""Per program, in element operations: below this, claiming a program costs more than it balances."""
_BUSY, _FINE_ENOUGH = 0.88, 4
"""Blocks shrink until workers are busy for this share of the time, or have this many programs each."""
_SMALL_LOCAL, _LARGEST_LOCAL = 32 << 10, 64 << 20
_SLACK = 1.07
"""For the padding of a buffer that would just fit."""


def schedule_nest(nest: Nest, share: float, isa: Isa, schedule: Schedule) -> Routine:
    nest, windows = narrow_to_masks(nest, schedule.skip) if schedule.skip else (nest, ())
    fixed = Grid((nest.split,) if nest.split else (), windows)
    if schedule.words:
        nest = replace(nest, stores=dots_in_words(nest.stores, fixed, isa))
    tiling = tilings.choose(nest.stores, fixed, isa, schedule, schedule.lane)

    blocking = _shared_out(Blocking.coarsest(nest, tiling, fixed), share, schedule)
    while True:
        routine = Routine(
            blocking.grid, tuple(_Sweeps(blocking.grid, isa, schedule).plan(nest.stores, tiling))
        )
        if (finer := _shrink_locals(routine, blocking, schedule)) is None:
            break
        blocking = finer
    if any(buffer.type.bytes > _LARGEST_LOCAL for buffer in routine.locals):
        raise Unsupported("a program would need too much local memory")
    return routine


def _shared_out(blocking: Blocking, share: float, schedule: Schedule) -> Blocking:
    """Blocks for all workers. A nest that is most of its launch has no other to fill its gaps."""
    nest, workers = blocking.nest, schedule.workers
    grain = schedule.dot_grain if find_dots(nest.stores) else schedule.grain
    while blocking.grid.programs < nest.work / LEAST_WORK:
        is_uneven = share > 1 / 2 and blocking.balance(workers) < _BUSY
        each = max(grain * share, _FINE_ENOUGH * is_uneven)
        if blocking.grid.programs >= workers * each or not (finer := blocking.finer(nest.rows)):
            break
        blocking = finer
    return blocking


def _shrink_locals(routine: Routine, blocking: Blocking, schedule: Schedule) -> Blocking | None:
    """Smaller blocks, if the largest local buffer overflows the cache or can shrink at no cost."""
    largest = max(routine.locals, key=lambda buffer: buffer.type.bytes, default=None)
    axes = {axis for access in routine.accesses if access.buffer is largest for axis in access.axes}
    if not largest or largest.type.bytes <= _SMALL_LOCAL or not (finer := blocking.finer(axes)):
        return None
    overflows = largest.type.bytes > (schedule.cache << 10) * _SLACK
    return finer if overflows or finer.traffic <= blocking.traffic else None


class _Sweeps:
    """Plans one program: a sweep for some stores, after the sweeps that stage what it reads."""

    def __init__(self, grid: Grid, isa: Isa, schedule: Schedule) -> None:
        self._grid = grid
        self._isa = isa
        self._schedule = schedule
        self._locals = Locals(grid)
        self._filled: dict[tuple[Term, Expr], Buffer] = {}
        """Where earlier sweeps have staged a term in a layout. So sweeps run in the order of planning."""

    def plan(self, stores: Sequence[Store], tiling: Tiling | None = None) -> list[Sweep]:
        tiling = tiling or tilings.choose(stores, self._grid, self._isa, self._schedule)
        if sweeps := self._in_slabs(stores, tiling) or self._in_tallies(stores, tiling):
            return sweeps
        if terms := crowding_dots(stores, self._schedule.together):
            return self._after(terms, _row_major(tiling), stores, None)
        if terms := folded_dots(stores, tiling, self._grid):
            return self._after(terms, Tiling(dict.fromkeys(tiling.tile, 1)), stores, None)
        own = sweep(stores, self._grid, tiling)
        if terms := worth_staging(own, stores, self._grid, self._schedule):
            return self._after(terms, tiling, stores, tiling)
        if self._schedule.pipeline and (
            sweeps := pipelined(stores, tiling, self._grid, self._schedule.keep, self._locals)
        ):
            return sweeps
        return [keep(own, self._schedule.keep, self._locals)]

    def _in_slabs(self, stores: Sequence[Store], tiling: Tiling) -> list[Sweep] | None:
        grid, schedule, lane = self._grid, self._schedule, tiling.lane
        if not lane or not (dot := skinny_dot(stores, tiling, grid, schedule.slab)):
            return None
        sums = self._locals.hold(Result(dot, 0), _row_major(tiling))
        own = tilings.along(lane, [sums], grid, self._isa, schedule)
        if not (slabs := in_slabs(dot, sums, own, grid, schedule.slab)):
            return None
        # The wide operand is read as it lies. Only the other may be staged.
        narrow = [t for t in worth_staging(slabs.sweep, [slabs.step], grid, schedule) if lane not in t.axes]
        earlier, step = self._staged(narrow, slabs.sweep.tiling, [slabs.step])
        rest = rewrite(stores, replacements={sums.value: Load(sums.buffer, sums.offset)})
        return [*earlier, *self.plan([slabs.start]), sweep(step, grid, slabs.sweep.tiling), *self.plan(rest)]

    def _in_tallies(self, stores: Sequence[Store], tiling: Tiling) -> list[Sweep] | None:
        if not (lane := tiling.lane) or not (columns := column_reductions(stores, tiling, self._grid)):
            return None
        tallies = tallied(columns, stores, _row_major(tiling), self._locals)
        own = tilings.along(lane, tallies.adding, self._grid, self._isa, self._schedule)
        by_rows = replace(own, tile={**_row_major(own).tile, lane: own.tile[lane]})
        return [*self.plan(tallies.start), *self.plan(tallies.adding, by_rows), *self.plan(tallies.rest)]

    def _after(
        self, terms: Sequence[Term], layout: Tiling, stores: Sequence[Store], tiling: Tiling | None
    ) -> list[Sweep]:
        earlier, rest = self._staged(terms, layout, stores)
        return [*earlier, *self.plan(rest, tiling)]

    def _staged(
        self, terms: Sequence[Term], layout: Tiling, stores: Sequence[Store]
    ) -> tuple[list[Sweep], Sequence[Store]]:
        """The sweeps that stage `terms`, and `stores` loading them."""
        copies = {term: self._copy(term, layout) for term in terms}
        sweeps: list[Sweep] = []
        for group in sweep_groups([store for store, _ in copies.values()]):
            if fresh := [store for store in group if (store.value, store.offset) not in self._filled]:
                sweeps += self.plan(fresh)
                self._filled |= {(store.value, store.offset): store.buffer for store in fresh}
        loads: dict[Term, Term] = {
            term: Load(self._filled[store.value, store.offset], offset)
            for term, (store, offset) in copies.items()
        }
        return sweeps, rewrite(stores, replacements=loads)

    def _copy(self, term: Term, layout: Tiling) -> tuple[Store, Expr]:
        """A store of `term`, and the offset from which to load it."""
        if found := with_halo(term, layout, self._grid, self._locals):
            return found
        store = self._locals.hold(term, layout)
        return store, store.offset


def _row_major(tiling: Tiling) -> Tiling:
    """A layout that any tiling can read."""
    return Tiling(dict.fromkeys(sorted(tiling.tile, key=lambda axis: axis is tiling.lane), 1))
