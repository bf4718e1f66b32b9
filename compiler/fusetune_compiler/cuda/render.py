"""Renders a routine of a tile program as a Triton function."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.accumulators import Combiners, Dot, Fold, Peak
from fusetune_compiler.cuda.code import Function, Value, filled
from fusetune_compiler.cuda.elementwise import compute, constant
from fusetune_compiler.cuda.matrices import Product, products
from fusetune_compiler.cuda.stretches import stretches
from fusetune_compiler.cuda.tile import Tile
from fusetune_compiler.indexing.expr import Variable, unflatten
from fusetune_compiler.indexing.maps import Constraint
from fusetune_compiler.ir.graph import postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.tiles.online import Rescaled, Weight
from fusetune_compiler.tiles.program import Accumulate, Close, Let, Loop, Open, Routine, Statement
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


@dataclass(frozen=True)
class Hints:
    """Choices that change how memory is touched, and never what is computed."""

    stages: int = 1
    """How many steps of an innermost loop have their loads in flight."""
    group: int = 1
    """How many rows of a product's tiles are launched column by column, to share operands in L2."""
    streaming: bool = False
    """Whether data that is touched for the last time leaves the caches first."""


def buffers_of(routine: Routine) -> list[Buffer]:
    return sorted({access.buffer for access in routine.accesses}, key=lambda buffer: buffer.number)


class Renderer:
    """`code` is a function of the program's number and the routine's buffers."""

    def __init__(self, name: str, routine: Routine, combiners: Combiners, hints: Hints) -> None:
        (sweep,) = routine.sweeps
        self.code = Function(name, ["program", *map(str, buffers_of(routine))])
        self.orders_stores = True
        """Whether all threads have read an element before any writes at its offset."""
        self.largest_tile = 1
        self._routine, self._combiners, self._hints = routine, combiners, hints
        self._tile = Tile(self.code, routine.grid, sweep.tiling)
        stores: list[Term] = [access for access in routine.accesses if isinstance(access, Store)]
        self.products = {each.dot: each for each in products(stores) if self._fits_tensor_cores(each)}
        self._operands = {side.operand for each in self.products.values() for side in each.sides}
        self._needed = set(postorder(stores, self._children))
        self._accumulators: dict[Reduction, Fold | Dot] = {}
        self._peaks: dict[Weight, Peak] = {}
        self._certain: tuple[Within, ...] = ()
        self._unordered: list[Load] = []
        self._reads_left = Counter(access.buffer for access in routine.accesses)
        self._is_pipelined = False
        self._place_program(
            longest_first=any(isinstance(each, Loop) and skip_of(each) for each in sweep.body)
        )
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

    def _place_program(self, *, longest_first: bool) -> None:
        grid = self._routine.grid
        numbers = [block.index for block in grid.blocks]
        program = Variable("program", grid.programs)
        if longest_first:  # Under a causal mask the last rows take longest, and would leave the device idle.
            self.code.line(f"program = {program.high} - program")
        for number, expr in zip(numbers, unflatten(program.expr, [n.extent for n in numbers]), strict=True):
            self.code.line(f"{number} = {self._tile.index(expr).text}")
        last = {block.axis for block in grid.blocks[-2:]}
        if self._hints.group > 1 and any(last == {*each.axes[::2]} for each in self.products.values()):
            row, column = numbers[-2:]
            arguments = f"{row}, {column}, {row.extent}, {column.extent}, {self._hints.group}"
            self.code.line(f"{row}, {column} = tl.swizzle2d({arguments})")

    def _body(self, body: Sequence[Statement]) -> None:
        values = self._tile.values
        for statement in _loads_first(body):
            match statement:
                case Let(term) if term in self._needed:
                    self._measure(term)
                    values[term] = self._value(term)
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
            case Load():
                self._unordered.append(term)
                return tile.load(term, ', eviction_policy="evict_first"' * self._is_last_use(term))
            case Weight():
                return self._peaks[term].advance()
            case Guarded(condition):
                return tile.values[condition]
        assert isinstance(term, Apply)
        operands = [tile.values[argument] for argument in term.arguments]
        return compute(self.code, term, operands, tile.common(operands), rounds=term in self._operands)

    def _is_last_use(self, load: Load) -> bool:
        self._reads_left[load.buffer] -= 1
        is_private = all(block.axis in load.axes for block in self._routine.grid.blocks)
        return self._hints.streaming and is_private and not self._reads_left[load.buffer]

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
        self._tile.store(store, ', cache_modifier=".cs"' * (is_output and self._hints.streaming))

    def _open(self, reduction: Reduction) -> Fold | Dot:
        if product := self.products.get(reduction):
            return Dot(self._tile, product)
        return Fold(self._tile, self._combiners, reduction, eager=bool(self.products))

    def _loop(self, loop: Loop) -> None:
        for each in loop.body:
            if isinstance(each, Let) and isinstance(each.term, Weight):
                self._peaks[each.term] = Peak(self._tile, self._combiners, each.term)
        if skip := skip_of(loop):
            self._skipping_loop(loop, skip)
        else:
            step = self._tile.steps[loop.axis]
            self._repeat(loop, step.name, str(step.extent), self._hints.stages)

    def _skipping_loop(self, loop: Loop, skip: Skip) -> None:
        """First the tiles with nothing masked, then those on the mask's edge, and the rest if need be."""
        code, tile, stages = self.code, self._tile, self._hints.stages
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
        is_innermost = not any(isinstance(each, Loop) for each in loop.body)
        self._is_pipelined = is_innermost and stages > 1
        with self.code.block(
            f"for {counter} in tl.range({bounds}, num_stages={stages if is_innermost else 1})"
        ):
            if step:
                self.code.line(f"{self._tile.steps[loop.axis]} = {step}")
            self._body(loop.body)
        self._is_pipelined = False


def _loads_first(body: Sequence[Statement]) -> Iterator[Statement]:
    """No compiler moves a load up past a barrier, and reductions and changes of layout are full of them. So
    between loops, the first few loads all start at once."""
    for _, group in itertools.groupby(body, lambda statement: isinstance(statement, Loop)):
        run = list(group)
        loads = [s for s in run if isinstance(s, Let) and isinstance(s.term, Load) and not s.term.children]
        early = loads[:_EARLY_LOADS]
        yield from (*early, *(statement for statement in run if statement not in early))
