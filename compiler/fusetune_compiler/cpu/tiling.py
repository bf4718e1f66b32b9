"""Chooses a sweep's lane axis, register tile and loop order."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from fusetune_compiler.cpu.frames import LEAST_TRANSPOSED
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.indices import Lanes
from fusetune_compiler.cpu.knobs import Schedule
from fusetune_compiler.cpu.memory import WINDOW
from fusetune_compiler.indexing.expr import Expr, Remainder, Variable
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.nests import ordered_axes
from fusetune_compiler.tiles.program import Grid, Tiling
from fusetune_compiler.tiles.terms import (
    Access,
    Apply,
    Axis,
    Index,
    Reduction,
    Store,
    Term,
    find,
    following,
    outermost_dots,
    walk,
)

_TRANSPOSE, _GATHER, _FOLD = 6, 24, 10
"""Costs, in vector additions, of a register moved by transposing or lane by lane, and of one folded."""
_MOST_ROWS = 12
"""Beyond this, a register block's rows run out of address registers."""
_SHORT_LOOP = 16
_JOINED_LANES = 8
"""What a register counts for at most, since narrow values are widened for arithmetic."""
_LARGE_BODY = 200
"""The cost of an element above which unrolling gains nothing."""


def unit_cost(term: Term, lane: Axis | None) -> int:
    """What one register of `term` costs."""
    if isinstance(term, Apply):
        return term.op.cost
    if not isinstance(term, Access) or lane is None or lane not in term.axes or term.contiguous is lane:
        return 1
    if term.is_indirect(lane):
        return _GATHER
    stride = term.offset.stride(lane)
    if stride is not None and abs(stride) <= WINDOW:
        return 2 * abs(stride) + 1
    if stride is None and _stays_near(term.offset, lane):
        return 2
    return _TRANSPOSE if _transposable(term, lane) else _GATHER


@lru_cache(1 << 10)
def _stays_near(offset: Expr, lane: Axis) -> bool:
    """Whether a register's elements lie together in a fixed pattern, as those of `i // 4` do."""
    lanes, register = Lanes(16, 16), Variable("register", lane.extent)
    _, own = lanes.split(offset.substitute({lane: register.expr * lanes.width + lanes.variable.expr}))
    pattern = lanes.pattern(own)
    return pattern is not None and max(pattern) - min(pattern) < WINDOW * lanes.width


def _transposable(access: Access, lane: Axis) -> bool:
    far = abs(access.offset.stride(lane) or 0) > WINDOW
    return far and access.contiguous is not None and access.contiguous.extent >= LEAST_TRANSPOSED


def _across(terms: Iterable[Term], lane: Axis) -> Axis | None:
    """The axis along which memory runs, for the first access that would have to be transposed."""
    return next((t.contiguous for t in terms if isinstance(t, Access) and _transposable(t, lane)), None)


def ranked_lanes(terms: Sequence[Term], grid: Grid, isa: Isa) -> list[Axis]:
    """The axes by the cost of running vectors along them, the cheapest first."""

    # Scalar work is staged, and then has vectors of its own, unless it waits for a reduction in the sweep.
    dots = outermost_dots(terms)
    waiting = set() if dots else following(find(Reduction, terms), terms)
    staged = 4 / isa.vector_bytes

    def cost(lane: Axis) -> float:
        span = _longest_run(terms, lane, grid)
        share = -(-span // _width(_prominent(terms, lane, grid), span, isa)) / span
        total = 0.0
        for term in terms:
            axes = term.axes.union(term.bound) if isinstance(term, Reduction) else term.axes
            scalar = 1 if term in waiting else staged
            total += grid.points(axes) * unit_cost(term, lane) * (share if lane in axes else scalar)
            if isinstance(term, Reduction) and lane in term.bound:
                total += grid.points(term.axes) * _FOLD
            if isinstance(term, Reduction) and term.factors:
                # A dot is at its best when one side is a scalar, which a whole register block reuses.
                sides = sum(lane in factor.axes for factor in term.factors)
                neither = 1 if term in dots else scalar
                total += grid.points(axes) * (neither, 0, share * (1 if lane in term.bound else 3))[sides]
        return total

    minor_first = _axes(terms, grid)[::-1]
    return sorted(minor_first, key=cost)


def _longest_run(terms: Sequence[Term], lane: Axis, grid: Grid) -> int:
    """A packed buffer is contiguous only within one of its tiles."""
    offsets = (term.offset for term in terms if isinstance(term, Store))
    packed = [atom for offset in offsets for atom, _ in offset.terms if isinstance(atom, Remainder)]
    return min([grid.span(lane), *(atom.divisor for atom in packed if atom.dividend is lane.expr)])


def _axes(terms: Sequence[Term], grid: Grid) -> list[Axis]:
    numbers = [block.index for block in grid.blocks]
    return [axis for axis in ordered_axes(terms) if axis not in numbers]


def _prominent(terms: Sequence[Term], lane: Axis, grid: Grid) -> list[Term]:
    """The vector terms of the innermost loops."""
    sizes = {term: grid.points(term.axes) for term in terms if lane in term.axes}
    largest = max(sizes.values(), default=0)
    return [term for term, size in sizes.items() if size * 4 >= largest]


def _width(terms: Sequence[Term], span: int, isa: Isa) -> int:
    sizes = (term.dtype.computed_as.bytes for term in terms if not isinstance(term, Index))
    return min(isa.vector_bytes // max(sizes, default=4), 1 << max(1, (span - 1).bit_length()))


def choose(stores: Sequence[Store], grid: Grid, isa: Isa, schedule: Schedule, rank: int = 0) -> Tiling:
    """`rank` picks the lane axis, counting from the cheapest."""
    lanes = ranked_lanes(walk(stores), grid, isa)
    return along(lanes[min(rank, len(lanes) - 1)], stores, grid, isa, schedule) if lanes else Tiling({})


def along(lane: Axis, stores: Sequence[Store], grid: Grid, isa: Isa, schedule: Schedule) -> Tiling:
    terms = walk(stores)
    order = _loop_order(stores, _axes(terms, grid), lane, schedule)
    limit = _longest_run(stores, lane, grid)
    prominent = _prominent(terms, lane, grid)
    width = _width(prominent, limit, isa)
    if dots := outermost_dots(stores):
        wanted = _dot_tile(dots, lane, width, grid, isa, schedule)
    else:
        wanted = _plain_tile(prominent, order, lane, width, schedule)
        joined = _joined_width(width, schedule.joined, limit)
        if joined > width and not isa.has_avx512 and _gains_by_joining(terms, prominent, lane):
            width = wanted[lane] = joined
    wanted[lane] = (
        min(wanted[lane], limit) if limit == grid.span(lane) else _divisor(limit, wanted[lane], width)
    )

    def fitted(axis: Axis) -> int:
        size = min(wanted.get(axis, 1), grid.span(axis))
        window = grid.window(axis)
        return _divisor(window.granule, size, width if axis is lane else 1) if window else size

    return Tiling({axis: fitted(axis) for axis in order}, lane, width)


def _gains_by_joining(terms: Iterable[Term], large: Sequence[Term], lane: Axis) -> bool:
    """Whether long chains of arithmetic or narrow stores are all that a loop waits for."""
    is_long = any(isinstance(term, Apply) and term.op.cost >= Op.DIVIDE.cost for term in large)
    is_narrow = any(isinstance(term, Store) and term.dtype.bytes < 4 for term in large)
    return (is_long or is_narrow) and all(unit_cost(t, lane) == 1 for t in terms if isinstance(t, Access))


def _joined_width(width: int, registers: int, limit: int) -> int:
    """Several registers as one vector. LLVM then does each op for all of them in a row, which hides its
    latency and loads its constants once."""
    most = min(registers * min(width, _JOINED_LANES), limit)
    return 1 << (most.bit_length() - 1)


def _divisor(whole: int, most: int, multiple: int) -> int:
    """The largest divisor of `whole` up to `most`; if possible, one that fills its registers."""
    divisors = [size for size in range(1, min(most, whole) + 1) if whole % size == 0]
    return max(divisors, key=lambda size: (size % multiple == 0, size))


def _loop_order(stores: Sequence[Store], axes: list[Axis], lane: Axis, schedule: Schedule) -> list[Axis]:
    """Outermost are the axes that most reductions depend on, so that none is computed twice."""
    reductions = find(Reduction, stores)
    parallel = frozenset().union(*(store.axes for store in stores))

    def depth(axis: Axis) -> tuple[bool, int, bool]:
        return axis not in parallel, -sum(axis in each.axes for each in reductions), axis is lane

    order = sorted(axes, key=depth)
    last = sum(axis in parallel for axis in order) - 1
    if schedule.swap and last > 0:
        order[last - 1], order[last] = order[last], order[last - 1]
    return order


def _plain_tile(
    large: Sequence[Term], order: list[Axis], lane: Axis, width: int, schedule: Schedule
) -> dict[Axis, int]:
    if across := _across(large, lane):
        return {lane: width, across: width}
    heavy = sum(unit_cost(term, lane) for term in large) > _LARGE_BODY
    tile = {lane: width * max(1, schedule.vectors // (4 if heavy else 1))}
    if others := [axis for axis in order if axis is not lane]:
        # A short reduction is written out, which makes it a tree and settles the conditions on its axis.
        is_short = others[-1] is order[-1] and others[-1].extent <= _SHORT_LOOP and not heavy
        tile[others[-1]] = others[-1].extent if is_short else schedule.rows
    return tile


def _dot_tile(
    dots: list[Reduction], lane: Axis, width: int, grid: Grid, isa: Isa, schedule: Schedule
) -> dict[Axis, int]:
    """As many accumulators as leave room for one step's operands."""
    dot = max(dots, key=lambda dot: grid.points(dot.axes) * grid.points(dot.bound))
    siblings = sum(other.bound == dot.bound for other in dots)
    left, right = (
        sorted(dot.axes & other.axes - factor.axes, key=lambda axis: (grid.span(axis), axis.name))
        for factor, other in (dot.factors, dot.factors[::-1])
    )
    if lane not in dot.axes:
        side = 4 if isa.registers > 16 else 3
        return {lane: width * schedule.rows} | {
            own[-1]: max(1, side // siblings) for own in (left, right) if own
        }
    rows = right if lane in left else left if lane in right else left or right
    span = grid.span(rows[-1]) if rows else 1
    if span <= _MOST_ROWS and (across := _across(walk(dot.factors), lane)) and across in dot.bound:
        # With too few rows to pay for packing, the other operand is transposed in registers.
        return {lane: width, across: width} | dict.fromkeys(rows[-1:], span)
    registers = (isa.registers - 2) // siblings
    # If one tile can hold all rows, the other operand is read just once.
    tall = span if span * siblings <= _MOST_ROWS else min(span, 5)
    spare = max(1, 4 // span)  # With few rows, the registers go to longer runs of the other operand.
    vectors = min(schedule.vectors * spare * isa.registers // 32 // siblings, registers // (tall + 1))
    vectors = _balanced(-(-grid.span(lane) // width), max(1, vectors))
    tile = {lane: vectors * width, dot.bound[-1]: schedule.rows}
    room = max(1, min(registers // vectors - 1, _MOST_ROWS))
    for axis in reversed(rows):
        tile[axis] = _balanced(grid.span(axis), room)
        room //= tile[axis]
    return tile


def _balanced(whole: int, most: int) -> int:
    """The least size that covers `whole` in as few pieces as `most` does."""
    return -(-whole // -(-whole // most))
