"""Nests: stores that share one grid of programs, and the axes that such a grid may divide."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.tiles.axes import major_first, substitute
from fusetune_compiler.tiles.terms import (
    Access,
    Apply,
    Axes,
    Axis,
    Block,
    Buffer,
    Load,
    Reduction,
    Store,
    Term,
    find,
    find_dots,
    points,
    rewrite,
    walk,
)


@dataclass(frozen=True)
class Policy:
    """What a back end wants of a grid."""

    programs: int
    """The fewest programs that keep the device busy."""
    run: int
    """The fewest neighbouring elements that a program should read."""
    small: int
    """Work that one program does sooner than several could be started."""
    row: int
    """The most elements that a program reduces along memory."""
    column: int
    """The most elements that a program reduces across it."""
    depth: int
    """The most products that a program adds up in a dot."""
    panel: int
    """The most elements of a dot's operand that every program should have to read."""


@dataclass(frozen=True)
class Nest:
    stores: tuple[Store, ...]
    rows: Axes
    """The axes that every store and reduction here depends on, so that programs may divide them."""
    split: Block | None = None
    """A row axis whose block is fixed, because partial reductions run over it."""

    @cached_property
    def terms(self) -> list[Term]:
        return walk(self.stores)

    @cached_property
    def work(self) -> int:
        return work(self.terms)

    @cached_property
    def axes(self) -> list[Axis]:
        """All of them, those that move furthest through the largest buffers first."""
        return ordered_axes(self.terms)

    @cached_property
    def footprints(self) -> dict[Term | Buffer, int]:
        """The elements of each buffer that it touches, and of each term that it computes."""
        by_size = sorted(self.terms, key=lambda term: points(term.axes))
        return {term.buffer if isinstance(term, Access) else term: points(term.axes) for term in by_size}

    def canonical(self) -> tuple["Nest", tuple[Buffer, ...]]:
        """This nest over numbered axes and buffers, and the real buffers by those numbers. Nests that differ
        only in which tensors they work on come out equal, and can share their code."""
        names = {axis: Variable(f"i{number}", axis.extent) for number, axis in enumerate(self.axes)}
        split = self.split and Block(names[self.split.axis], self.split.size)
        if self.split and split:
            names[self.split.index] = split.index
        actual = tuple(dict.fromkeys(term.buffer for term in self.terms if isinstance(term, Access)))
        formal = {buffer: Buffer(buffer.memory, number, buffer.type) for number, buffer in enumerate(actual)}

        def renumber(term: Term) -> Term:
            if isinstance(term, Store):
                return Store(formal[term.buffer], term.offset, term.value)
            return Load(formal[term.buffer], term.offset) if isinstance(term, Load) else term

        renamed = substitute(self.stores, {axis: name.expr for axis, name in names.items()})
        return Nest(rewrite(renamed, renumber), frozenset(names[axis] for axis in self.rows), split), actual


def work(terms: Iterable[Term]) -> int:
    """A count of element operations, if nothing is computed twice."""
    return sum(points(term.axes) * (term.op.cost if isinstance(term, Apply) else 1) for term in terms)


def ordered_axes(terms: Sequence[Term]) -> list[Axis]:
    accesses = (term for term in terms if isinstance(term, Access))
    largest = sorted(accesses, key=lambda access: (-points(access.axes), isinstance(access, Load)))
    others = (term.bound if isinstance(term, Reduction) else term.expr.variables for term in terms)
    order: list[Axis] = []
    for axes in (*(major_first(access.offset) for access in largest), *others):
        # An axis that is new goes before the more minor ones that are known.
        for position, axis in enumerate(axes):
            if axis not in order:
                later = [order.index(each) for each in axes[position + 1 :] if each in order]
                order.insert(min(later, default=len(order)), axis)
    pieces = {term.block.index for term in terms if isinstance(term, Reduction) and term.block}
    return [axis for axis in order if axis not in pieces]


def largest_load(roots: Iterable[Term]) -> Load | None:
    return max(find(Load, roots), key=lambda load: points(load.axes), default=None)


def streamed_axis(roots: Iterable[Term]) -> Axis | None:
    """The axis along which the largest load is contiguous."""
    return largest.contiguous if (largest := largest_load(roots)) else None


def parallelism(axes: Axes, roots: Sequence[Term], policy: Policy) -> int:
    """How many programs could divide `axes`. Each wants a run of the largest load, and of dots' operands."""
    loads = (largest_load(roots), *find(Load, find_dots(roots)))
    in_runs = {load.contiguous for load in loads if load and len(load.axes) > 1}
    return math.prod(-(-axis.extent // policy.run) if axis in in_runs else axis.extent for axis in axes)


def suffices(fewer: Axes, rows: Axes, roots: Sequence[Term], policy: Policy) -> bool:
    """Whether the grid loses little by having only `fewer` of its `rows`."""
    if fewer == rows or work(walk(roots)) <= policy.small:
        return True
    return parallelism(fewer, roots, policy) >= min(policy.programs, parallelism(rows, roots, policy))


def nest_of(root: Store, policy: Policy) -> tuple[Nest, Reduction | None]:
    """The nest of one store, and the first reduction that would leave it too few rows."""
    reductions = find(Reduction, [root])
    split = next((each.block for each in reductions if each.block), None)

    def spread(term: Term) -> Axes:
        return frozenset(split.axis if split and axis is split.index else axis for axis in term.axes)

    rows = spread(root)
    for reduction in reversed(reductions):
        fewer = rows & spread(reduction)
        if (split and split.axis not in fewer) or not suffices(fewer, rows, [root], policy):
            return Nest((root,), rows, split), reduction
        rows = fewer
    return Nest((root,), rows, split), None
