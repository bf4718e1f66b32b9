"""What a loop carries: a reduction's running total, and the peak of an online softmax."""

import math
from collections.abc import Sequence

from fusetune_compiler.cuda.code import Function, Value, filled, type_name
from fusetune_compiler.cuda.elementwise import compute, constant, instruction
from fusetune_compiler.cuda.matrices import Product, Side
from fusetune_compiler.cuda.tile import Tile
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.online import Weight
from fusetune_compiler.tiles.reducers import monoid
from fusetune_compiler.tiles.terms import (
    Apply,
    Argument,
    Axis,
    Constant,
    Load,
    Reducer,
    Reduction,
    Term,
    walk,
)


class Combiners:
    """Reducers as functions of their own, which is how `tl.reduce` takes them."""

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self._names: dict[Reducer, str] = {}

    def name(self, reducer: Reducer) -> str:
        if reducer not in self._names:
            name = self._names[reducer] = f"{reducer.op or 'selection'}{len(self._names)}"
            parameters = [f"x{position}" for position in range(2 * len(reducer.identity))]
            code = Function(name, parameters)
            values: dict[Term, Value] = {}
            for term in walk(reducer.results):
                if isinstance(term, Argument):
                    values[term] = Value(parameters[term.position], (), term.dtype.computed_as)
                elif isinstance(term, Apply):
                    values[term] = compute(code, term, [values[each] for each in term.arguments], ())
                else:
                    assert isinstance(term, Constant)
                    values[term] = constant(code, term)
            code.line(f"return {', '.join(values[result].wide.text for result in reducer.results)}")
            self.functions.append(code)
        return self._names[reducer]

    def fold(
        self, code: Function, reducer: Reducer, values: Sequence[Value], over: Sequence[Axis]
    ) -> list[Value]:
        """Reduce tiles of one shape along those of their dimensions that are in `over`."""
        folded = list(values)
        for axis in (axis for axis in values[0].axes if axis in over):
            axes, names = folded[0].axes, [code.fresh("v") for _ in folded]
            operand = folded[0].text if len(folded) == 1 else f"({', '.join(each.text for each in folded)})"
            code.line(f"{', '.join(names)} = tl.reduce({operand}, {axes.index(axis)}, {self.name(reducer)})")
            rest = tuple(each for each in axes if each is not axis)
            folded = [Value(name, rest, each.held) for name, each in zip(names, folded, strict=True)]
        return folded


class Fold:
    """Any reduction. A loop keeps a total for each lane, so that threads meet only once, at the end; unless
    it is `eager`, because it needs the registers for something else."""

    def __init__(self, tile: Tile, combiners: Combiners, reduction: Reduction, *, eager: bool) -> None:
        self._tile, self._combiners, self._reduction, self._eager = tile, combiners, reduction, eager
        self._axes = tile.dimensions(reduction.axes.union(reduction.bound))
        self._is_carried = any(tile.steps[axis].high for axis in reduction.bound)
        self.totals: list[Value] = []
        if self._is_carried:
            axes = tile.dimensions(reduction.axes) if eager else self._axes
            self.totals = [_start(tile, axes, each) for each in reduction.reducer.identity]

    def add(self) -> None:
        tile, reduction = self._tile, self._reduction
        values = []
        for term, identity in zip(reduction.values, reduction.reducer.identity, strict=True):
            nothing = filled((), identity.value, identity.dtype.computed_as)
            values.append(
                tile.spread(tile.masked(tile.values[term].wide, reduction.bound, nothing), self._axes)
            )
        if not self._is_carried:
            self.totals = values
            return
        if self._eager:
            values = self._fold(values)
        totals, new = (", ".join(value.text for value in each) for each in (self.totals, values))
        tile.code.line(f"{totals} = {self._combiners.name(reduction.reducer)}({totals}, {new})")

    def close(self) -> list[Value]:
        return self._fold(self.totals)

    def _fold(self, values: Sequence[Value]) -> list[Value]:
        return self._combiners.fold(self._tile.code, self._reduction.reducer, values, self._reduction.bound)


class Dot:
    """A product on the tensor cores. The side whose axis comes first in the tiling is the left one."""

    def __init__(self, tile: Tile, product: Product) -> None:
        self._tile, self._product = tile, product
        self.totals = [_start(tile, tile.dimensions(product.dot.axes), *product.dot.reducer.identity)]

    def add(self) -> None:
        product, (total,) = self._product, self.totals
        left, right = sorted(product.sides, key=lambda side: total.axes.index(side.axis))
        operands = (
            self._operand(left, (left.axis, product.contracted)),
            self._operand(right, (product.contracted, right.axis)),
        )
        precision = f', "{"ieee" if product.is_ieee else "tf32"}"' * (product.dtype is DType.F32)
        arguments = f"{', '.join(operands)}, {total.text}{precision}, out_dtype={type_name(total.held)}"
        self._tile.code.line(f"{total.text} = tl.dot({arguments})")

    def close(self) -> list[Value]:
        return self.totals

    def _operand(self, side: Side, order: tuple[Axis, Axis]) -> str:
        tile, term = self._tile, side.operand
        value = tile.values[term].to(term.dtype)
        is_plain = isinstance(term, Load) and self._product.contracted in value.axes
        # Both sides must be 0 past the end, since either may hold a NaN there. A load already is.
        value = tile.masked(value, set(self._product.dot.bound) - (term.axes if is_plain else set()), "0")
        value = tile.spread(value, tile.dimensions(order))
        return value.text if value.axes == order else f"tl.trans({value.text})"


class Peak:
    """The largest score so far, and the factor by which the latest tile shrank all earlier weights."""

    def __init__(self, tile: Tile, combiners: Combiners, weight: Weight) -> None:
        self._tile, self._combiners, self._weight = tile, combiners, weight
        self._reducer = monoid(Op.MAXIMUM, weight.dtype.computed_as)
        self.value = _start(tile, tile.dimensions(weight.axes - {weight.axis}), *self._reducer.identity)
        self.totals = [self.value]

    def advance(self) -> Value:
        """Take in a tile of scores, and return their weights."""
        tile, code, peak, over = self._tile, self._tile.code, self.value, [self._weight.axis]
        scores = tile.masked(tile.values[self._weight.score].wide, over, '-float("inf")')
        scores = tile.spread(scores, tile.dimensions(self._weight.axes))
        (largest,) = self._combiners.fold(code, self._reducer, [scores], over)
        new = code.variable(f"{self._combiners.name(self._reducer)}({peak.text}, {largest.text})")
        # While all scores are minus infinity, their weights are 0 beside any later one.
        shift = Value(code.let(f'tl.where({new} == -float("inf"), 0.0, {new})'), peak.axes, peak.held)
        self._shrink = Value(code.variable(self._exp(f"{peak.text} - {shift.text}")), peak.axes, peak.held)
        code.line(f"{peak.text} = {new}")
        return Value(
            code.let(self._exp(f"{scores.text} - {shift.along(scores.axes)}")), scores.axes, peak.held
        )

    def add(self) -> None:
        """As the accumulator of the scores' maximum. `advance` has taken them in."""

    def close(self) -> list[Value]:
        return self.totals

    def rescale(self, total: Value) -> None:
        self._tile.code.line(f"{total.text} *= {self._shrink.along(total.axes)}")

    def finish(self, total: Value) -> Value:
        """The two-pass sum is NaN if the peak is minus infinity, which it subtracts from itself."""
        text = f'tl.where({self.value.along(total.axes)} == -float("inf"), float("nan"), {total.text})'
        return Value(self._tile.code.variable(text), total.axes, total.held)

    def _exp(self, x: str) -> str:
        """`x` is at most 0, so the approximation's error is within rounding of the largest weight, 1."""
        if self.value.held is DType.F64:
            return f"libdevice.exp({x})"
        return instruction("ex2.approx.ftz.f32", f"({x}) * {math.log2(math.e)}")


def _start(tile: Tile, axes: tuple[Axis, ...], identity: Constant) -> Value:
    dtype = identity.dtype.computed_as
    return Value(tile.code.variable(filled(tile.shape(axes), identity.value, dtype), "total"), axes, dtype)
