"""Places a routine's local buffers in a worker's memory."""

from fusetune_compiler.cpu.host import CACHE_LINE
from fusetune_compiler.tiles.program import Routine, accesses
from fusetune_compiler.tiles.terms import Buffer


def local_layout(routine: Routine) -> tuple[dict[Buffer, int], int]:
    """Where each buffer starts, and the bytes that all take. They share memory across sweeps."""
    lives: dict[Buffer, list[int]] = {buffer: [] for buffer in routine.locals}
    for number, sweep in enumerate(routine.sweeps):
        for access in accesses(sweep.body):
            lives.get(access.buffer, []).append(number)

    places: dict[Buffer, range] = {}
    for buffer, life in lives.items():
        start, size = 0, -(-buffer.type.bytes // CACHE_LINE) * CACHE_LINE
        taken = (place for other, place in places.items() if lives[other][-1] >= life[0])
        for place in sorted(taken, key=lambda place: place.start):
            if start + size > place.start:
                start = max(start, place.stop)
        places[buffer] = range(start, start + size)
    return {buffer: place.start for buffer, place in places.items()}, max(
        (each.stop for each in places.values()), default=0
    )
