"""Renders a routine of a tile program as a Triton function."""

import itertools
import math
from collections.abc import Iterator, Sequence

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.accumulators import Combiners, Dot, Fold, Peak
from fusetune_compiler.cuda.code import Function, Value, filled
from fusetune_compiler.cuda.elementwise import compute, constant
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.matrices import Product, products
from fusetune_compiler.cuda.patches import Component, Joined
from fusetune_compiler.cuda.shortcuts import shortcuts
from fusetune_compiler.cuda.stretches import stretches
from fusetune_compiler.cuda.tile import Tile
from fusetune_compiler.indexing.expr import ZERO, Variable, unflatten
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.online import Rescaled, Weight
from fusetune_compiler.tiles.program import Accumulate, Close, Let, Loop, Open, Routine, Statement, statements
from fusetune_compiler.tiles.reducers import monoid
from fusetune_compiler.tiles.skipping import Guarded, Skip, skip_of
from fusetune_compiler.tiles.terms import (
    Apply,
    Buffer,
    Constant,
    Index,
    Load,
    Memory,
    Reduction,
    Result,
    Store,
    Term,
    Within,
)

_LARGEST_TILE = 1 << 16
"""Elements. A multiprocessor has as many registers."""
_EARLY_LOADS = 8


def buffers_of(routine: Routine) -> list[Buffer]:
    return sorted({access.buffer for access in routine.accesses}, key=lambda buffer: buffer.number)


class Renderer:
    """`code` is a function of the program's number and the routine's buffers."""

    def __init__(self, name: str, routine: Routine, combiners: Combiners, schedule: Schedule) -> None:
        (sweep,) = routine.sweeps
        self.code = Function(name, ["program", *map(str, buffers_of(routine))])
        self.orders_stores = True
        """Whether all threads have read an element before any writes at its offset."""
        self.largest_tile = 1
        self._routine, self._combiners, self._schedule = routine, combiners, schedule
        self._tile = Tile(self.code, routine.grid, sweep.tiling)
        stores = [access for access in routine.accesses if isinstance(access, Store)]
        self.products = {each.dot: each for each in products(stores) if self._fits_tensor_cores(each)}
        self._operands = {side.operand for each in self.products.values() for side in each.sides}
        self._needed = set(postorder(list[Term](stores), self._children))
        self._shortcuts = shortcuts(stores)
        self._accumulators: dict[Reduction, Fold | Dot | Peak] = {}
        self._peaks: dict[Weight, Peak] = {}
        self._certain: tuple[Within, ...] = ()
        self._unordered: list[Load] = []
        lets = (each for each, _ in statements(sweep.body) if isinstance(each, Let))
        self._last_reads = {each.term.buffer: each for each in lets if isinstance(each.term, Load)}
        self._is_pipelined = False
        # Under a causal mask the last rows take longest, and would leave the device idle if they came last.
        skips = any(isinstance(each, Loop) and skip_of(each) for each in sweep.body)
        self._place_program(backwards=skips or bool(schedule.backwards))
        self._body(sweep.body)

    def _fits_tensor_cores(self, product: Product) -> bool:
        dimensions = self._tile.dimensions(product.dot.axes.union(product.dot.bound))
        return (
            set(dimensions) == set(product.axes)
            and self._tile.sizes[product.contracted] >= product.least_depth
        )

    def _children(self, term: Term) -> Sequence[Term]:
        product = self.products.get(term) if isinstance(term, Reduction) else None
        return [side.operand for side in product.sides] if product else term.children

    def _place_program(self, *, backwards: bool) -> None:
        grid = self._routine.grid
        numbers = [block.index for block in grid.blocks]
        program = Variable("program", grid.programs)
        if backwards:
            self.code.line(f"program = {program.high} - program")
        for number, expr in zip(numbers, unflatten(program.expr, [n.extent for n in numbers]), strict=True):
            self.code.line(f"{number} = {self._tile.index(expr).text}")
        last = {block.axis for block in grid.blocks[-2:]}
        if self._schedule.group > 1 and any(last == {*each.axes[::2]} for each in self.products.values()):
            row, column = numbers[-2:]
            arguments = f"{row}, {column}, {row.extent}, {column.extent}, {self._schedule.group}"
            self.code.line(f"{row}, {column} = tl.swizzle2d({arguments})")

    def _body(self, body: Sequence[Statement]) -> None:
        values = self._tile.values
        for statement in _loads_first(body):
            match statement:
                case Let(term) if term in self._needed and not isinstance(term, Joined):
                    self._measure(term)
                    values[term] = (
                        self._load(term, statement) if isinstance(term, Load) else self._value(term)
                    )
                case Store():
                    self._measure(statement)
                    self._store(statement)
                case Open(reduction):
                    self._accumulators[reduction] = self._open(reduction)
                case Accumulate(reduction):
                    if isinstance(reduction, Rescaled):
                        self._peaks[reduction.weight].rescale(*self._accumulators[reduction].totals)
                    self._accumulators[reduction].add()
                case Close(reduction):
                    for position, total in enumerate(self._accumulators.pop(reduction).close()):
                        if isinstance(reduction, Rescaled):
                            total = self._peaks[reduction.weight].finish(total)
                        values[Result(reduction, position)] = total
                case Loop():
                    self._loop(statement)

    def _measure(self, term: Term) -> None:
        size = math.prod(self._tile.shape(self._tile.dimensions(term.axes)))
        if size > _LARGEST_TILE:
            raise Unsupported(f"a tile of {size} elements would not fit in the registers")
        self.largest_tile = max(self.largest_tile, size)

    def _value(self, term: Term) -> Value:
        tile = self._tile
        match term:
            case Constant():
                return constant(self.code, term)
            case Index(index, dtype):
                return tile.index(tile.place(index)).to(dtype)
            case Within(bound):
                placed = Constraint(tile.place(bound.expr), bound.low, bound.high)
                return tile.every([] if term in self._certain else tile.tests(placed))
            case Component(vector, position):
                return tile.component(tile.values[vector], vector.width, position)
            case Weight():
                return self._peaks[term].advance()
            case Guarded(condition):
                return tile.values[condition]
        assert isinstance(term, Apply)
        operands = [tile.values[argument] for argument in term.arguments]
        shortcut, rounds = self._shortcuts.get(term), term in self._operands
        return compute(self.code, term, operands, tile.common(operands), shortcut, rounds=rounds)

    def _load(self, load: Load, statement: Let) -> Value:
        self._unordered.append(load)
        is_private = all(block.axis in load.axes for block in self._routine.grid.blocks)
        is_last_use = is_private and self._last_reads[load.buffer] is statement
        return self._tile.load(
            load, ', eviction_policy="evict_first"' * is_last_use * self._schedule.streaming
        )

    def _store(self, store: Store) -> None:
        """An output may share an input's buffer, and Triton may give an element to one thread to read and to
        another to write. A barrier orders the two, but would keep a loop from being pipelined."""
        is_output = store.buffer.memory is Memory.OUTPUT
        if is_output and any(
            load.offset is store.offset and load.buffer.type == store.buffer.type for load in self._unordered
        ):
            if self._is_pipelined:
                self.orders_stores = False
            else:
                self.code.line("tl.debug_barrier()")
                self._unordered.clear()
        self._tile.store(store, ', cache_modifier=".cs"' * is_output * self._schedule.streaming)

    def _open(self, reduction: Reduction) -> Fold | Dot:
        if product := self.products.get(reduction):
            return Dot(self._tile, product)
        return Fold(self._tile, self._combiners, reduction, eager=bool(self.products))

    def _loop(self, loop: Loop) -> None:
        accumulated = [each.reduction for each in loop.body if isinstance(each, Accumulate)]
        for each in loop.body:
            if isinstance(each, Let) and isinstance(weight := each.term, Weight):
                self._peaks[weight] = Peak(self._tile, self._combiners, weight)
                self._accumulators |= dict.fromkeys(filter(weight.has_peak, accumulated), self._peaks[weight])
        if skip := skip_of(loop):
            self._skipping_loop(loop, skip)
        else:
            self._plain_loop(loop)

    def _plain_loop(self, loop: Loop) -> None:
        """A last tile that hangs over the end follows the loop, so that the others need no masks."""
        tile, axis = self._tile, loop.axis
        step = tile.steps[axis]
        overhangs = axis.extent % tile.sizes[axis] and not self._routine.grid.block(axis)
        if not overhangs or self.products or not _is_innermost(loop):
            self._repeat(loop, step.name, str(step.extent), self._schedule.stages)
            return
        tile.move(axis, Variable(step.name, step.high).expr)
        self._repeat(loop, step.name, str(step.high), self._schedule.stages)
        tile.move(axis, ZERO + step.high)
        self._body(loop.body)
        tile.move(axis, step.expr)

    def _skipping_loop(self, loop: Loop, skip: Skip) -> None:
        """First the tiles with nothing masked, then those on the mask's edge, and the rest if need be."""
        code, tile, stages = self.code, self._tile, self._schedule.stages
        whole, live, unmasked = stretches(tile, loop.axis, skip.bounds)
        self._certain = skip.bounds
        self._repeat(loop, tile.steps[loop.axis].name, f"{unmasked.start}, {unmasked.stop}", stages)
        self._certain = ()
        self._repeat(
            loop, "edge", f"{live.length} - {unmasked.length}", stages, live.step_outside(unmasked, "edge")
        )

        peak = self._peaks[skip.weight].value
        above = Value(
            code.variable(f"{peak.text} > {filled((), skip.least_peak, peak.held)}"), peak.axes, DType.PRED
        )
        above = tile.masked(above, skip.weight.axes - {loop.axis}, "True")
        (vanish,) = self._combiners.fold(code, monoid(Op.AND, DType.PRED), [above], peak.axes)
        left = f"tl.where({vanish.text} & {tile.values[skip.finite].text}, 0, {whole.length} - {live.length})"
        self._repeat(loop, "masked", code.let(left), 1, whole.step_outside(live, "masked"))

    def _repeat(self, loop: Loop, counter: str, bounds: str, stages: int, step: str | None = None) -> None:
        stages = stages if _is_innermost(loop) else 1
        self._is_pipelined = stages > 1
        with self.code.block(f"for {counter} in tl.range({bounds}, num_stages={stages})"):
            if step:
                self.code.line(f"{self._tile.steps[loop.axis]} = {step}")
            self._body(loop.body)
        self._is_pipelined = False


def _is_innermost(loop: Loop) -> bool:
    return not any(isinstance(each, Loop) for each in loop.body)


def _loads_first(body: Sequence[Statement]) -> Iterator[Statement]:
    """No compiler moves a load up past a barrier, and reductions and changes of layout are full of them. So
    between loops, the first few loads all start at once."""
    for _, group in itertools.groupby(body, lambda statement: isinstance(statement, Loop)):
        run = list(group)
        loads = [s for s in run if isinstance(s, Let) and isinstance(s.term, Load) and not s.term.children]
        early = loads[:_EARLY_LOADS]
        yield from (*early, *(statement for statement in run if statement not in early))
