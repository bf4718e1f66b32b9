"""Guarded skipping: tiles whose scores are all masked need not be visited, provided that they add nothing.

They add nothing if their weights underflow to 0, and whatever multiplies those is finite, since 0 × NaN is
NaN. An earlier launch checks the multipliers. The loop checks the weights when it has done its other tiles,
and if either check fails, it goes on to the masked ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fusetune_compiler.indexing.expr import ZERO, Expr, Variable
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.axes import normalise, substitute
from fusetune_compiler.tiles.formula import Formula
from fusetune_compiler.tiles.nests import ordered_axes
from fusetune_compiler.tiles.online import Rescaled, Weight, unconverted, weighted_sums
from fusetune_compiler.tiles.program import Accumulate, Let, Loop, statements
from fusetune_compiler.tiles.reducers import monoid
from fusetune_compiler.tiles.spilling import to_scratch
from fusetune_compiler.tiles.terms import (
    Apply,
    Axis,
    Constant,
    Load,
    Reduction,
    Result,
    Store,
    Term,
    Within,
    apply,
    find,
    points,
    rewrite,
    scalar,
    select,
    walk,
)


@dataclass(frozen=True, eq=False)
class Guarded(Term):
    """The value of `condition`, which masks scores. `finite` says whether their multipliers all are."""

    condition: Term
    finite: Term

    @property
    def dtype(self) -> DType:
        return DType.PRED

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.condition, self.finite

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Guarded(*operands)


@dataclass(frozen=True)
class Skip:
    """A loop may leave out the tiles in which one of `bounds` fails throughout, if `finite` holds and the
    peak of `weight` is above `least_peak`."""

    weight: Weight
    bounds: tuple[Within, ...]
    finite: Term
    least_peak: float


def guard_masks(formula: Formula) -> Formula:
    """Adds the checks of the multipliers, wherever they cost little beside the scores."""
    multipliers: dict[Apply, list[Term]] = defaultdict(list)
    for each in weighted_sums(formula.stores):
        if (masking := _masking(each.score)) and any(_bounds(masking.arguments[0], *each.reduction.bound)):
            multipliers[masking] += each.multipliers
    checks: list[Store] = []
    guarded: dict[Term, Term] = {}
    for masking, terms in multipliers.items():
        if any(find(Reduction, [term]) or points(term.axes) * 4 > points(masking.axes) for term in terms):
            continue
        finite: Term = scalar(True, DType.PRED)
        for term in dict.fromkeys(terms):
            checks.append(_check(term, [*formula.stores, *checks]))
            finite = apply(Op.AND, (finite, Load(checks[-1].buffer, ZERO)), DType.PRED)
        condition, *scores = masking.arguments
        guarded[masking] = select(Guarded(condition, finite), *scores)
    return replace(formula, stores=(*checks, *rewrite(formula.stores, replacements=guarded)))


def skip_of(loop: Loop) -> Skip | None:
    """What `loop` may skip, if all that it does is add up one weight's multiples."""
    lets = (each.term for each in loop.body if isinstance(each, Let))
    weight = next((term for term in lets if isinstance(term, Weight)), None)
    if weight is None or not (masking := _masking(weight.score)):
        return None
    guard, fill = masking.arguments[0], unconverted(masking.arguments[-1])
    if not isinstance(guard, Guarded) or any(isinstance(each, Store) for each, _ in statements(loop.body)):
        return None
    for each, _ in statements(loop.body):
        if isinstance(each, Accumulate) and loop.axis in (total := each.reduction).bound:
            is_rescaled = isinstance(total, Rescaled) and total.weight is weight
            if not is_rescaled and not weight.has_peak(total):
                return None
    assert isinstance(fill, Constant)
    # exp(-800) is 0 even in f64. The second summand keeps the margin from being lost in rounding.
    least_peak = fill.value + 800 + abs(fill.value) / 64 if math.isfinite(fill.value) else fill.value
    bounds = tuple(_bounds(guard.condition, loop.axis))
    return Skip(weight, bounds, guard.finite, least_peak) if bounds else None


def _masking(score: Term) -> Apply | None:
    """The select that puts a constant in the place of masked scores."""
    if not isinstance(score, Apply):
        return None
    if score.op is Op.CONVERT and score.arguments[0].dtype.computed_as is score.dtype:
        return _masking(score.arguments[0])
    fill = unconverted(score.arguments[-1])
    return score if score.op is Op.SELECT and isinstance(fill, Constant) and fill.value < 0 else None


def _bounds(condition: Term, axis: Axis) -> Iterator[Within]:
    """Conditions that `condition` implies, and that hold for one stretch of `axis`."""
    if isinstance(condition, Apply) and condition.op is Op.AND:
        for operand in condition.arguments:
            yield from _bounds(operand, axis)
    elif isinstance(condition, Within) and condition.expr.stride(axis) and not condition.children:
        yield condition


def _check(term: Term, stores: Sequence[Store]) -> Store:
    """Whether all of `term` is finite, as a store to be added to `stores`."""
    finite = apply(Op.IS_FINITE, (term,), DType.PRED)
    if axes := tuple(ordered_axes(walk([term]))):
        finite = Result(Reduction(axes, (finite,), monoid(Op.AND, DType.PRED), None, None), 0)
    flag = to_scratch(finite, DType.PRED, (), stores)
    own = {axis: Variable(f"{axis}_{flag.buffer}", axis.extent).expr for axis in axes}
    return normalise(substitute((flag,), own))[0]
