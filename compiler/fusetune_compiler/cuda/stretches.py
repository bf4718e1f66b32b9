"""The stretches of a loop in which a mask holds throughout, in part, or nowhere."""

from dataclasses import dataclass

from fusetune_compiler.cuda.tile import Tile
from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.tiles.terms import Axis, Within


@dataclass(frozen=True)
class Stretch:
    """The steps from `start` up to `stop`. Both are names of scalars, or numbers."""

    start: str
    stop: str

    @property
    def length(self) -> str:
        return f"({self.stop} - {self.start})"

    def step_outside(self, hole: "Stretch", count: str) -> str:
        """The step that comes `count` after the start, when those of `hole` are left out."""
        step = f"{self.start} + {count}"
        return f"tl.where({step} < {hole.start}, {step}, {step} + {hole.length})"


def stretches(tile: Tile, axis: Axis, bounds: tuple[Within, ...]) -> tuple[Stretch, Stretch, Stretch]:
    """All the steps; among them, those in which all `bounds` may hold; and among those, where they must."""
    step = tile.steps[axis]

    def narrowed(outer: Stretch, *, throughout: bool) -> Stretch:
        start, stop = outer.start, outer.stop
        for bound in bounds:
            first, end = _solve(tile, step, bound, throughout=throughout)
            start = f"tl.maximum({start}, {tile.index(first).text})"
            stop = f"tl.minimum({stop}, {tile.index(end).text})"
        start = tile.code.let(f"tl.minimum({start}, {outer.stop})")
        return Stretch(start, tile.code.let(f"tl.maximum({stop}, {start})"))

    whole = Stretch("0", str(step.extent))
    live = narrowed(whole, throughout=False)
    return whole, live, narrowed(live, throughout=True)


def _solve(tile: Tile, step: Axis, bound: Within, *, throughout: bool) -> tuple[Expr, Expr]:
    """The first step at which `bound` holds, and the first after it at which it does not."""
    placed, low, high = tile.place(bound.expr), bound.constraint.low, bound.constraint.high
    if placed.coefficient(step) < 0:
        placed, low, high = placed * -1, -high, -low
    stride = placed.coefficient(step)
    shared, lanes = tile.divide(placed - step.expr * stride)
    entering, leaving = (lanes.low, lanes.high) if throughout else (lanes.high, lanes.low)
    return (shared * -1 + (low - entering + stride - 1)) // stride, (
        shared * -1 + (high - leaving)
    ) // stride + 1
