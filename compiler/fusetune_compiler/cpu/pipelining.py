"""Runs the passes over a row in one loop, each on another row: a software pipeline.

One after the other, a softmax's passes wait in turn on loads, on arithmetic and on stores, and each waits for
the fold that ends the last. Here the first pass is two rows ahead and the second one, so all units are busy
at once. What a pass finds reaches the later ones through a ring of local memory.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusetune_compiler.cpu.host import CACHE_LINE
from fusetune_compiler.cpu.locals import Locals
from fusetune_compiler.cpu.tiling import unit_cost
from fusetune_compiler.indexing.expr import ZERO, Expr
from fusetune_compiler.tiles.lower import sweep
from fusetune_compiler.tiles.program import Grid, Loop, Sweep, Tiling, statements
from fusetune_compiler.tiles.terms import (
    Axis,
    Buffer,
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    Term,
    at,
    find,
    rewrite,
    walk,
)

_LEAST_ROWS = 8
"""For a program, which starts a few rows that it does not finish."""
_MOST_PASSES = 3
_VECTORS = 2


@dataclass(frozen=True)
class _Ring:
    """The values of a term for the rows that are under way."""

    term: Term
    buffer: Buffer
    lane: Axis
    lead: int
    """By how many rows its pass is ahead of the last."""

    def offset(self, row: Expr) -> Expr:
        rows, length = self.buffer.type.shape
        return row % rows * length + (self.lane.expr if self.lane in self.term.axes else ZERO)


def pipelined(
    stores: Sequence[Store], tiling: Tiling, grid: Grid, least_cost: int, buffers: Locals
) -> list[Sweep] | None:
    """Sweeps that fill the pipeline, and one that runs it. Values that cost `least_cost` are passed on."""
    if len(tiling.tile) != 2 or grid.windows:
        return None
    row, lane = tiling.tile
    if lane is not tiling.lane or grid.block(lane) or grid.span(row) < _LEAST_ROWS:
        return None
    terms = walk(stores)
    if any(row in each.axes and each.buffer.memory is Memory.LOCAL for each in find(Load, terms)):
        return None  # A local buffer holds no rows beyond the program's own.
    if any(each.contiguous is row and lane in each.axes for each in find(Load, terms)):
        return None  # It is transposed in registers, which takes many rows at once.
    passes = _passes(terms, row, lane)
    last = max(passes.values(), default=0)
    if not 0 < last < _MOST_PASSES:
        return None

    found = (term for term in find(Result, stores) if row in term.axes and term.reduction in passes)
    homes: dict[Term, int] = {term: passes[term.reduction] for term in found}
    homes |= _worth_passing_on(passes, row, lane, least_cost)
    rings = [_ring(term, lane, last - home, buffers) for term, home in homes.items() if home < last]

    def loads(position: Expr, behind: int) -> dict[Term, Term]:
        return {ring.term: Load(ring.buffer, ring.offset(position)) for ring in rings if ring.lead > behind}

    def ahead(ring: _Ring, position: Expr) -> Store:
        # Past the last row it starts on the first again, and nothing reads what it finds there.
        value = at(ring.term, row, position % row.extent, loads(position, ring.lead))
        return Store(ring.buffer, ring.offset(position), value)

    first = grid.start(row)
    filling = (
        [ahead(ring, first + ring.lead - early) for ring in rings if ring.lead >= early]
        for early in range(last, 0, -1)
    )
    steady = [ahead(ring, row.expr + ring.lead) for ring in rings]
    steady += rewrite(stores, replacements=loads(row.expr, 0))
    # Together the passes need more registers, and have more that is independent, than each has alone.
    along = {lane: min(tiling.tile[lane], _VECTORS * tiling.width)}
    running = sweep(steady, grid, Tiling({row: 1} | along, lane, tiling.width))
    # `sweep` does not know that the rings' loads need their stores, so one outer loop must hold both.
    around = [
        loops for each, loops in statements(running.body) if isinstance(each, Loop) and each.axis is row
    ]
    if around != [()]:
        return None
    return [*(sweep(each, grid, Tiling(along, lane, tiling.width)) for each in filling), running]


def _passes(terms: Sequence[Term], row: Axis, lane: Axis) -> dict[Term, int]:
    """For each reduction and store that runs along a row, how many passes must come before it."""
    passes: dict[Term, int] = {}
    ready: dict[Term, int] = {}
    for term in terms:
        ready[term] = max((ready[child] for child in term.children), default=0)
        bound = term.bound if isinstance(term, Reduction) else ()
        if isinstance(term, Reduction | Store) and {row, lane} <= term.axes.union(bound):
            passes[term] = ready[term]
            ready[term] += 1
    return passes


def _worth_passing_on(passes: Mapping[Term, int], row: Axis, lane: Axis, least_cost: int) -> dict[Term, int]:
    """The costly values that several passes need, each with the first of them."""
    needs: dict[int, list[Term]] = defaultdict(list)
    for effect, number in passes.items():
        needs[number] += effect.children
    firsts: dict[Term, int] = {}
    kept: dict[Term, int] = {}

    def is_costly(term: Term) -> bool:
        again = walk([term], until=lambda each: each in kept or not {row, lane} <= each.axes)
        return sum(unit_cost(each, lane) for each in again if lane in each.axes) >= least_cost

    for number in sorted(needs):

        def is_known(term: Term, number: int = number) -> bool:
            return firsts.get(term, number) < number and (term in kept or is_costly(term))

        for term in walk(needs[number], until=lambda term: not {row, lane} <= term.axes or is_known(term)):
            if is_known(term):
                kept[term] = firsts[term]
            elif {row, lane} <= term.axes:
                firsts.setdefault(term, number)
    return kept


def _ring(term: Term, lane: Axis, lead: int, buffers: Locals) -> _Ring:
    dtype = term.dtype.computed_as
    line = CACHE_LINE // dtype.bytes
    length = (lane.extent // line + 1) * line if lane in term.axes else 1
    return _Ring(term, buffers.new(dtype, (lead + 1, length)), lane, lead)
