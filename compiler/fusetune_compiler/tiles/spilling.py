"""Moves values into scratch, where an earlier launch computes them, until every store has a good grid.

A reduction stays with the store that needs it while the two still leave enough parallel axes. If it has too
few itself, each program reduces a block of it and a later launch combines the blocks, in a fixed order and
without atomics.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from fusetune_compiler.indexing.expr import flatten
from fusetune_compiler.indexing.maps import exprs
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.tiles.axes import Stores, major_first
from fusetune_compiler.tiles.nests import (
    Nest,
    Policy,
    nest_of,
    ordered_axes,
    parallelism,
    streamed_axis,
    work,
)
from fusetune_compiler.tiles.terms import (
    Access,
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
    find_dots,
    is_op,
    points,
    rewrite,
    walk,
)

_ROOM = 4
"""What is spilled by choice is at most this many times the largest tensor. Attention's scores are not."""


def to_scratch(term: Term, dtype: DType, order: Sequence[Axis], stores: Sequence[Store]) -> Store:
    """A store of `term` into a new buffer, to be added to `stores`. Those never shrink, so they number it."""
    shape = tuple(axis.extent for axis in order)
    return Store(
        Buffer(Memory.SCRATCH, len(stores), TensorType(dtype, shape)), flatten(exprs(order), shape), term
    )


class Spiller:
    def __init__(self, stores: Sequence[Store], policy: Policy) -> None:
        self._policy = policy
        self._largest = max(access.buffer.type.size for access in find(Access, stores))
        self._blocks: dict[Axis, Block] = {}

    def run(self, roots: Stores) -> Stores:
        while changed := self._unblock(roots) or self._split(roots) or self._widen(roots):
            roots = changed
        return roots

    def fits(self, term: Term) -> bool:
        return points(term.axes) <= _ROOM * self._largest

    def move(self, roots: Stores, moves: Mapping[Reduction, Block | None]) -> Stores:
        """Spill reductions: whole, or in these blocks."""
        stores: list[Store] = []
        replacements: dict[Term, Term] = {}
        for whole, block in moves.items():
            moved = Reduction(whole.bound, whole.values, whole.reducer, whole.precision, block or whole.block)
            order = [moved.block.index, *_layout(whole, roots)] if moved.block else _layout(whole, roots)
            results = [Result(moved, position) for position in range(len(whole.values))]
            for result in results:
                stores.append(to_scratch(result, result.dtype.computed_as, order, [*roots, *stores]))
            new = stores[-len(results) :]
            values: list[Term] = [Load(store.buffer, store.offset) for store in new]
            if block:
                combined = Reduction((block.index,), tuple(values), whole.reducer, None, None)
                values = [Result(combined, position) for position in range(len(values))]
            replacements |= {Result(whole, position): value for position, value in enumerate(values)}
        return (*stores, *rewrite(roots, replacements=replacements))

    def _split(self, roots: Stores) -> Stores | None:
        wanted = {each: block for each in find(Reduction, roots) if (block := self._wanted_block(each))}
        # Siblings can share a nest only if they cut their axis alike.
        for block in sorted(wanted.values(), key=lambda block: block.size):
            self._blocks.setdefault(block.axis, block)
        moves = {each: self._blocks[wanted[each].axis] for each in _innermost(wanted)}
        return self.move(roots, moves) if moves else None

    def _unblock(self, roots: Stores) -> Stores | None:
        """Spill reductions inside a dot if together they leave it neither rows nor columns to divide."""
        for dot in reversed(find_dots(roots)):
            left, right = (dot.axes - factor.axes for factor in dot.factors)
            inner = find(Reduction, dot.values)
            if left and right and not (left | right).intersection(*(each.axes for each in inner)):
                longest = max(left | right, key=lambda axis: (axis.extent, axis.name))
                if spilled := self._spill([each for each in inner if longest not in each.axes], roots):
                    return spilled
        return None

    def _widen(self, roots: Stores) -> Stores | None:
        """Spill reductions that take axes from a grid that needs them."""
        nests = [nest_of(root, self._policy) for root in roots]
        if misfits := dict.fromkeys(misfit for _, misfit in nests if misfit):
            return self.move(roots, dict.fromkeys(_innermost(misfits)))
        for nest, _ in nests:
            for dot, lost in self._cramped(nest):
                lacking = [each for each in find(Reduction, nest.stores) if not lost <= each.axes]
                if spilled := self._spill([dot] if dot in walk(lacking) else lacking, roots):
                    return spilled
        return None

    def _cramped(self, nest: Nest) -> Iterator[tuple[Reduction, Axes]]:
        """Dots that have every program read all of a large operand, with the axes that the grid lacks."""
        for dot in reversed(find_dots(nest.stores)):
            for factor, other in (dot.factors, dot.factors[::-1]):
                lost = dot.axes - other.axes - nest.rows
                is_repeated = not nest.rows.isdisjoint(other.axes - factor.axes)
                if lost and is_repeated and points(factor.axes - nest.rows) > self._policy.panel:
                    yield dot, lost

    def _spill(self, reductions: Sequence[Reduction], roots: Stores) -> Stores | None:
        """Spill the last of `reductions`, if all of them could be. Where it goes into an operand of a dot,
        which each block of that dot would make again, the operand is spilled in its place."""
        if not reductions or not all(map(self.fits, find(Reduction, reductions))):
            return None
        factors = (_before_widening(factor) for dot in find_dots(roots) for factor in dot.factors)
        operand = next((each for each in factors if reductions[-1] in walk([each])), None)
        if operand is None or not self.fits(operand):
            return self.move(roots, {reductions[-1]: None})
        store = to_scratch(operand, operand.dtype, _layout(operand, roots), roots)
        return store, *rewrite(roots, replacements={operand: Load(store.buffer, store.offset)})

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
        # Launches can pass on no dot that is too large to spill, and each would compute it again.
        pieces = length / longest if all(map(self.fits, find_dots(inner))) else 1
        effort = work(walk([reduction]))
        available = parallelism(shared, [reduction], policy)
        if available < policy.programs:
            pieces = max(pieces, min(effort / policy.small, 4 * policy.programs / available))
        common = [axis for axis in reduction.bound if all(axis in each.axes for each in inner)]
        axis = max(common or reduction.bound, key=lambda axis: axis.extent)
        size = 1 << math.ceil(math.log2(max(axis.extent / max(pieces, 1), 1 if inner else 8)))
        return Block(axis, size) if size < axis.extent else None


def _innermost(reductions: Mapping[Reduction, object]) -> list[Reduction]:
    return [each for each in reductions if reductions.keys().isdisjoint(walk(each.values))]


def _before_widening(term: Term) -> Term:
    return term.operands[0] if is_op(term, Op.CONVERT) else term


def _layout(term: Term, roots: Stores) -> list[Axis]:
    """As a store of all its axes lies, or else as the accesses around it do."""
    alike = (major_first(root.offset) for root in roots if term.axes.issubset(root.offset.variables))
    return [axis for axis in next(alike, None) or ordered_axes(walk(roots)) if axis in term.axes]
