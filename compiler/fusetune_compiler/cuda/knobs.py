"""The choices that the search makes for a CUDA kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    warps: int = 4
    tile: int = 2048
    """The most elements in a tile, apart from a product's."""
    run: int = 512
    """The bytes along memory that a tile covers before it grows in any other direction."""
    column: int = 1024
    """The most rows that one program reduces."""
    stages: int = 1
    """Steps of a loop whose loads are in flight together."""
    streaming: int = 0
    """Whether data that is touched for the last time leaves the caches first."""
    online: int = 1
    """Whether a softmax's sums share the loop of its maximum."""
    skip: int = 1
    """Whether such a loop leaves out masked tiles."""

    rows: int = 128
    """A product's tile along its left operand's own axis."""
    columns: int = 128
    """The same for its right operand."""
    depth: int = 64
    """Its tile along the contracted axis."""
    swap: int = 0
    """Whether the operands change sides. Only the left one can be multiplied from registers."""
    splits: int = 1
    """The programs that share a contraction."""
    spread: int = 1
    """The rows for each multiprocessor, below which chained products take a launch each."""
    group: int = 8
    """Rows of tiles that are launched column by column."""
