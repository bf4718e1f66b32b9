"""Stages the source of a convolution as it lies, with a halo of padding, rather than once for each tap.

A value that depends on two axes only by way of `stride * position + tap` needs just one axis for both.
"""

import itertools
from collections.abc import Iterator, Sequence

from fusetune_compiler.cpu.locals import Locals
from fusetune_compiler.indexing.expr import Expr, Variable, flatten
from fusetune_compiler.tiles.nests import ordered_axes
from fusetune_compiler.tiles.program import Grid, Tiling
from fusetune_compiler.tiles.terms import Axis, Load, Memory, Reduction, Store, Term, rewrite, walk


def with_halo(term: Term, tiling: Tiling, grid: Grid, buffers: Locals) -> tuple[Store, Expr] | None:
    """A store of `term` and the offset from which to load it, if its windows overlap."""
    terms = walk([term])
    if grid.windows or any(isinstance(each, Reduction) or _is_local(each) for each in terms):
        return None
    axes = [axis for axis in ordered_axes(terms) if axis in tiling.tile]
    # For each dimension of the buffer, the axis that fills it and the position at which it is read.
    dimensions = {axis: (axis, grid.position(axis), grid.span(axis)) for axis in axes}
    values: dict[Axis, Expr] = {}
    for coarse, fine, step in _sliding(axes, [each.expr for each in terms]):
        if coarse in values or fine in values or step >= grid.span(fine):
            continue
        both = Variable(f"{fine}_{coarse}", grid.span(fine) + step * (grid.span(coarse) - 1))
        values |= {coarse: grid.start(coarse), fine: grid.start(fine) + both.expr}
        dimensions[fine] = both, grid.position(fine) + grid.position(coarse) * step, both.extent
        del dimensions[coarse]
    if not values:
        return None
    filling, reading, shape = zip(*dimensions.values(), strict=True)
    source = flatten(reading, shape)
    if tiling.lane and source.stride(tiling.lane) not in (0, 1):
        return None
    buffer = buffers.new(term.dtype.computed_as, shape)
    (value,) = rewrite([term], values=values)
    return Store(buffer, flatten([grid.position(axis) for axis in filling], shape), value), source


def _is_local(term: Term) -> bool:
    return isinstance(term, Load) and term.buffer.memory is Memory.LOCAL


def _sliding(axes: Sequence[Axis], indices: Sequence[Expr]) -> Iterator[tuple[Axis, Axis, int]]:
    """Pairs of axes where a step along the first is, in every index, so many steps along the second."""
    for coarse, fine in itertools.permutations(axes, 2):
        strides = {(index.stride(coarse), index.stride(fine)) for index in indices} - {(0, 0)}
        ratios = {far / near if far and near else 0.0 for far, near in strides}
        if len(ratios) == 1 and (step := ratios.pop()) >= 1 and step.is_integer():
            yield coarse, fine, int(step)
