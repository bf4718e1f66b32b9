"""Moves one register to or from memory, by the cheapest instructions that its offsets allow."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llvmlite import ir

from fusetune_compiler.cpu.flow import POINTER, VOID, offset
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.indices import Indices, Lanes, vector_of
from fusetune_compiler.cpu.math.primitives import (
    F32,
    I1,
    I32,
    I64,
    concatenated,
    intrinsic,
    memory_type,
    shuffle,
    splat,
)
from fusetune_compiler.cpu.shuffles import widened
from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.tiles.terms import Buffer, Memory

WINDOW = 4
"""Lanes that lie within this many registers of each other are moved as a whole and shuffled."""


@dataclass(frozen=True)
class Address:
    """Where a register's elements are. Values here are of the buffer's `memory_type`."""

    indices: Indices
    isa: Isa
    buffer: Buffer
    base: ir.Value
    offset: Expr
    lanes: Lanes | None

    @property
    def _builder(self) -> ir.IRBuilder:
        return self.indices.builder

    @property
    def _element(self) -> ir.Type:
        return memory_type(self.buffer.type.dtype)

    @property
    def _guarded(self) -> bool:
        # A local offset subtracts the start of the program's block, which bounds cannot see through.
        return self.buffer.memory is not Memory.LOCAL and not self._inside(self.offset).always

    def _inside(self, position: Expr) -> Constraint:
        return Constraint(position, 0, self.buffer.type.size - 1)

    def _pointer(self, position: Expr) -> ir.Value:
        moving = offset(
            self._builder, self.base, self.indices.scalar(position - position.constant), self._element
        )
        return offset(self._builder, moving, position.constant, self._element)

    def load(self) -> ir.Value:
        builder, lanes = self._builder, self.lanes
        if lanes is None or lanes.variable not in self.offset.variables:
            value = self._load_scalar()
            return splat(builder, value, lanes.width) if lanes else value
        if (window := self._window(lanes)) is None:
            vector = ir.VectorType(self._element, lanes.width)
            arguments = [self._pointers(lanes), self._lane_mask(lanes), vector(None)]
            return intrinsic(
                builder, f"llvm.masked.gather.{_mangled(vector)}.v{lanes.width}p0", vector, arguments
            )
        start, places, size = window
        if places == list(range(lanes.active)):
            return self._load_run(start, lanes.active, size)
        # Loads that take turns in one run of memory each read all of it, which LLVM then does once.
        before = start.constant % (size // lanes.width)
        ends = start - before, start - before + size - 1
        if before + max(places) < size and all(self._inside(end).always for end in ends):
            value, places = self._load_run(ends[0], size, size), [place + before for place in places]
        else:
            value = self._load_run(start, max(places) + 1, size)
        return shuffle(builder, value, value, places + [0] * (lanes.width - lanes.active))

    def _load_run(self, start: Expr, length: int, size: int) -> ir.Value:
        """`length` neighbours, at the front of `size` lanes."""
        builder, alignment = self._builder, self.buffer.type.dtype.bytes
        if not self._guarded and (length == size or not self.isa.masks_loads_of(alignment)):
            value = builder.load(
                self._pointer(start), typ=ir.VectorType(self._element, length), align=alignment
            )
            return widened(builder, value, size)
        vector = ir.VectorType(self._element, size)
        arguments = [
            self._nearby_pointer(start, size),
            self._window_mask(start, range(length), size),
            vector(None),
        ]
        value = intrinsic(builder, f"llvm.masked.load.{_mangled(vector)}.p0", vector, arguments)
        return _fenced(builder, value, size * alignment)

    def store(self, value: ir.Value, *, streaming: bool = False) -> None:
        """`streaming` bypasses the caches where a whole aligned register is written."""
        builder, lanes, alignment = self._builder, self.lanes, self.buffer.type.dtype.bytes
        if lanes is None or lanes.active == 1:
            value = builder.extract_element(value, I32(0)) if lanes else value
            builder.store(value, self._pointer(self.offset), align=alignment)
            return
        if (window := self._window(lanes)) is None:
            name = f"llvm.masked.scatter.{_mangled(value.type)}.v{lanes.width}p0"
            intrinsic(builder, name, VOID, [value, self._pointers(lanes), self._lane_mask(lanes)])
            return
        start, places, size = window
        if places != list(range(lanes.active)):
            sources = {place: lane for lane, place in enumerate(places)}
            value = shuffle(builder, value, value, (sources.get(place, 0) for place in range(size)))
        if self._guarded or (len(places) < size and self.isa.has_avx512):
            name = f"llvm.masked.store.{_mangled(value.type)}.p0"
            intrinsic(
                builder, name, VOID, [value, self._pointer(start), self._window_mask(start, places, size)]
            )
        elif len(places) < size:
            # AVX2's masked stores take AMD's processors longer than a store for each lane.
            for run in _runs(places):
                builder.store(
                    shuffle(builder, value, value, run), self._pointer(start + run[0]), align=alignment
                )
        elif streaming and not (start % size).high:
            instruction = builder.store(value, self._pointer(start), align=min(64, size * alignment))
            instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
        else:
            builder.store(value, self._pointer(start), align=alignment)

    @property
    def stride(self) -> int | None:
        """From each lane to the next."""
        return self.offset.stride(self.lanes.variable) if self.lanes else None

    def store_interleaved(self, values: Sequence[ir.Value], *, streaming: bool) -> None:
        """One value here, and one at each of the addresses that follow until the next lane's."""
        assert self.lanes and len(values) == self.stride
        count, width, active = len(values), self.lanes.width, self.lanes.active
        joined = concatenated(self._builder, values)
        start, _ = self.lanes.split(self.offset)
        for first in range(0, count * active, width):
            sources = (place % count * width + place // count for place in range(first, first + width))
            lanes = Lanes(width, min(width, count * active - first))
            run = replace(self, offset=start + first + lanes.variable.expr, lanes=lanes)
            run.store(shuffle(self._builder, joined, joined, sources), streaming=streaming)

    def prefetch(self) -> None:
        """Prefetching never faults, so the offset may be anything."""
        arguments = [self._pointer(self.offset), I32(0), I32(3), I32(1)]
        intrinsic(self._builder, "llvm.prefetch.p0", VOID, arguments)

    def _nearby_pointer(self, start: Expr, size: int) -> ir.Value:
        """A masked load is very slow on an unmapped page, so one that misses the buffer points into it."""
        touches = Constraint(start, 1 - size, self.buffer.type.size - 1)
        if not self._guarded or touches.always:
            return self._pointer(start)
        return self._builder.select(self.indices.holds(touches, None), self._pointer(start), self.base)

    def _load_scalar(self) -> ir.Value:
        if self._guarded:
            inside = self.indices.holds(self._inside(self.offset), None)
            position = self._builder.select(inside, self.indices.scalar(self.offset), I64(0))
            pointer = offset(self._builder, self.base, position, self._element)
        else:
            pointer = self._pointer(self.offset)
        return self._builder.load(pointer, typ=self._element, align=self.buffer.type.dtype.bytes)

    def _window(self, lanes: Lanes) -> tuple[Expr, list[int], int] | None:
        """A short run of memory that holds all lanes: its start, each lane's place in it, and its length."""
        shared, own = lanes.split(self.offset)
        pattern = lanes.pattern(own)
        if pattern is None or (span := max(pattern) - min(pattern)) >= WINDOW * lanes.width:
            return None
        first = min(pattern)
        return shared + first, [place - first for place in pattern], (span // lanes.width + 1) * lanes.width

    def _window_mask(self, start: Expr, places: Sequence[int], size: int) -> ir.Value:
        mask, every = vector_of(I1, [place in places for place in range(size)]), Lanes(size, size)
        return (
            self._builder.and_(mask, self._in_bounds(start + every.variable.expr, every))
            if self._guarded
            else mask
        )

    def _lane_mask(self, lanes: Lanes) -> ir.Value:
        mask = vector_of(I1, [lane < lanes.active for lane in range(lanes.width)])
        return self._builder.and_(mask, self._in_bounds(self.offset, lanes)) if self._guarded else mask

    def _in_bounds(self, position: Expr, lanes: Lanes) -> ir.Value:
        return self.indices.holds(self._inside(position), lanes)

    def _pointers(self, lanes: Lanes) -> ir.Value:
        shared, own = lanes.split(self.offset)
        pointers = offset(
            self._builder, self._pointer(shared), self.indices.vector(own, lanes), self._element
        )
        pointers.type = ir.VectorType(POINTER, lanes.width)  # llvmlite knows only scalar addresses.
        return pointers


def _fenced(builder: ir.IRBuilder, loaded: ir.Value, size: int) -> ir.Value:
    """`loaded`, of `size` bytes, hidden from its users. Where one has the same mask as the load, LLVM 22
    drops the load's, meaning to make one instruction of the two, and then may not."""
    if size % 4:
        return loaded
    floats = ir.VectorType(F32, size // 4)
    name = f"llvm.arithmetic.fence.{_mangled(floats)}"
    return builder.bitcast(intrinsic(builder, name, floats, [builder.bitcast(loaded, floats)]), loaded.type)


def _mangled(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _runs(places: Sequence[int]) -> list[list[int]]:
    """The stretches of neighbours among `places`."""
    groups = itertools.groupby(enumerate(sorted(places)), key=lambda pair: pair[1] - pair[0])
    return [[place for _, place in group] for _, group in groups]
