"""Software prefetch, for the access patterns that the hardware does not follow."""

from collections.abc import Sequence

from fusetune_compiler.cpu.frames import Frame
from fusetune_compiler.tiles.program import Grid, Loop


def prefetch(frame: Frame, loops: Sequence[Loop], grid: Grid, mode: int) -> None:
    pass
