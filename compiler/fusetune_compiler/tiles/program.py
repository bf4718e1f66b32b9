"""The tile program: what both renderers are given.

A value is a term evaluated on a tile: `Sweep.tile[axis]` neighbouring positions along each of the term's
axes. Operands line up by axis, so no tile is ever reshaped, transposed or sliced. A tile may hang over the
end of its axis; renderers mask such positions at each load, store and `Accumulate`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fusetune_compiler.indexing.expr import ZERO, Expr
from fusetune_compiler.tiles.terms import Access, Axis, Block, Buffer, Memory, Reduction, Store, Term


@dataclass(frozen=True)
class Let:
    """From here to the end of the enclosing body, `term` has the value of `definition`. That is the term
    itself, over operands that are already defined, or a load of a kept copy."""

    term: Term
    definition: Term


@dataclass(frozen=True)
class Open:
    """Start an accumulator, which the loops up to the matching `Close` carry."""

    reduction: Reduction


@dataclass(frozen=True)
class Accumulate:
    """Add the current tile of the reduction's values to its accumulator."""

    reduction: Reduction


@dataclass(frozen=True)
class Close:
    """Fold the accumulator over the bound axes. This defines the reduction's `Result` terms."""

    reduction: Reduction


@dataclass(frozen=True, eq=False)
class Loop:
    """Step tile by tile along the program's window of `axis`, or along all of it if it has none."""

    axis: Axis
    body: tuple["Statement", ...]


Statement = Let | Store | Open | Accumulate | Close | Loop


def statements(
    body: Sequence[Statement], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Every statement in the order of the text, with the loops around it."""
    for statement in body:
        yield statement, loops
        if isinstance(statement, Loop):
            yield from statements(statement.body, (*loops, statement))


def accesses(body: Sequence[Statement]) -> Iterator[Access]:
    for statement, _ in statements(body):
        term = statement.definition if isinstance(statement, Let) else statement
        if isinstance(term, Access):
            yield term


@dataclass(frozen=True)
class Window:
    """The part of an axis that a program's loops cover: from `start` to `stop`, which depend on the program's
    blocks and count in granules, as far as that lies within the axis. Tiles divide the granule."""

    axis: Axis
    start: Expr
    stop: Expr
    granule: int


@dataclass(frozen=True)
class Grid:
    """One program for each combination of blocks; the last block varies fastest."""

    blocks: tuple[Block, ...] = ()
    windows: tuple[Window, ...] = ()

    @property
    def programs(self) -> int:
        return math.prod(block.index.extent for block in self.blocks)

    def block(self, axis: Axis) -> Block | None:
        return next((block for block in self.blocks if block.axis is axis), None)

    def window(self, axis: Axis) -> Window | None:
        """What a program covers of `axis`, unless that is all of it."""
        if block := self.block(axis):
            return Window(axis, block.index.expr, block.index.expr + 1, block.size)
        return next((window for window in self.windows if window.axis is axis), None)

    def points(self, axes: Iterable[Axis]) -> int:
        """How many positions along `axes` one program covers."""
        numbers = [block.index for block in self.blocks]
        return math.prod(self.span(axis) for axis in axes if axis not in numbers)

    def start(self, axis: Axis) -> Expr:
        """Where the program's block of `axis` begins."""
        return block.index.expr * block.size if (block := self.block(axis)) else ZERO

    def position(self, axis: Axis) -> Expr:
        """`axis`, counted from there."""
        return axis.expr - self.start(axis)

    def span(self, axis: Axis) -> int:
        """How much of `axis` one program covers."""
        return block.size if (block := self.block(axis)) else axis.extent


@dataclass(frozen=True, eq=False)
class Tiling:
    tile: Mapping[Axis, int]
    """Each axis's tile size, in the order in which loops nest. An axis whose tile covers the program's span
    of it has no loop. A smaller tile divides the axis's block, if it has one."""
    lane: Axis | None = None
    """The axis that vectors run along, for a renderer that makes them itself."""
    width: int = 1
    """The lanes of such a vector."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """Loops that share one tiling. Values pass from sweep to sweep through local buffers."""

    tiling: Tiling
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Routine:
    """What each program of one grid does. Its buffers are formal: a `Part` binds them by number."""

    grid: Grid
    sweeps: tuple[Sweep, ...]

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for sweep in self.sweeps for access in accesses(sweep.body))

    @cached_property
    def locals(self) -> tuple[Buffer, ...]:
        return tuple(
            dict.fromkeys(each.buffer for each in self.accesses if each.buffer.memory is Memory.LOCAL)
        )


@dataclass(frozen=True)
class Part:
    routine: Routine
    buffers: tuple[Buffer, ...]


@dataclass(frozen=True)
class Launch:
    """Programs that may run in any order. The parts' grids are laid end to end, and each program branches
    to the part that its number falls in."""

    parts: tuple[Part, ...]

    @property
    def programs(self) -> int:
        return sum(part.routine.grid.programs for part in self.parts)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    updates: Mapping[int, int]
    """For an output that is only partly written, the input whose buffer it takes."""

    @property
    def parts(self) -> list[Part]:
        return [part for launch in self.launches for part in launch.parts]

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        used = (buffer for part in self.parts for buffer in part.buffers)
        return tuple(dict.fromkeys(buffer for buffer in used if buffer.memory is Memory.SCRATCH))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """In the order by which a `Call` numbers them."""
        return (*self.inputs, *self.outputs, *self.scratch)
