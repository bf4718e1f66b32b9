"""Renders a routine of a tile program as an LLVM function."""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from llvmlite import ir

from fusetune_compiler.cpu import flow
from fusetune_compiler.cpu.accumulators import Accumulator, Combiner, Values
from fusetune_compiler.cpu.chunks import chunkings
from fusetune_compiler.cpu.frames import Context, Frame, Place, Span
from fusetune_compiler.cpu.host import CACHE_LINE, Isa
from fusetune_compiler.cpu.indices import Indices
from fusetune_compiler.cpu.interleaving import Interleaver
from fusetune_compiler.cpu.locals import local_layout
from fusetune_compiler.cpu.math import Arithmetic
from fusetune_compiler.cpu.math.primitives import I64, intrinsic
from fusetune_compiler.cpu.prefetch import prefetch
from fusetune_compiler.cpu.segments import Segment, segments
from fusetune_compiler.cpu.words import is_in_words, multiply_add
from fusetune_compiler.indexing.expr import ZERO, Variable, unflatten
from fusetune_compiler.tiles.program import (
    Accumulate,
    Close,
    Grid,
    Let,
    Loop,
    Open,
    Routine,
    Statement,
    Sweep,
)
from fusetune_compiler.tiles.terms import Axis, Load, Memory, Reduction, Result, Store

_CHAINS = 4
"""Independent accumulators that hide the latency of an addition."""
_COPIES = 12
"""Beyond this many copies of a body, loops are no longer cut at the edges of conditions."""


@dataclass(frozen=True)
class Hints:
    """Choices that change how memory is touched, and never what is computed."""

    prefetch: bool = False
    streaming: bool = False


def render(module: ir.Module, name: str, routine: Routine, isa: Isa, hints: Hints) -> ir.Function:
    """A function of the program's number, its local memory, and the routine's buffers."""
    shared = dict.fromkeys(each.buffer for each in routine.accesses if each.buffer.memory is not Memory.LOCAL)
    builder = flow.define(
        module, name, [I64, *[flow.POINTER] * (max(buffer.number for buffer in shared) + 2)]
    )
    function = builder.function
    function.attributes.add("noinline")
    program, local, *arguments = function.args
    pointers = {buffer: arguments[buffer.number] for buffer in shared}
    pointers |= {
        buffer: flow.offset(builder, local, start) for buffer, start in local_layout(routine)[0].items()
    }

    counter = Variable("program", routine.grid.programs)
    indices = Indices(builder, ChainMap({counter: program}))
    numbers = [block.index for block in routine.grid.blocks]
    for number, expr in zip(numbers, unflatten(counter.expr, [each.extent for each in numbers]), strict=True):
        indices.known[number] = indices.scalar(expr)

    arithmetic = Arithmetic(builder, isa)

    def write(hints: Hints) -> None:
        for sweep in routine.sweeps:
            context = Context(builder, isa, arithmetic, pointers, sweep.tiling, sweep.tiling.width)
            _SweepWriter(context, sweep, routine.grid, hints).write(
                Indices(builder, indices.known.new_child())
            )

    if hints.streaming:
        # Streaming stores fault unless they are aligned, which a donated buffer need not be.
        addresses = (builder.ptrtoint(pointers[each], I64) for each in shared if each.memory is Memory.OUTPUT)
        misalignment = builder.and_(reduce(builder.or_, addresses, I64(0)), I64(CACHE_LINE - 1))
        with builder.if_then(builder.icmp_unsigned("==", misalignment, I64(0))):
            write(hints)
            builder.fence("seq_cst")  # Nor are they ordered with the count that announces them.
            builder.ret_void()
    write(replace(hints, streaming=False))
    builder.ret_void()
    return function


def _by_turns(dots: list[Iterator[None]]) -> None:
    """Finish writing dots that share a loop. By turns, an operand of them all soon leaves its register."""
    list(itertools.zip_longest(*dots))
    dots.clear()


class _SweepWriter:
    def __init__(self, context: Context, sweep: Sweep, grid: Grid, hints: Hints) -> None:
        self._sweep = sweep
        self._chunkings = chunkings(sweep, grid)
        self._context = context
        self._builder = context.builder
        self._grid = grid
        self._hints = hints
        self._accumulators: dict[Reduction, list[tuple[Place, list[Accumulator]]]] = {}
        self._copies = 1
        self._loops: list[Loop] = []

    def write(self, indices: Indices) -> None:
        sweep = self._sweep
        whole = [axis for axis, size in sweep.tiling.tile.items() if size >= self._grid.span(axis)]
        body = sweep.body
        # A tile that is the program's block runs as a loop of one trip, since the last block may be shorter.
        for axis in reversed([axis for axis in whole if self._grid.block(axis)]):
            body = (Loop(axis, body),)
        spans = {axis: Span(ZERO, axis.extent) for axis in whole if not self._grid.block(axis)}
        self._body(Frame(self._context, indices, spans), body)

    def _body(self, frame: Frame, body: Sequence[Statement]) -> None:
        stores, dots = Interleaver(streaming=self._hints.streaming), list[Iterator[None]]()
        for statement in body:
            if not isinstance(statement, Let | Accumulate):
                _by_turns(dots)
            match statement:
                case Let(term, definition):
                    frame.definitions[term] = definition
                case Store():
                    self._store(frame, statement, stores)
                case Open(reduction):
                    self._open(frame, reduction)
                case Accumulate(reduction) if reduction.factors:
                    dots.append(self._accumulate(frame, reduction))
                case Accumulate(reduction):
                    list(self._accumulate(frame, reduction))
                case Close(reduction):
                    self._close(frame, reduction)
                case Loop():
                    stores.flush()
                    self._loop(frame, statement)
        _by_turns(dots)
        stores.flush()

    def _loop(self, frame: Frame, loop: Loop) -> None:
        axis, tile = loop.axis, self._context.tiling.tile[loop.axis]
        pieces = segments(axis, tile, loop.body, specialise=self._copies < _COPIES)
        self._copies *= len(pieces)
        self._loops.append(loop)
        for segment in pieces:
            start, stop = self._bounds(frame, axis, segment)
            frame.paused_at = self._builder.block
            with self._counted(loop, start, stop) as value:
                counter = Variable(f"{axis}_tile", segment.count)
                spans = {**frame.spans, axis: Span((counter.expr + segment.first) * tile, segment.length)}
                inner = Frame(self._context, frame.indices.nested(counter, value), spans, frame)
                if self._hints.prefetch:
                    prefetch(inner, self._loops, outputs=not self._hints.streaming)
                self._body(inner, loop.body)
        self._loops.pop()
        self._copies //= len(pieces)

    @contextmanager
    def _counted(self, loop: Loop, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        builder, chunking = self._builder, self._chunkings.get(loop)
        with flow.counted(builder, start, stop, chunking.trips if chunking else 1) as first:
            if chunking is None:
                yield first
                return
            last = intrinsic(builder, "llvm.smin.i64", I64, [builder.add(first, I64(chunking.trips)), stop])
            with flow.counted(builder, first, last) as value:
                yield value
            for _, chains in (
                each for reduction in chunking.reductions for each in self._accumulators[reduction]
            ):
                for accumulator in chains:
                    accumulator.end_chunk()

    def _bounds(self, frame: Frame, axis: Axis, segment: Segment) -> tuple[ir.Value, ir.Value]:
        """The tiles of `segment` that lie in this program's window, counted from the segment's first."""
        if (window := self._grid.window(axis)) is None:
            return I64(0), I64(segment.count)
        tiles = window.granule // self._context.tiling.tile[axis]
        first, last = (edge * tiles - segment.first for edge in (window.start, window.stop))
        start, stop = frame.indices.scalar(first), frame.indices.scalar(last)
        if first.low < 0:
            start = intrinsic(self._builder, "llvm.smax.i64", I64, [start, I64(0)])
        if last.high > segment.count:
            stop = intrinsic(self._builder, "llvm.smin.i64", I64, [stop, I64(segment.count)])
        return start, stop

    def _store(self, frame: Frame, store: Store, stores: Interleaver) -> None:
        final = store.buffer.memory is Memory.OUTPUT
        # The output may share an input's buffer, so loads that come first in the text cannot wait.
        for term in list(frame.definitions) if final else ():
            if isinstance(term, Load) and term.offset is store.offset:
                for place in frame.places(term.axes):
                    frame.value(term, place)
        for address, value in frame.store(store):
            stores.store(address, value)

    def _combiner(self, reduction: Reduction) -> Combiner:
        context = self._context
        vector = context.tiling.lane in (*reduction.axes, *reduction.bound)
        return Combiner(
            self._builder, context.arithmetic, reduction.reducer, context.width if vector else None
        )

    def _open(self, frame: Frame, reduction: Reduction) -> None:
        tiling, places = self._context.tiling, list(frame.places(reduction.axes))
        vectors = -(-tiling.tile[tiling.lane] // tiling.width) if tiling.lane in reduction.bound else 1
        chains = range(max(1, min(vectors, _CHAINS // len(places))))
        combiner = self._combiner(reduction)
        chunked = any(reduction in chunking.reductions for chunking in self._chunkings.values())
        self._accumulators[reduction] = [
            (place, [Accumulator(combiner, chunked=chunked) for _ in chains]) for place in places
        ]

    def _accumulate(self, frame: Frame, reduction: Reduction) -> Iterator[None]:
        """Pauses after each register."""
        combiner, lane = self._combiner(reduction), self._context.tiling.lane
        batches: dict[Accumulator, list[Values]] = defaultdict(list)
        in_words = is_in_words(reduction)
        terms = reduction.factors if in_words else reduction.values
        for step in frame.places(reduction.bound):
            for free, chains in self._accumulators[reduction]:
                place = {**free, **step}
                values = tuple(frame.value(each, place, vector=bool(combiner.width)) for each in terms)
                accumulator = chains[0]
                if lane and lane in step:
                    neutral = tuple(each.type(None) for each in values) if in_words else combiner.identity
                    values = combiner.masked(values, frame.lanes(lane, place), neutral)
                    accumulator = chains[step[lane] // self._context.width % len(chains)]
                if in_words:
                    (total,) = accumulator.get()
                    accumulator.set(
                        (multiply_add(self._builder, self._context.isa, reduction, total, values),)
                    )
                elif reduction.factors:
                    accumulator.add(values)  # Straight in, as one fused multiply-add.
                else:
                    batches[accumulator].append(values)  # Sums are more exact as trees.
                yield
        for accumulator, batch in batches.items():
            accumulator.add(combiner.tree(batch))

    def _close(self, frame: Frame, reduction: Reduction) -> None:
        combiner = self._combiner(reduction)
        for place, chains in self._accumulators.pop(reduction):
            values = combiner.tree([accumulator.total() for accumulator in chains])
            if self._context.tiling.lane in reduction.bound:
                values = combiner.across_lanes(values)
            for position, value in enumerate(values):
                frame.define(Result(reduction, position), place, value)
