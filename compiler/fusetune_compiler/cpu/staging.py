"""Moves values into local buffers, filled by sweeps of their own.

One rule serves three needs. A value that loops would compute over and over is staged: that packs a dot's
operands with their producers, holds attention's probabilities for a few rows, and holds the row statistics
that a column reduction needs.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from fusetune_compiler.cpu.knobs import Packing, Schedule
from fusetune_compiler.cpu.tiling import unit_cost
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.tiles.nests import streamed_axis
from fusetune_compiler.tiles.program import Grid, Let, Open, Sweep, Tiling, statements
from fusetune_compiler.tiles.terms import (
    Axis,
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    Term,
    find,
    following,
    outermost_dots,
    points,
    walk,
)

_WORTH_STAGING = 6
"""The least cost of a value that is loaded sooner than computed."""
_WORTH_VECTORS = 20
"""The cost of scalar work beyond which it gets a sweep with a lane axis of its own."""
_CACHED_BYTES = 1 << 20
_WORTH_PACKING, _WORTH_PACKING_CACHED = 3, 8
"""The fewest reads of a plain operand that pay for a copy, and of one that lies in the cache."""


def worth_staging(sweep: Sweep, stores: Sequence[Store], grid: Grid, schedule: Schedule) -> list[Term]:
    """The outermost terms that `sweep` should load rather than compute."""
    lane, width = sweep.tiling.lane, sweep.tiling.width
    repeats: dict[Term, int] = {}
    for statement, loops in statements(sweep.body):
        if isinstance(statement, Let | Open):
            term = statement.term if isinstance(statement, Let) else statement.reduction
            needless = (loop.axis for loop in loops if loop.axis not in term.axes)
            trips = math.prod(-(-grid.span(axis) // sweep.tiling.tile[axis]) for axis in needless)
            repeats[term] = max(trips, repeats.get(term, 1))
    factors = {factor: dot for dot in find(Reduction, stores) for factor in dot.factors}
    waiting = following(find(Reduction, stores), walk(stores))

    # What this sweep is there to stage needs no earlier one, unless the sweep also builds on it.
    being_staged = {store.value for store in stores if store.buffer.memory is Memory.LOCAL}
    being_staged.difference_update(walk(child for store in stores for child in store.value.children))

    def eligible(term: Term) -> bool:
        local = term in being_staged or (isinstance(term, Load) and term.buffer.memory is Memory.LOCAL)
        return not (local or isinstance(term, Store | Reduction) or term.axes.isdisjoint(sweep.tiling.tile))

    def least_packing(factor: Term) -> Packing:
        if lane in factor.axes:
            return Packing.VECTORS
        return Packing.STRIDED if runs_across(factors[factor], factor) else Packing.BOTH

    def wasteful(term: Term) -> bool:
        count = repeats.get(term.reduction if isinstance(term, Result) else term, 1)
        if term in factors and not isinstance(term, Load):
            return count > 1 or lane not in term.axes
        if term in factors and schedule.packing >= least_packing(term):
            least = (
                _WORTH_PACKING_CACHED
                if points(term.axes) * term.dtype.bytes < _CACHED_BYTES
                else _WORTH_PACKING
            )
            return count >= least or (count > 1 and unit_cost(term, lane) > 1)
        if isinstance(term, Result) and lane not in (*term.axes, *term.reduction.bound):
            # In a sweep of its own it has a lane axis of its own.
            return count > 1 or grid.points(term.axes) >= width
        if count > 1:
            return sum(_costs(term, lane)) >= _WORTH_STAGING
        could_be_vectors = lane not in term.axes and term not in waiting and grid.points(term.axes) >= width
        return could_be_vectors and sum(_costs(term, lane)) > _WORTH_VECTORS

    def topmost(wanted: Callable[[Term], bool]) -> list[Term]:
        stops = cache(lambda term: eligible(term) and wanted(term))
        return [term for term in walk(stores, until=stops) if stops(term)]

    # A reduction that the earlier sweep computes anyway should not be computed again in this one.
    known = set(find(Result, topmost(wasteful)))
    return topmost(lambda term: term in known or wasteful(term))


def runs_across(dot: Reduction, factor: Term) -> bool:
    """Whether the operand lies in memory along an axis that the dot keeps."""
    return streamed_axis([factor]) in dot.axes


def crowding_dots(stores: Sequence[Store], most: int) -> list[Term]:
    """Dots that would share a loop with `most` others, and leave them all too few registers; or with a dot
    of more axes, whose tile does not suit them."""
    dots = outermost_dots(stores)
    siblings: dict[tuple[Axis, ...], list[Reduction]] = defaultdict(list)
    for dot in dots:
        siblings[dot.bound].append(dot)
    lesser = [dot for dot in dots if any(dot.axes < other.axes for other in dots)]
    crowding = lesser or [dot for group in siblings.values() for dot in group[:-most]]
    held = {store.value for store in stores}
    return [result for dot in crowding if (result := Result(dot, 0)) not in held]


def folded_dots(stores: Sequence[Store], tiling: Tiling, grid: Grid) -> list[Term]:
    """Dots along the lane axis whose many results lead on to costly scalar work, as in attention with one
    query. Once they are staged, that work can have another lane axis."""
    scalars = [term for term in walk(stores) if tiling.lane not in term.axes]

    def scalar_work(result: Term) -> int:
        tail = following([result], scalars)
        return sum(unit_cost(term, None) * grid.points(term.axes - result.axes) for term in tail)

    dots = (
        each
        for each in find(Result, stores)
        if each.reduction.factors and tiling.lane in each.reduction.bound
    )
    return [
        dot for dot in dots if grid.points(dot.axes) >= tiling.width and scalar_work(dot) > _WORTH_VECTORS
    ]


def _costs(term: Term, lane: Axis | None) -> Iterator[int]:
    """Of the terms that are computed as often as `term` is."""
    for each in postorder([term], lambda each: [child for child in each.children if child.axes == term.axes]):
        yield _WORTH_STAGING if isinstance(each, Reduction) else unit_cost(each, lane)


def sweep_groups(stores: Sequence[Store]) -> list[list[Store]]:
    """Stores that need the same reduction go into one sweep."""
    groups: list[list[Store]] = []
    for store in stores:
        own = set(find(Reduction, [store]))
        related = [group for group in groups if not own.isdisjoint(walk(group))]
        groups = [*(group for group in groups if group not in related), [*itertools.chain(*related), store]]
    return groups
