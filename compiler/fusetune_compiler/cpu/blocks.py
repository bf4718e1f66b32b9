"""Divides a nest's parallel axes into the cache blocks that programs take."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from fusetune_compiler.tiles.nests import Nest
from fusetune_compiler.tiles.program import Grid, Tiling
from fusetune_compiler.tiles.terms import Access, Axis, Block, points

_SHORT_RUN = 1024
"""Bytes of a contiguous run at which memory is half as fast as on a long one."""


@dataclass(frozen=True)
class Blocking:
    nest: Nest
    tiling: Tiling
    fixed: Grid
    """The blocks and windows that are already decided."""
    sizes: Mapping[Axis, int]

    @classmethod
    def coarsest(cls, nest: Nest, tiling: Tiling, fixed: Grid) -> "Blocking":
        free = (axis for axis in tiling.tile if axis in nest.rows and not fixed.block(axis))
        return cls(nest, tiling, fixed, {axis: axis.extent for axis in free})

    @property
    def grid(self) -> Grid:
        chosen = (Block(axis, size) for axis, size in self.sizes.items() if size < axis.extent)
        blocks = {block.axis: block for block in (*self.fixed.blocks, *chosen)}
        return Grid(tuple(blocks[axis] for axis in self.tiling.tile if axis in blocks), self.fixed.windows)

    @property
    def traffic(self) -> float:
        """Bytes moved. Blocks repeat an access that they do not divide, and slow one whose runs they cut."""
        total = 0.0
        for access in (term for term in self.nest.terms if isinstance(term, Access)):
            repeats = math.prod(
                -(-axis.extent // size) for axis, size in self.sizes.items() if axis not in access.axes
            )
            minor = access.contiguous
            run = (self.sizes.get(minor, minor.extent) if minor else 1) * access.dtype.bytes
            total += points(access.axes) * access.dtype.bytes * repeats * (1 + _SHORT_RUN / max(run, 64))
        return total

    def balance(self, workers: int) -> float:
        """The share of the time for which the workers are busy, if each block takes as long as a full one."""
        grid = self.grid
        share = math.prod(block.size / block.axis.extent for block in grid.blocks)
        return 1 / (workers * math.ceil(grid.programs / workers) * share)

    def finer(self, axes: Container[Axis]) -> "Blocking | None":
        """With the block of one of `axes` halved: that which adds least traffic, and else the outermost."""
        tile = self.tiling.tile
        options = (
            replace(self, sizes={**self.sizes, axis: math.ceil(size / 2 / tile[axis]) * tile[axis]})
            for axis, size in self.sizes.items()
            if axis in axes and size > tile[axis]
        )
        return min(options, key=lambda option: option.traffic, default=None)
