"""Where a program's tile lies: its indices, its masks, and its loads and stores.

A position along an axis is `block * size + step * tile + lane`. Put into an offset, that divides it into a
scalar, which moves the pointer, and a pattern of lanes, which no loop changes. The simplifier's bounds then
tell which masks are needed, and which sums need 64 bits.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fusetune_compiler.cuda.code import Function, Value, in_memory
from fusetune_compiler.cuda.patches import Joined, Vector
from fusetune_compiler.indexing.expr import ZERO, Atom, Expr, Quotient, Remainder, Runtime, Variable
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.program import Grid, Tiling
from fusetune_compiler.tiles.terms import Access, Axis, Load, Store, Term


class Tile:
    def __init__(self, code: Function, grid: Grid, tiling: Tiling) -> None:
        self.code = code
        self.values: dict[Term, Value] = {}
        self.sizes = tiling.tile
        self.steps = {
            axis: Variable(f"{axis}_step", -(-grid.span(axis) // size)) for axis, size in self.sizes.items()
        }
        self._grid = grid
        self._lanes = {self._lane(axis): axis for axis, size in self.sizes.items() if size > 1}
        self._in_block: dict[Axis, Expr] = {}
        self._positions: dict[Axis, Expr] = {}
        for axis, step in self.steps.items():
            self.move(axis, step.expr)
        for lane in self._lanes:
            code.line(f"{lane} = tl.arange(0, {lane.extent})")

    def _lane(self, axis: Axis) -> Variable:
        return Variable(f"{axis}_lane", self.sizes[axis])

    def move(self, axis: Axis, step: Expr) -> None:
        """From here on, the tile is at this step along `axis`."""
        block = self._grid.block(axis)
        self._in_block[axis] = step * self.sizes[axis] + self._lane(axis).expr
        self._positions[axis] = self._in_block[axis] + (block.index.expr * block.size if block else ZERO)

    def dimensions(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        """Those of `axes` that a tile has a dimension for, in order."""
        wanted = set(axes)
        return tuple(axis for axis in self._lanes.values() if axis in wanted)

    def common(self, values: Iterable[Value]) -> tuple[Axis, ...]:
        return self.dimensions(axis for value in values for axis in value.axes)

    def shape(self, axes: Iterable[Axis]) -> list[int]:
        return [self.sizes[axis] for axis in axes]

    def spread(self, value: Value, axes: tuple[Axis, ...]) -> Value:
        if value.axes == axes:
            return value
        return Value(
            self.code.let(f"tl.broadcast_to({value.along(axes)}, {self.shape(axes)})"), axes, value.held
        )

    def place(self, expr: Expr) -> Expr:
        """`expr` over blocks, steps and lanes."""
        return expr.substitute(self._positions)

    def divide(self, placed: Expr) -> tuple[Expr, Expr]:
        """The part of `placed` that all lanes share, and the rest."""
        varying = Expr(tuple(term for term in placed.terms if self._atom(term[0]).axes), 0)
        return placed - varying, varying

    def index(self, placed: Expr) -> Value:
        reach = abs(placed.constant) + sum(abs(factor) * atom.high for atom, factor in placed.terms)
        atoms = [(self._atom(atom), factor) for atom, factor in placed.terms]
        fits = reach < 1 << 31 and all(value.held is DType.S32 for value, _ in atoms)
        dtype, axes = DType.S32 if fits else DType.S64, self.common(value for value, _ in atoms)
        summands = [value.to(dtype).along(axes) + f" * {factor}" * (factor != 1) for value, factor in atoms]
        if not summands:
            summands.append(f"tl.full([], {placed.constant}, tl.{dtype.numpy.name})")
        elif placed.constant:
            summands.append(str(placed.constant))
        return Value(self.code.let(" + ".join(summands)), axes, dtype)

    def _atom(self, atom: Atom) -> Value:
        match atom:
            case Variable():
                return Value(atom.name, (self._lanes[atom],) if atom in self._lanes else (), DType.S32)
            case Quotient(dividend, divisor) | Remainder(dividend, divisor):
                value, symbol = self.index(dividend), "//" if isinstance(atom, Quotient) else "%"
                return Value(self.code.let(f"{value.text} {symbol} {divisor}"), value.axes, value.held)
        assert isinstance(atom, Runtime)
        source = self.values[atom.source]
        x, limit = source.text, min(atom.limit, np.iinfo(source.held.numpy).max)
        clamped = self.code.let(f"tl.where({x} > {limit}, {limit}, tl.where({x} > 0, {x}, 0))")
        return Value(clamped, source.axes, source.held).to(DType.S32 if limit < 1 << 31 else DType.S64)

    def tests(self, placed: Constraint) -> list[Value]:
        """The comparisons that bounds do not settle. Triton sees runs of equal results in `>=` and `<` only,
        and without such runs it makes no vector loads."""
        if placed.always:
            return []
        if placed.never:
            return [Value(self.code.let("tl.full([], False, tl.int1)"), (), DType.PRED)]
        index = self.index(placed.expr)
        sides = [f">= {placed.low}"] * (placed.expr.low < placed.low)
        sides += [f"< {placed.high + 1}"] * (placed.expr.high > placed.high)
        return [Value(self.code.let(f"{index.text} {side}"), index.axes, DType.PRED) for side in sides]

    def every(self, tests: Sequence[Value]) -> Value:
        axes = self.common(tests)
        text = " & ".join(test.along(axes) for test in tests) or "tl.full([], True, tl.int1)"
        return Value(self.code.let(text), axes, DType.PRED)

    def inside(self, axes: Iterable[Axis]) -> list[Value]:
        """Tests that fail where the tile hangs over the end of one of `axes`, or of its block."""
        wanted, tests = set(axes), []
        for axis in (axis for axis in self.sizes if axis in wanted):
            tests += self.tests(Constraint(self._positions[axis], 0, axis.high))
            if block := self._grid.block(axis):
                tests += self.tests(Constraint(self._in_block[axis], 0, block.size - 1))
        return tests

    def masked(self, value: Value, axes: Iterable[Axis], otherwise: str) -> Value:
        """`value` inside `axes`."""
        if not (tests := self.inside(axes)):
            return value
        mask = self.every(tests)
        both = self.common([mask, value])
        text = f"tl.where({mask.along(both)}, {value.along(both)}, {otherwise})"
        return Value(self.code.let(text), both, value.held)

    def load(self, load: Load, options: str) -> Value:
        """Zero where it is masked."""
        width = load.width if isinstance(load, Vector) else 1
        pointers, size = self._pointers(load, width), load.buffer.type.size
        ends = self.inside(load.axes)
        tests = [test for test in ends if set(test.axes) <= set(pointers.axes)]
        if len(tests) < len(ends) or not Constraint(load.offset, 0, size - 1).always:
            tests += self.tests(Constraint(self.place(load.offset), 0, size - 1))
        mask = f", {self._mask(tests, pointers.axes, width)}, 0" if tests else ""
        text = f"tl.load({pointers.text}{mask}{options})" + " != 0" * (load.dtype is DType.PRED)
        return Value(self.code.variable(text), pointers.axes, load.dtype)

    def component(self, vector: Value, width: int, position: int) -> Value:
        """Triton cannot index a tile, but it can take a last dimension of 2 apart."""
        bits = range(width.bit_length() - 1)
        text = self.code.let(f"tl.reshape({vector.text}, {self.shape(vector.axes) + [2 for _ in bits]})")
        for bit in bits:
            text = f"{self.code.let(f'tl.split({text})')}[{position >> bit & 1}]"
        return Value(self.code.let(text), vector.axes, vector.held)

    def store(self, store: Store, options: str) -> None:
        terms = store.value.components if isinstance(store.value, Joined) else (store.value,)
        pointers, tests = self._pointers(store, len(terms)), self.inside(store.axes)
        values = [self.values[term].to(in_memory(store.dtype)) for term in terms]
        if len(values) == 1:
            text = values[0].along(pointers.axes)
        else:
            pairs = _paired([self.spread(value, pointers.axes).text for value in values])
            text = f"tl.reshape({pairs}, {[*self.shape(pointers.axes), len(values)]})"
        mask = f", {self._mask(tests, pointers.axes, len(terms))}" if tests else ""
        self.code.line(f"tl.store({pointers.text}, {text}{mask}{options})")

    def _pointers(self, access: Access, width: int) -> Value:
        """A vector of `width` elements has a last dimension for them."""
        parts = [self.index(part) for part in self.divide(self.place(access.offset)) if part is not ZERO]
        text = " + ".join([str(access.buffer), *(part.text for part in parts)])
        if width > 1:
            text = f"tl.expand_dims({text}, -1) + {self.code.let(f'tl.arange(0, {width})')}"
        return Value(text, self.common(parts), access.dtype)

    def _mask(self, tests: Sequence[Value], axes: tuple[Axis, ...], width: int) -> str:
        mask = self.every(tests).along(axes)
        return mask if width == 1 else f"tl.expand_dims({mask}, -1)"


def _paired(texts: Sequence[str]) -> str:
    """The inverse of taking all components."""
    return texts[0] if len(texts) == 1 else f"tl.join({_paired(texts[::2])}, {_paired(texts[1::2])})"
