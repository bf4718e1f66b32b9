"""Which dots go to the tensor cores, along which axes, and in which type."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusetune_compiler.cuda.code import HALVES
from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.ir.ops import Op, Precision
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.terms import Apply, Axis, Load, Reduction, Term, find, rewrite

LEAST_SIDE = 16
"""The smallest tile that the tensor cores multiply."""
LARGEST_SIDE = 256


@dataclass(frozen=True)
class Side:
    operand: Term
    """The factor, before it is widened to the accumulator's type."""
    axis: Axis
    """The axis that only this side has."""


@dataclass(frozen=True)
class Product:
    """A dot as a product of two matrices. A tile is 1 long on all of its other axes."""

    dot: Reduction
    sides: tuple[Side, Side]
    contracted: Axis

    @property
    def dtype(self) -> DType:
        return self.sides[0].operand.dtype

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.sides[0].axis, self.contracted, self.sides[1].axis

    @property
    def least_depth(self) -> int:
        return 2 * LEAST_SIDE if self.dtype is DType.S8 else LEAST_SIDE

    @property
    def is_ieee(self) -> bool:
        """Stock XLA rounds f32 operands to TF32 at the default precision, and may not at any other."""
        return self.dtype is DType.F64 or (
            self.dtype is DType.F32 and self.dot.precision is not Precision.DEFAULT
        )


def products(roots: Iterable[Term]) -> list[Product]:
    """Inner ones first. Any other dot, such as a matrix by a vector, is a sum like any other."""
    return [product for dot in find(Reduction, roots) if (product := as_product(dot))]


def as_product(dot: Reduction) -> Product | None:
    if not (operands := _operands(dot)):
        return None
    left, right = operands
    contracted = _longest(left.axes & right.axes & set(dot.bound), operands)
    own = [_longest(a.axes - b.axes - set(dot.bound), [a]) for a, b in ((left, right), (right, left))]
    if (
        not (contracted and own[0] and own[1])
        or min(contracted.extent, max(own[0].extent, own[1].extent)) < LEAST_SIDE
    ):
        return None
    return Product(dot, (Side(left, own[0]), Side(right, own[1])), contracted)


def _operands(dot: Reduction) -> tuple[Term, ...]:
    narrow = tuple(
        each.arguments[0] if isinstance(each, Apply) and each.op is Op.CONVERT else each
        for each in dot.factors
    )
    types = {each.dtype for each in narrow}
    allowed = {DType.F32: HALVES, DType.S32: (DType.S8,)}.get(dot.dtype, ())
    if len(types) == 1 and types <= set(allowed):
        return narrow
    return dot.factors if dot.dtype.is_float else ()


def _longest(axes: Iterable[Axis], operands: Sequence[Term]) -> Axis | None:
    """Among axes that fill a tile, one that runs along memory comes first."""
    contiguous = {load.contiguous for load in find(Load, operands)}
    return max(
        axes,
        key=lambda axis: (axis in contiguous and axis.extent >= 32, axis.extent, axis.name),
        default=None,
    )


def join_short_sides(nest: Nest) -> Nest:
    """Where an operand's columns were cut in two only for the output's sake, as into heads, they become one
    axis again, so that a tile can span several."""
    for product in products(nest.stores):
        for side, other in itertools.permutations(product.sides):
            minor, offsets = side.axis, [load.offset for load in find(Load, [side.operand])]
            if minor.extent >= LARGEST_SIDE or minor not in nest.rows:
                continue
            for major in (
                axis for axis in nest.axes if axis in nest.rows & side.operand.axes - other.operand.axes
            ):
                steps = [(offset.stride(major), offset.stride(minor)) for offset in offsets]
                is_split = nest.split and nest.split.axis in (major, minor)
                if not is_split and steps and all(b is not None and a == b * minor.extent for a, b in steps):
                    both = Variable(f"{major}_{minor}", major.extent * minor.extent)
                    values = {major: both.expr // minor.extent, minor: both.expr % minor.extent}
                    rows = nest.rows - {major, minor} | {both}
                    return join_short_sides(Nest(rewrite(nest.stores, values=values), rows, nest.split))
    return nest
