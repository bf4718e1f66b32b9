"""The choices that the search makes for a CPU kernel."""

from dataclasses import dataclass
from enum import IntEnum


class Packing(IntEnum):
    """Which operands of a dot are copied into the order in which its inner loop reads them. An operand with
    producers is packed whatever this says, if it is read more than once."""

    NONE = 0
    VECTORS = 1
    STRIDED = 2
    """The other too, if each step of the contraction takes it to another row."""
    BOTH = 3


@dataclass(frozen=True)
class Schedule:
    workers: int
    grain: int = 8
    """Programs for each worker."""
    dot_grain: int = 1
    """The same for a dot, each of whose programs packs an operand of its own."""
    lane: int = 0
    """The axis that vectors run along, by its rank in the cost model's order."""
    vectors: int = 4
    """Registers in a tile, along the lane axis."""
    joined: int = 4
    """Registers that go through costly ops and narrowing stores side by side, unless they are AVX-512's."""
    rows: int = 1
    """The tile along the next axis out; in a dot, along the contracted axis."""
    swap: int = 0
    """Whether the two innermost parallel loops change places."""
    keep: int = 12
    """The least cost of a value that is kept for a later loop, rather than computed again."""
    pipeline: int = 1
    """Whether the passes over a row share one loop, each on another row."""
    packing: int = Packing.VECTORS.value
    cache: int = 512
    """Kibibytes that one local buffer should fit in."""
    column: int = 256
    """The most rows that one program reduces."""
    piece: int = 0
    """The most rows whose mean and variance are found together, or 0 for a pass over memory for each."""
    depth: int = 4096
    """The most products that one program adds up."""
    panel: int = 512
    """Kibibytes of a dot's operand that every program may read, before a chain becomes several launches."""
    together: int = 2
    """The most dots that share a loop, and with it the registers."""
    slab: int = 16
    """The rows of a large operand that a dot with few rows reads side by side, or 0 to read it by columns."""
    skip: int = 64
    """The rows for which masked blocks of a dot are skipped together, or 0 to skip none."""
    words: int = 1
    """Whether dots of narrow values use the instructions that take several products at once."""
    prefetch: int = 1
    streaming: int = 0
    """Whether results are written past the caches."""
