"""Schedules a nest for a GPU: one tile for each program, grown by doubling."""

import math
from collections.abc import Iterable, Mapping, Sequence

from fusetune_compiler.cuda.gpu import WARP
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.matrices import (
    LARGEST_SIDE,
    LEAST_SIDE,
    Product,
    Side,
    join_short_sides,
    products,
)
from fusetune_compiler.cuda.patches import VECTOR_BYTES, in_patches, patch_sides
from fusetune_compiler.tiles.lower import sweep
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.online import rescale_online
from fusetune_compiler.tiles.program import Grid, Routine, Tiling
from fusetune_compiler.tiles.terms import Access, Axis, Block, Load, Reduction, Store, find, outermost, points

_SECTORS = 64
"""Bytes. A shorter run wastes what memory delivers."""
_WAVES = 3
"""Programs for each multiprocessor, below which a tile does not grow at their expense."""
_LEAST_SHARE = 256
"""Elements for a program. Fewer would take it no less time."""


def power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(least) - 1).bit_length()


def schedule_nest(nest: Nest, share: float, multiprocessors: int, schedule: Schedule) -> Routine:
    if sides := patch_sides(nest, schedule.patch):
        return _schedule_patches(in_patches(nest, sides), schedule)
    nest = join_short_sides(nest)
    found = products(nest.stores)
    fixed = _product_tiles(nest, found, schedule)
    tile = _Growth(nest, fixed, schedule.tile, _WAVES * multiprocessors * share).run(schedule.run)

    # Tiles of one batch of a product are launched together. Elsewhere, neighbours in memory are.
    planes = [axis for axis, size in fixed.items() if size > 1]
    order = [*(axis for axis in nest.axes if axis not in planes), *planes]
    blocks = (
        nest.split if nest.split and nest.split.axis is axis else Block(axis, tile[axis])
        for axis in order
        if axis in nest.rows
    )
    grid = Grid(tuple(sorted((b for b in blocks if b.index.high), key=lambda block: block is not nest.split)))
    if not found:
        # So that no reduction is computed twice, the loops that most of them depend on are outermost.
        order.sort(key=lambda axis: -sum(axis in each.axes for each in find(Reduction, nest.stores)))
    stores = nest.stores
    if schedule.online:
        stores = rescale_online(stores, lambda axis: not grid.block(axis) and tile[axis] < axis.extent)
    return Routine(grid, (sweep(stores, grid, Tiling({axis: tile[axis] for axis in order})),))


def _schedule_patches(nest: Nest, schedule: Schedule) -> Routine:
    """One patch for each thread. Those that lie across memory from each other share their edges in L1."""
    tile, threads = dict.fromkeys(nest.axes, 1), schedule.warps * WARP
    for limit in (schedule.run // VECTOR_BYTES, threads):
        for axis in reversed(nest.axes):
            room = threads * tile[axis] // math.prod(tile.values())
            tile[axis] = max(tile[axis], min(limit, room, power_of_two(axis.extent)))
    grid = Grid(tuple(Block(axis, size) for axis, size in tile.items() if size < axis.extent))
    return Routine(grid, (sweep(nest.stores, grid, Tiling(tile)),))


def oriented(product: Product, stores: Sequence[Store], swap: int) -> tuple[Side, Side]:
    """Left and right. An operand that is computed is in registers, from where only the left one can be used;
    otherwise the result's rows should be those of the output."""
    along = {store.contiguous for store in stores}
    left, right = sorted(
        product.sides,
        key=lambda side: (not products([side.operand]), isinstance(side.operand, Load), side.axis in along),
    )
    return (right, left) if swap else (left, right)


def _product_tiles(nest: Nest, found: Sequence[Product], schedule: Schedule) -> dict[Axis, int]:
    """For every axis of a product, in the order left, contracted, right."""
    spans, tile = Grid((nest.split,) if nest.split else ()), dict[Axis, int]()
    outer = outermost([product.dot for product in found])
    for product in reversed(found):
        left, right = oriented(product, nest.stores, schedule.swap)
        for axis, wanted, least in (
            (left.axis, schedule.rows, LEAST_SIDE),
            (product.contracted, schedule.depth, product.least_depth),
            (right.axis, schedule.columns, LEAST_SIDE),
        ):
            whole = power_of_two(spans.span(axis))
            # A loop over such an axis would repeat another product, or a row's reduction.
            is_shared = product.dot not in outer if axis is product.contracted else axis not in nest.rows
            size = whole if is_shared and whole <= LARGEST_SIDE else min(wanted, whole)
            tile.setdefault(axis, max(size, least))
    others = (axis for product in found for axis in product.dot.axes.union(product.dot.bound))
    return tile | {axis: 1 for axis in others if axis not in tile and axis in nest.axes}


class _Growth:
    def __init__(self, nest: Nest, fixed: dict[Axis, int], budget: int, programs: float) -> None:
        self._nest, self._fixed, self._budget = nest, fixed, budget
        self._spans = Grid((nest.split,) if nest.split else ())
        self._tile = dict.fromkeys(nest.axes, 1) | fixed
        self._least_programs = programs
        self._divided = [
            axis for axis in reversed(nest.axes) if axis in nest.rows and not self._spans.block(axis)
        ]
        self._shapes = {
            term.axes.union(term.bound if isinstance(term, Reduction) else ()) for term in nest.terms
        }
        self._size = max(map(points, self._shapes))

    def run(self, run_bytes: int) -> dict[Axis, int]:
        accesses = [term for term in self._nest.terms if isinstance(term, Access)]
        streams = [each for each in accesses if points(each.axes) * 4 >= self._size]
        narrowest: dict[Axis, int] = {}
        for each in sorted(streams, key=lambda each: each.dtype.bytes):
            if each.contiguous in self._tile:
                narrowest.setdefault(each.contiguous, each.dtype.bytes)
        self._grow({axis: _SECTORS // width for axis, width in narrowest.items()}, at_any_cost=True)
        self._grow({axis: run_bytes // width for axis, width in narrowest.items()})
        if not streams:  # All pairs of small operands: a square tile uses each load most often.
            self._fill(self._divided, math.isqrt(self._budget))
        self._fill(axis for axis in reversed(self._nest.axes) if axis not in self._divided)

        def reuse(axis: Axis) -> int:
            """The bytes that a tile would read only once, however long it were along `axis`."""
            return sum(
                each.dtype.bytes for each in accesses if axis not in each.axes and each.axes & {*narrowest}
            )

        self._fill(sorted(self._divided, key=lambda axis: -reuse(axis)))
        return self._tile

    def _fill(self, axes: Iterable[Axis], limit: float = math.inf) -> None:
        for axis in axes:
            self._grow({axis: limit})

    def _grow(self, limits: Mapping[Axis, float], *, at_any_cost: bool = False) -> None:
        """Double the axes in turn, so that a transpose gets a square tile."""
        while sum(self._double(axis, limit, at_any_cost) for axis, limit in limits.items()):
            pass

    def _double(self, axis: Axis, limit: float, at_any_cost: bool) -> bool:
        if axis in self._fixed or self._tile[axis] >= min(limit, self._spans.span(axis)):
            return False
        tile = self._tile | {axis: 2 * self._tile[axis]}
        largest = max(
            math.prod(tile.get(each, 1) for each in shape) for shape in self._shapes if axis in shape
        )
        programs = self._spans.programs * math.prod(-(-each.extent // tile[each]) for each in self._divided)
        starves = axis in self._divided and programs < min(self._least_programs, self._size / _LEAST_SHARE)
        if largest > self._budget or (starves and not at_any_cost):
            return False
        self._tile = tile
        return True
