"""Finds a mean, and the squared distances from it, in one pass over memory.

Each piece of the data is measured from its own mean while it is at hand, and Chan's formula moves the
sums to the mean of all. Unlike E[x²] − E[x]², this subtracts no large squares from each other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.formula import Formula
from fusetune_compiler.tiles.nests import ordered_axes, streamed_axis
from fusetune_compiler.tiles.reducers import monoid
from fusetune_compiler.tiles.spilling import to_scratch
from fusetune_compiler.tiles.terms import (
    Axis,
    Constant,
    Load,
    Reduction,
    Result,
    Store,
    Term,
    apply,
    find,
    is_op,
    rewrite,
    scalar,
    walk,
)

_LEAST_PIECE = 32
"""The three sums of a shorter piece would take a good part of the memory that it does."""


@dataclass(frozen=True)
class Variance:
    """`squares` sums `(x - mean)²`, where `mean` is a multiple of `total`, the sum of `x`."""

    squares: Reduction
    total: Reduction
    mean: Term

    @property
    def axis(self) -> Axis:
        """The one to cut into pieces."""
        streamed = streamed_axis([self.total])
        return max(self.total.bound, key=lambda axis: (axis is streamed, axis.extent))


def variances(stores: Sequence[Store]) -> Iterator[Variance]:
    for squares in filter(_is_sum, find(Reduction, stores)):
        (square,) = squares.values
        if not is_op(square, Op.MULTIPLY) or len({*square.operands}) > 1:
            continue
        if not is_op(distance := square.operands[0], Op.SUBTRACT):
            continue
        x, mean = distance.operands
        # Were it any other centre, an infinite x would give infinity, and not the NaN that a piece gives.
        total = _scaled_sum(mean)
        is_own = total and (total.values, total.bound) == ((x,), squares.bound) and x.axes >= {*total.bound}
        if total and is_own and x.dtype is x.dtype.computed_as and not find(Reduction, [x]):
            yield Variance(squares, total, mean)


def in_one_pass(formula: Formula, longest_piece: int) -> Formula:
    stores = formula.stores
    for variance in variances(formula.stores):
        sizes = range(longest_piece, _LEAST_PIECE - 1, -1)
        if size := next((size for size in sizes if variance.axis.extent % size == 0), None):
            stores = _from_pieces(stores, variance, size)
    return replace(formula, stores=stores)


def _from_pieces(stores: tuple[Store, ...], variance: Variance, size: int) -> tuple[Store, ...]:
    axis, dtype = variance.axis, variance.total.dtype
    piece, inside = Variable(f"{axis}_piece", axis.extent // size), Variable(f"{axis}_inside", size)
    pieces = tuple(piece if each is axis else each for each in variance.total.bound)
    if not (pieces := tuple(each for each in pieces if each.high)):
        return stores

    def of(op: Op, *operands: Term | float) -> Term:
        return apply(op, [x if isinstance(x, Term) else scalar(x, dtype) for x in operands], dtype)

    def summed(term: Term, bound: tuple[Axis, ...]) -> Term:
        return Result(Reduction(bound, (term,), monoid(Op.ADD, dtype), None, None), 0)

    (x,) = rewrite(variance.total.values, values={axis: piece.expr * size + inside.expr})
    own_total = summed(x, (inside,))
    distance = of(Op.SUBTRACT, x, of(Op.DIVIDE, own_total, size))
    order = [each for each in ordered_axes(walk([x])) if each is not inside]
    sums: list[Store] = []
    for term in (
        own_total,
        summed(distance, (inside,)),
        summed(of(Op.MULTIPLY, distance, distance), (inside,)),
    ):
        sums.append(to_scratch(term, dtype, order, [*stores, *sums]))

    # The distances would add up to 0, but that the piece's mean was rounded.
    own_total, distances, squares = (Load(store.buffer, store.offset) for store in sums)
    new: dict[Term, Term] = {Result(variance.total, 0): summed(own_total, pieces)}
    shift = of(Op.SUBTRACT, of(Op.DIVIDE, own_total, size), *rewrite([variance.mean], replacements=new))
    moved = of(Op.MULTIPLY, shift, of(Op.ADD, of(Op.MULTIPLY, shift, size), of(Op.MULTIPLY, distances, 2)))
    new[Result(variance.squares, 0)] = summed(of(Op.ADD, squares, moved), pieces)
    return (*sums, *rewrite(stores, replacements=new))


def _is_sum(reduction: Reduction) -> bool:
    return reduction.reducer.op is Op.ADD and reduction.dtype.is_float and not reduction.precision


def _scaled_sum(term: Term) -> Reduction | None:
    if isinstance(term, Result):
        return term.reduction if _is_sum(term.reduction) else None
    scales = (is_op(term, Op.DIVIDE) or is_op(term, Op.MULTIPLY)) and isinstance(term.operands[1], Constant)
    return _scaled_sum(term.operands[0]) if scales else None
