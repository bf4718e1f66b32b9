"""Divides a formula into launches, and a launch into nests: stores that share one grid of programs.

A reduction stays with the store that needs it while the two still leave enough parallel axes. Otherwise an
earlier launch computes it into scratch; and if it has too few parallel axes itself, each program reduces a
block of it and a later launch combines the blocks, in a fixed order and without atomics.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fusetune_compiler.indexing.expr import Variable, flatten
from fusetune_compiler.indexing.maps import exprs
from fusetune_compiler.ir.types import TensorType
from fusetune_compiler.tiles.axes import major_first, substitute
from fusetune_compiler.tiles.terms import (
    Access,
    Apply,
    Axes,
    Axis,
    Block,
    Buffer,
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    Term,
    find,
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


def divide(stores: Sequence[Store], policy: Policy) -> list[list[Nest]]:
    """The nests of each launch."""
    roots = _Stager(policy).run(tuple(stores))
    writers = {root.buffer: root for root in roots}
    levels: dict[Store, int] = {}

    def level(root: Store) -> int:
        if root not in levels:
            sources = (writers[load.buffer] for load in find(Load, [root]) if load.buffer in writers)
            levels[root] = max((level(source) + 1 for source in sources), default=0)
        return levels[root]

    launches: list[list[Nest]] = [[] for _ in range(max(map(level, roots)) + 1)]
    for root in roots:
        _join(launches[levels[root]], Nest((root,), _rows(root, policy)[0], _split_of(root)), policy)
    return launches


def _join(nests: list[Nest], new: Nest, policy: Policy) -> None:
    """Add `new` to a nest with which it shares a good part of its memory traffic or work, if there is one."""
    size = max(new.footprints.values())
    large = [key for key, footprint in new.footprints.items() if footprint * 8 >= size]
    for position, nest in enumerate(nests):
        if not any(key in nest.footprints for key in large):
            continue
        rows, splits = nest.rows & new.rows, {nest.split, new.split} - {None}
        if len(splits) > 1 or any(split and split.axis not in rows for split in splits):
            continue
        # A dot that loses an axis of its grid has every program read all of one operand.
        own = set(nest.terms).symmetric_difference(new.terms)
        if any(isinstance(term, Reduction) and term.factors for term in own) and nest.rows != new.rows:
            continue
        if all(_suffices(rows, each.rows, each.stores, policy) for each in (nest, new)):
            nests[position] = Nest(nest.stores + new.stores, rows, nest.split or new.split)
            return
    nests.append(new)


def _split_of(root: Store) -> Block | None:
    return next((reduction.block for reduction in find(Reduction, [root]) if reduction.block), None)


def streamed_axis(roots: Iterable[Term]) -> Axis | None:
    """The axis along which the largest load is contiguous."""
    largest = max(find(Load, roots), key=lambda load: points(load.axes), default=None)
    return largest.contiguous if largest else None


def _parallelism(axes: Axes, roots: Iterable[Term], policy: Policy) -> int:
    streamed = streamed_axis(roots)
    return math.prod(-(-axis.extent // policy.run) if axis is streamed else axis.extent for axis in axes)


def _suffices(fewer: Axes, rows: Axes, roots: Sequence[Term], policy: Policy) -> bool:
    """Whether the grid loses little by having only `fewer` of its `rows`."""
    if fewer == rows or work(walk(roots)) <= policy.small:
        return True
    return _parallelism(fewer, roots, policy) >= min(policy.programs, _parallelism(rows, roots, policy))


def _rows(root: Store, policy: Policy) -> tuple[Axes, Reduction | None]:
    """The axes that programs may divide, and the first reduction that would leave too few of them."""
    split = _split_of(root)

    def spread(term: Term) -> Axes:
        return frozenset(split.axis if split and axis is split.index else axis for axis in term.axes)

    rows = spread(root)
    for reduction in reversed(find(Reduction, [root])):
        fewer = rows & spread(reduction)
        if (split and split.axis not in fewer) or not _suffices(fewer, rows, [root], policy):
            return rows, reduction
        rows = fewer
    return rows, None


class _Stager:
    """Moves reductions into scratch until every store can have a grid."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._buffers = 0
        self._blocks: dict[Axis, Block] = {}

    def run(self, roots: tuple[Store, ...]) -> tuple[Store, ...]:
        while True:
            wanted = {each: block for each in find(Reduction, roots) if (block := self._wanted_block(each))}
            # Siblings can share a nest only if they cut their axis alike.
            for block in sorted(wanted.values(), key=lambda block: block.size):
                self._blocks.setdefault(block.axis, block)
            if wanted:
                innermost = [each for each in wanted if wanted.keys().isdisjoint(walk(each.values))]
                moves = {each: self._blocks[wanted[each].axis] for each in innermost}
                roots = self._move(roots, dict(moves))
            elif misfits := [misfit for root in roots if (misfit := _rows(root, self._policy)[1])]:
                innermost = [each for each in misfits if set(misfits).isdisjoint(walk(each.values))]
                roots = self._move(roots, dict.fromkeys(innermost))
            else:
                return roots

    def _wanted_block(self, reduction: Reduction) -> Block | None:
        if reduction.block:
            return None
        policy, length = self._policy, points(reduction.bound)
        inner = [
            each for each in find(Reduction, reduction.values) if not each.axes.isdisjoint(reduction.bound)
        ]
        shared = reduction.axes.intersection(*(each.axes for each in inner))
        moving = [load for load in find(Load, [reduction]) if not load.axes.isdisjoint(reduction.bound)]
        across = streamed_axis(moving) in reduction.axes
        longest = policy.depth if reduction.factors else policy.column if across else policy.row
        pieces = length / longest
        effort = work(walk([reduction]))
        available = _parallelism(shared, [reduction], policy)
        if available < policy.programs:
            pieces = max(pieces, min(effort / policy.small, 4 * policy.programs / available))
        common = [axis for axis in reduction.bound if all(axis in each.axes for each in inner)]
        axis = max(common or reduction.bound, key=lambda axis: axis.extent)
        size = 1 << math.ceil(math.log2(max(axis.extent / max(pieces, 1), 1 if inner else 8)))
        return Block(axis, size) if size < axis.extent else None

    def _move(self, roots: tuple[Store, ...], moves: dict[Reduction, Block | None]) -> tuple[Store, ...]:
        stores: list[Store] = []
        replacements: dict[Term, Term] = {}
        for whole, block in moves.items():
            moved = Reduction(whole.bound, whole.values, whole.reducer, whole.precision, block)
            order = [axis for axis in ordered_axes(walk([whole])) if axis in whole.axes]
            order = [block.index, *order] if block else order
            results = [Result(moved, position) for position in range(len(whole.values))]
            new = [self._scratch(result, order) for result in results]
            values: list[Term] = [Load(store.buffer, store.offset) for store in new]
            if block:
                combined = Reduction((block.index,), tuple(values), whole.reducer, None, None)
                values = [Result(combined, position) for position in range(len(values))]
            stores += new
            replacements |= {Result(whole, position): value for position, value in enumerate(values)}
        return (*stores, *rewrite(roots, replacements=replacements))

    def _scratch(self, term: Term, order: list[Axis]) -> Store:
        shape = tuple(axis.extent for axis in order)
        buffer = Buffer(Memory.SCRATCH, self._buffers, TensorType(term.dtype.computed_as, shape))
        self._buffers += 1
        return Store(buffer, flatten(exprs(order), shape), term)
