"""Leaves out the masked blocks of a dot, exactly.

Where a mask such as `key <= query` selects a dot's result, a program with a block of queries knows a window
of keys outside which the mask is false. Each reduction over keys is split at that window. Outside it the
select is resolved, so the dot is gone and what remains is cheap. Nothing is assumed to be zero, so a masked
NaN or a fully masked row gives what the whole reduction gives.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fusetune_compiler.indexing.expr import ZERO, Variable
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.program import Window
from fusetune_compiler.tiles.reducers import monoid
from fusetune_compiler.tiles.terms import (
    Apply,
    Axis,
    Block,
    Constant,
    Reduction,
    Result,
    Term,
    Within,
    apply,
    at,
    convert,
    find,
    rewrite,
    scalar,
    select,
    within,
)

_GRANULE = 48
"""Windows start and stop at multiples of this, which the usual tiles divide."""
_LEAST_BLOCKS = 3
_FALSE = scalar(False, DType.PRED)


@dataclass(frozen=True)
class _Gap:
    """Keys on one side of the window, for which `mask` is false throughout the program."""

    window: Window
    mask: Within
    exists: Term


def narrow_to_masks(nest: Nest, rows: int) -> tuple[Nest, tuple[Window, ...]]:
    """`nest` in blocks of `rows` queries, and the windows that its loops keep to; or `nest` as it is."""
    conditions = find(Within, nest.stores)
    for axes in dict.fromkeys(each.axes for each in conditions) if nest.split is None else ():
        queries, keys = axes & nest.rows, axes - nest.rows
        if len(queries) != 1 or len(keys) != 1:
            continue
        (query,), (key,) = queries, keys
        over_keys = [each for each in find(Reduction, nest.stores) if key in each.bound]
        if min(query.extent, key.extent) < _LEAST_BLOCKS * rows or any(
            key in store.axes for store in nest.stores
        ):
            continue
        block = Block(query, rows)
        masks = [each for each in conditions if each.axes == axes and _hides_a_dot(each, over_keys)]
        gaps = {gap.window.axis: gap for each in masks for gap in _gaps(each, block, key)}
        if gaps and all(each.bound == (key,) and each.reducer.op for each in over_keys):
            return _split(nest, block, key, _disjoint(list(gaps.values()), block))
    return nest, ()


def _disjoint(gaps: list[_Gap], block: Block) -> list[_Gap]:
    """Gaps overlap in a block that sees no key at all, and would count those keys twice."""
    one, other = gaps[0].window, gaps[-1].window
    for number in range(block.index.extent):
        overlaps = (one.stop - other.start, other.stop - one.start)
        if all(each.substitute({block.index: ZERO + number}).constant > 0 for each in overlaps):
            return gaps[:1]
    return gaps


def _hides_a_dot(mask: Within, reductions: list[Reduction]) -> bool:
    def has_dot(replacements: dict[Term, Term]) -> bool:
        values = rewrite([value for each in reductions for value in each.values], replacements=replacements)
        return any(each.factors and mask.axes <= each.axes for each in find(Reduction, values))

    return has_dot({}) and not has_dot({mask: _FALSE})


def _gaps(mask: Within, block: Block, key: Axis) -> Iterator[_Gap]:
    constraint = mask.constraint
    sign, pull = constraint.expr.stride(key), constraint.expr.stride(block.axis)
    if not sign or abs(sign) != 1 or not pull or len(constraint.expr.terms) != 2:
        return
    # The mask holds for keys from `low + slope * query` to `high + slope * query`.
    slope = -pull * sign
    low, high = sorted((sign * constraint.low, sign * constraint.high))
    first = block.index.expr * (block.size * slope)
    least, most = sorted((0, (block.size - 1) * slope))
    start, stop = (first + least + low) // _GRANULE, (first + most + high) // _GRANULE + 1
    end = -(-key.extent // _GRANULE)
    if start.high > 0:
        before = Window(Variable(f"{key}_before", key.extent), ZERO, start, _GRANULE)
        yield _Gap(before, mask, within(Constraint(start, 1, start.high)))
    if stop.low < end:
        after = Window(Variable(f"{key}_after", key.extent), stop, ZERO + end, _GRANULE)
        yield _Gap(after, mask, within(Constraint(stop, stop.low, end - 1)))


def _split(nest: Nest, block: Block, key: Axis, gaps: list[_Gap]) -> tuple[Nest, tuple[Window, ...]]:
    def split(term: Term) -> Term:
        if not isinstance(term, Result) or term.reduction.bound != (key,):
            return term
        total: tuple[Term, ...] = (term,)
        for gap in gaps:
            total = term.reduction.reducer(total, [_over_gap(term.reduction, key, gap)])
        return total[0]

    sides = {gap.window.axis.name: gap.window for gap in gaps}
    before, after = sides.get(f"{key}_before"), sides.get(f"{key}_after")
    start, stop = before.stop if before else ZERO, after.start if after else ZERO + -(-key.extent // _GRANULE)
    return Nest(rewrite(nest.stores, split), nest.rows, block), (
        Window(key, start, stop, _GRANULE),
        *sides.values(),
    )


def _over_gap(reduction: Reduction, key: Axis, gap: _Gap) -> Term:
    axis = gap.window.axis
    value = at(reduction.values[0], key, axis.expr, {gap.mask: _FALSE})
    rest = Reduction((axis,), (value,), reduction.reducer, reduction.precision, None)
    constant = [factor for factor in rest.factors if axis not in factor.axes]
    if len(constant) != 1 or rest.dtype is not DType.F32 or not _is_bounded(constant[0]):
        return Result(rest, 0)
    # Every masked key has the same weight. What it multiplies is summed in f64, where that cannot overflow.
    (varying,) = (convert(factor, DType.F64) for factor in rest.factors if factor not in constant)
    total = Result(Reduction((axis,), (varying,), monoid(Op.ADD, DType.F64), None, None), 0)
    product = apply(Op.MULTIPLY, (convert(constant[0], DType.F64), total), DType.F64)
    return select(gap.exists, convert(product, DType.F32), scalar(0, DType.F32))


def _is_bounded(weight: Term) -> bool:
    """Whether a weight is never infinite. An infinite one does not distribute over a sum."""
    match _leaves(weight, None)[0]:
        case Constant() as number:
            return bool(abs(number.value) <= 1)
        case Apply(Op.EXP, (Apply(Op.SUBTRACT, (score, peak)),)):
            return score in _reduced(peak, Op.MAXIMUM)
        case Apply(Op.DIVIDE, (share, total)):
            summands = [_leaves(each, None)[0] for each in _reduced(total, Op.ADD)]
            positive = all(isinstance(each, Apply) and each.op is Op.EXP for each in summands)
            return positive and _leaves(share, None)[0] in summands
    return False


def _reduced(term: Term, op: Op) -> list[Term]:
    """All that `term` combines by `op`, whether in reductions or one by one."""
    leaves = _leaves(term, op)
    return [
        each.reduction.values[0] if isinstance(each, Result) and each.reduction.reducer.op is op else each
        for each in leaves
    ]


def _leaves(term: Term, op: Op | None) -> list[Term]:
    """The operands of a tree of `op`, seen through conversions between floats."""
    if (
        isinstance(term, Apply)
        and term.op in (op, Op.CONVERT)
        and term.arguments[0].dtype.is_float
        and term.dtype.is_float
    ):
        return [leaf for argument in term.arguments for leaf in _leaves(argument, op)]
    return [term]
