"""The values of one loop body, register by register.

A tile is a small grid of registers: the lane axis runs through vectors, and every other axis is unrolled.
A register is computed when it is first asked for, in the body whose `Let` defined its term. That keeps few
registers live at once, and never emits the side of a select that the bounds rule out.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from llvmlite import ir

from fusetune_compiler.cpu.flow import at_end_of
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.indices import Indices, Lanes, Register, resized
from fusetune_compiler.cpu.math import Arithmetic
from fusetune_compiler.cpu.math.primitives import register_type, splat
from fusetune_compiler.cpu.memory import WINDOW, Address
from fusetune_compiler.cpu.shuffles import transposed
from fusetune_compiler.indexing.expr import Expr, runtime
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.program import Tiling
from fusetune_compiler.tiles.terms import (
    Access,
    Apply,
    Axis,
    Buffer,
    Constant,
    Index,
    Load,
    Store,
    Term,
    Within,
)

Place = Mapping[Axis, int]
"""Which register of a tile: its first element's distance from the tile's, along each axis."""

LEAST_TRANSPOSED = 4


@dataclass(frozen=True)
class Context:
    """What stays the same throughout a sweep."""

    builder: ir.IRBuilder
    isa: Isa
    arithmetic: Arithmetic
    pointers: Mapping[Buffer, ir.Value]
    tiling: Tiling
    width: int


@dataclass(frozen=True)
class Span:
    """The current tile of one axis."""

    start: Expr
    length: int


@dataclass(eq=False)
class Frame:
    context: Context
    indices: Indices
    spans: Mapping[Axis, Span]
    outer: "Frame | None" = None
    paused_at: ir.Block | None = None
    """While an inner loop is being written, the block before that loop."""
    definitions: dict[Term, Term] = field(default_factory=dict)
    registers: dict[tuple[Term, tuple[int, ...]], ir.Value] = field(default_factory=dict)

    def places(self, axes: Iterable[Axis]) -> Iterator[Place]:
        """The registers of a tile over `axes`, with the lane axis varying fastest."""
        lane = self.context.tiling.lane
        order = sorted(
            (axis for axis in self.context.tiling.tile if axis in axes), key=lambda axis: axis is lane
        )
        steps = [
            range(0, self.spans[axis].length, self.context.width if axis is lane else 1) for axis in order
        ]
        return (dict(zip(order, each, strict=True)) for each in itertools.product(*steps))

    def lanes(self, axis: Axis, place: Place) -> Lanes:
        return Lanes(self.context.width, min(self.context.width, self.spans[axis].length - place[axis]))

    def define(self, term: Term, place: Place, value: ir.Value) -> None:
        self.definitions.setdefault(term, term)
        self.registers[self._key(term, place)] = value

    def value(self, term: Term, place: Place, *, vector: bool = False) -> ir.Value:
        """A vector if the term depends on the lane axis or `vector` asks for one, and otherwise a scalar."""
        context = self.context
        if isinstance(term, Constant):
            return context.arithmetic.constant(term.value, term.dtype, context.width if vector else None)
        if term not in self.definitions:
            assert self.outer and self.outer.paused_at
            with at_end_of(context.builder, self.outer.paused_at):
                return self.outer.value(term, place, vector=vector)
        key = self._key(term, place)
        if key not in self.registers:
            self.registers[key] = self._compute(term, place)
        if not vector or context.tiling.lane in term.axes:
            return self.registers[key]
        if (spread := (term, (*key[1], -1))) not in self.registers:
            self.registers[spread] = splat(context.builder, self.registers[key], context.width)
        return self.registers[spread]

    def store(self, store: Store) -> Iterator[tuple[Address, ir.Value]]:
        """The registers to write, each computed only when it is asked for."""
        lane, arithmetic = self.context.tiling.lane, self.context.arithmetic

        def stored(place: Place) -> ir.Value:
            return arithmetic.to_memory(
                self.value(store.value, place, vector=lane in store.axes), store.dtype
            )

        across = self._transposed_along(store)
        for place in self.places(store.axes):
            if across is None:
                yield self.address(store, place, lane), stored(place)
            elif lane and place[across] % self.context.width == 0:
                columns = transposed(
                    self.context.builder, [stored(each) for each in self._along(across, place)]
                )
                for each, column in zip(self._along(lane, place), columns, strict=False):
                    yield self.address(store, each, across), column

    def address(self, access: Access, place: Place, lane: Axis | None, ahead: int = 0) -> Address:
        lanes = self.lanes(lane, place) if lane and lane in access.axes else None
        position = self._locate(access.offset, place, lane) + ahead
        base = self.context.pointers[access.buffer]
        return Address(self.indices, self.context.isa, access.buffer, base, position, lanes)

    def _key(self, term: Term, place: Place) -> tuple[Term, tuple[int, ...]]:
        return term, tuple(place[axis] for axis in self.context.tiling.tile if axis in term.axes)

    def _locate(self, expr: Expr, place: Place, lane: Axis | None) -> Expr:
        """`expr` in one register, in terms of loop counters and the lane."""
        values = {
            axis: self.spans[axis].start + distance for axis, distance in place.items() if axis in self.spans
        }
        within = self.lanes(lane, place).variable.expr if lane and lane in values else None
        if lane and within:
            values[lane] += within

        def resolve(source: Term, index: tuple[Expr, ...], limit: int) -> Expr:
            index = (within,) if within and lane in source.axes else ()
            return runtime(Register(self.value(source, place), source.dtype), index, limit)

        return expr.substitute(values, resolve)

    def _compute(self, term: Term, place: Place) -> ir.Value:
        context, definition = self.context, self.definitions[term]
        lane = context.tiling.lane
        lanes = self.lanes(lane, place) if lane and lane in term.axes else None
        match definition:
            case Load():
                return self._load(term, definition, place)
            case Index():
                expr = self._locate(definition.expr, place, lane)
                value = self.indices.vector(expr, lanes) if lanes else self.indices.scalar(expr)
                return resized(context.builder, value, register_type(term.dtype))
            case Within():
                return self.indices.holds(self._constraint(definition, place), lanes)
        assert isinstance(definition, Apply)
        operands = definition.arguments
        if definition.op is Op.SELECT and isinstance(operands[0], Within):
            constraint = self._constraint(operands[0], place)
            if constraint.always or constraint.never:
                return self.value(operands[1 if constraint.always else 2], place, vector=bool(lanes))
        values = [self.value(operand, place, vector=bool(lanes)) for operand in operands]
        dtypes = [operand.dtype for operand in operands]
        return context.arithmetic.apply(definition.op, values, dtypes, term.dtype, definition.direction)

    def _constraint(self, term: Within, place: Place) -> Constraint:
        expr = self._locate(term.expr, place, self.context.tiling.lane)
        return Constraint(expr, term.constraint.low, term.constraint.high)

    def _load(self, term: Term, load: Load, place: Place) -> ir.Value:
        lane, arithmetic = self.context.tiling.lane, self.context.arithmetic
        if (across := self._transposed_along(load)) is None or lane is None:
            value = arithmetic.from_memory(self.address(load, place, lane).load(), load.dtype)
            widen = lane in term.axes and lane not in load.axes
            return splat(self.context.builder, value, self.context.width) if widen else value
        corner = {**place, across: place[across] - place[across] % self.context.width}
        rows = [self.address(load, each, across).load() for each in self._along(lane, corner)]
        for each, column in zip(
            self._along(across, corner), transposed(self.context.builder, rows), strict=False
        ):
            self.define(term, each, arithmetic.from_memory(column, load.dtype))
        return self.registers[self._key(term, place)]

    def _transposed_along(self, access: Access) -> Axis | None:
        """The unrolled axis along which memory is contiguous, where the lanes lie far apart."""
        lane, across = self.context.tiling.lane, access.contiguous
        if lane is None or across is None or across is lane or across not in self.spans:
            return None
        indirect = access.is_indirect(lane) or access.is_indirect(across)
        far = abs(access.offset.stride(lane) or 0) > WINDOW
        return across if far and not indirect and self.spans[across].length >= LEAST_TRANSPOSED else None

    def _along(self, axis: Axis, place: Place) -> list[Place]:
        """One register's worth of single steps along `axis`, from `place`."""
        return [{**place, axis: place[axis] + step} for step in range(self.lanes(axis, place).active)]
