"""The choices that the search makes for a CUDA kernel."""

from dataclasses import dataclass

from fusetune_compiler.cuda.gpu import MOST_REGISTERS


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
    registers: int = MOST_REGISTERS
    """The most for a thread. With fewer, more programs fit on a multiprocessor."""
    streaming: int = 0
    """Whether data that is touched for the last time leaves the caches first."""
    backwards: int = 0
    """Whether the last launch starts from the end, where the launch before it has left its data in L2."""
    patch: int = 0
    """The rows of a stencil's results that one thread computes, each a vector wide. 0 for single results."""
    piece: int = 0
    """The elements that find their own mean, on the way to a variance in one pass. 0 for two passes."""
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
    resident: int = 0
    """The programs on each multiprocessor, which then take tile after tile. 0 for a program for each tile."""
