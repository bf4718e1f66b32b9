"""Online rescaling: sums of `exp(score - max(score))` share the loop that finds the maximum.

Each tile is weighted by the largest score so far, and when that grows, the sum so far is scaled down. This
turns softmax's three passes into two, and attention's into one that computes each score once.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.terms import (
    Apply,
    Axis,
    Constant,
    Reduction,
    Result,
    Store,
    Term,
    apply,
    convert,
    find,
    is_op,
    rewrite,
    walk,
)


@dataclass(frozen=True, eq=False)
class Weight(Term):
    """`exp(score - peak)`, where `peak` is the largest score in the loop over `axis`, up to this tile."""

    score: Term
    axis: Axis

    @property
    def dtype(self) -> DType:
        return self.score.dtype

    @property
    def operands(self) -> tuple[Term, ...]:
        return (self.score,)

    def rebuilt(self, operands: tuple[Term, ...], expr: Expr) -> Term:
        return Weight(operands[0], self.axis)

    def has_peak(self, reduction: Reduction) -> bool:
        """Whether the last peak is the result of `reduction`."""
        is_maximum = reduction.reducer.op is Op.MAXIMUM and not reduction.block
        return is_maximum and (reduction.values, reduction.bound) == ((self.score,), (self.axis,))


@dataclass(frozen=True, eq=False)
class Rescaled(Reduction):
    """A sum of multiples of `weight`, kept relative to its peak. NaN if every score is minus infinity."""

    weight: Weight


@dataclass(frozen=True)
class WeightedSum:
    """A reduction whose summands are multiples of one exponential."""

    reduction: Reduction
    exponential: Apply
    score: Term
    multipliers: tuple[Term, ...]
    """What else a summand is multiplied by. While these are finite, a weight of 0 adds nothing."""
    divisions: tuple[Apply, ...]
    """Those by the sum of the exponentials, which is known only after the loop."""

    @property
    def summands(self) -> tuple[Term, ...]:
        """Without the divisions."""
        summands = self.reduction.values
        for division in reversed(self.divisions):
            summands = rewrite(summands, replacements={division: division.arguments[0]})
        return summands

    def divided(self, undivided: Reduction, replacements: Mapping[Term, Term]) -> Term:
        """Its result, from a reduction of `summands`."""
        total: Term = Result(undivided, 0)
        for divisor in rewrite([each.arguments[1] for each in self.divisions], replacements=replacements):
            total = apply(Op.DIVIDE, (total, convert(divisor, total.dtype)), total.dtype)
        return total


def weighted_sums(roots: Sequence[Term]) -> Iterator[WeightedSum]:
    """Inner ones first."""
    for reduction in find(Reduction, roots):
        if reduction.reducer.op is Op.ADD and len(reduction.bound) == 1 and not reduction.block:
            for term in find(Apply, reduction.values):
                peak = peak_of(term)
                if (
                    peak
                    and peak.bound == reduction.bound
                    and (found := _as_weighted_sum(reduction, term, peak))
                ):
                    yield found
                    break


def rescale_online(stores: Sequence[Store], is_looped: Callable[[Axis], bool]) -> tuple[Store, ...]:
    """The last rewrite before `sweep`: no other knows `Rescaled`."""
    new: dict[Term, Term] = {}
    for each in weighted_sums(stores):
        old, (axis,) = each.reduction, each.reduction.bound
        if not is_looped(axis):
            continue
        weight = Weight(rewrite([each.score], replacements=new)[0], axis)
        summands = rewrite(each.summands, replacements=new | {each.exponential: weight})
        rescaled = Rescaled(old.bound, summands, old.reducer, old.precision, None, weight)
        new[Result(old, 0)] = each.divided(rescaled, new)
    return rewrite(stores, replacements=new)


def divide_last(stores: Sequence[Store]) -> tuple[Store, ...]:
    """Without rescaling, a dot's result can still be divided in place of each of its weights."""
    new: dict[Term, Term] = {}
    for each in weighted_sums(stores):
        if any(division in each.reduction.factors for division in each.divisions):
            old, summands = each.reduction, rewrite(each.summands, replacements=new)
            undivided = Reduction(old.bound, summands, old.reducer, old.precision, None)
            new[Result(each.reduction, 0)] = each.divided(undivided, new)
    return rewrite(stores, replacements=new)


def peak_of(term: Apply) -> Reduction | None:
    """The maximum in `exp(score - maximum)`, if it is that of the very same score."""
    if term.op is not Op.EXP or not is_op(difference := term.arguments[0], Op.SUBTRACT):
        return None
    score, shift = difference.operands
    if is_op(shift, Op.MAXIMUM):
        others = [each for each in shift.operands if not _equals(each, -math.inf)]
        shift = others[0] if len(others) == 1 else shift
    if not isinstance(shift, Result):
        return None
    peak = shift.reduction
    same = peak.reducer.op is Op.MAXIMUM and peak.values == (score,) and score.axes.issuperset(peak.bound)
    return peak if same and not peak.block else None


def _as_weighted_sum(reduction: Reduction, exponential: Apply, peak: Reduction) -> WeightedSum | None:
    multipliers: list[Term] = []
    divisions: list[Apply] = []
    term = reduction.values[0]
    while term is not exponential:
        dependent = [each for each in term.operands if peak in walk([each])]
        if not isinstance(term, Apply) or not term.dtype.is_float or not dependent:
            return None
        first, *rest = term.arguments
        if term.op is Op.DIVIDE and len(dependent) == 2 and _is_sum_of(rest[0], exponential, peak):
            divisions.append(term)
        elif len(dependent) > 1:
            return None
        elif term.op is Op.MULTIPLY:
            multipliers += (each for each in term.arguments if each not in dependent)
        elif term.op is Op.DIVIDE and dependent == [first]:
            multipliers.append(apply(Op.DIVIDE, (apply(Op.SIGN, rest, term.dtype), *rest), term.dtype))
        elif term.op is Op.SELECT and first not in dependent:
            if not any(_equals(each, 0) for each in rest):
                return None
        elif term.op not in (Op.CONVERT, Op.NEGATE):
            return None
        term = dependent[0]
    return WeightedSum(reduction, exponential, peak.values[0], tuple(multipliers), tuple(divisions))


def _is_sum_of(term: Term, exponential: Term, peak: Reduction) -> bool:
    """Such a sum lies between 1 and the count of its summands, so it can divide later as well as sooner."""
    total = unconverted(term)
    return (
        isinstance(total, Result)
        and (total.reduction.reducer.op, total.reduction.bound) == (Op.ADD, peak.bound)
        and not total.reduction.block
        and unconverted(total.reduction.values[0]) is exponential
    )


def unconverted(term: Term) -> Term:
    return unconverted(term.operands[0]) if is_op(term, Op.CONVERT) and term.dtype.is_float else term


def _equals(term: Term, value: float) -> bool:
    return isinstance(term := unconverted(term), Constant) and term.value == value
