"""Chooses a formula's axes, so that its speed does not depend on how the module spelled its shapes.

Every store and every reduction starts with axes of its own. These are split where a reshape divides them,
shared where they walk the same memory, and merged where they always move together.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fusetune_compiler.indexing.expr import ZERO, Expr, Quotient, Remainder, Variable
from fusetune_compiler.tiles.terms import (
    Access,
    Axis,
    Block,
    Buffer,
    Load,
    Reduction,
    Store,
    Term,
    find,
    rewrite,
    walk,
)

Stores = tuple[Store, ...]
_SHORT = 4


def normalise(stores: Sequence[Store]) -> Stores:
    return _unroll_short(_merge(_share(_split(tuple(stores)))))


def substitute(stores: Stores, values: Mapping[Axis, Expr]) -> Stores:
    """Replace axes, where they are used and where they are bound."""

    def rebind(term: Term) -> Term:
        if not isinstance(term, Reduction):
            return term
        replaced = (values.get(axis, axis.expr) for axis in term.bound)
        bound = tuple(axis for expr in replaced for axis in major_first(expr))
        block = term.block and Block(values[term.block.axis].variables[0], term.block.size)
        return Reduction(bound, term.values, term.reducer, term.precision, block)

    return rewrite(stores, rebind, values=values) if values else stores


def major_first(offset: Expr) -> list[Axis]:
    """The axes of `offset`, from the one that moves it furthest in a step."""
    reach: dict[Axis, int] = {}
    for atom, factor in offset.terms:
        for axis in atom.expr.variables:
            reach[axis] = min(abs(factor), reach.get(axis, abs(factor)))
    return sorted(reach, key=lambda axis: -reach[axis])


def _split(stores: Stores) -> Stores:
    """`i // 64` and `i % 64` become two axes. So does one that covers what others read as rows of 64."""
    while cuts := dict(_cuts(stores)) or dict(_straddles(stores)):
        values = {
            axis: Variable(f"{axis}a", axis.extent // size).expr * size + Variable(f"{axis}b", size).expr
            for axis, size in cuts.items()
        }
        stores = substitute(stores, values)
    return stores


def _cuts(stores: Stores) -> Iterator[tuple[Axis, int]]:
    for atom in (atom for term in walk(stores) for atom in term.expr.atoms()):
        if isinstance(atom, Quotient | Remainder):
            for axis, factor in atom.dividend.terms:
                size, rest = divmod(atom.divisor, abs(factor))
                if (
                    isinstance(axis, Variable)
                    and not rest
                    and 1 < size < axis.extent
                    and axis.extent % size == 0
                ):
                    yield axis, size


def _straddles(stores: Stores) -> Iterator[tuple[Axis, int]]:
    steps: dict[Buffer, dict[tuple[Axis, int], None]] = defaultdict(dict)
    for load in find(Load, stores):
        own = ((atom, factor) for atom, factor in load.offset.terms if isinstance(atom, Variable))
        steps[load.buffer] |= dict.fromkeys(own)
    for (axis, stride), (major, reach) in (
        pair for each in steps.values() for pair in itertools.permutations(each, 2)
    ):
        size, rest = divmod(reach, stride)
        if not rest and 1 < size < axis.extent == size * major.extent:
            yield axis, size


def _share(stores: Stores) -> Stores:
    """Two axes that step through a buffer alike become one, unless some term has both at once."""
    apart: dict[Axis, set[Axis]] = defaultdict(set)
    alike: dict[tuple[object, int, int], dict[Axis, None]] = defaultdict(dict)
    terms = walk(stores)
    for term in terms:
        if isinstance(term, Store | Reduction):
            together = term.axes.union(term.bound if isinstance(term, Reduction) else ())
            for axis in together:
                apart[axis] |= together
    for term in sorted(terms, key=lambda term: -term.buffer.type.size if isinstance(term, Access) else 0):
        for atom, factor in term.expr.terms:
            if isinstance(atom, Variable):
                alike[term.buffer if isinstance(term, Access) else None, factor, atom.extent][atom] = None

    members = {axis: [axis] for axis in apart}
    for group in alike.values():
        for first, second in itertools.combinations(group, 2):
            ours, theirs = members[first], members[second]
            if all(apart[axis].isdisjoint(theirs) for axis in ours):
                ours += theirs
                members.update(dict.fromkeys(theirs, ours))
    return substitute(
        stores, {axis: group[0].expr for axis, group in members.items() if axis is not group[0]}
    )


def _merge(stores: Stores) -> Stores:
    """Axes that only ever appear as `major * minor.extent + minor` become one."""
    while True:
        offsets = list(dict.fromkeys(term.expr for term in walk(stores)))
        binders = [reduction.bound for reduction in find(Reduction, stores)]
        orders = [*(major_first(store.offset) for store in stores), *binders]
        values: dict[Axis, Expr] = {}
        for major, minor in (pair for order in orders for pair in itertools.pairwise(order)):
            if (
                major in values
                or minor in values
                or any((major in each) != (minor in each) for each in binders)
            ):
                continue
            steps = ((offset.stride(major), offset.stride(minor)) for offset in offsets)
            if all(inner is not None and outer == inner * minor.extent for outer, inner in steps):
                values |= {major: ZERO, minor: Variable(major.name, major.extent * minor.extent).expr}
        if not values:
            return stores
        stores = substitute(stores, values)


def _unroll_short(stores: Stores) -> Stores:
    """A store whose last axis is very short, such as (x, y, z), becomes one store for each component.
    The components then share work, and vectors can run along a longer axis."""
    bound = {axis for reduction in find(Reduction, stores) for axis in reduction.bound}
    unrolled: list[Store] = []
    for store in stores:
        last = store.contiguous
        if last and last.extent <= _SHORT and len(store.axes) > 1 and last not in bound:
            unrolled += (substitute((store,), {last: ZERO + value})[0] for value in range(last.extent))
        else:
            unrolled.append(store)
    return tuple(unrolled)
