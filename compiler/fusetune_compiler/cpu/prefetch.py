"""Software prefetch, for the two access patterns that the hardware does not follow."""

from collections.abc import Iterator, Sequence

from fusetune_compiler.cpu.frames import Frame
from fusetune_compiler.cpu.host import CACHE_LINE
from fusetune_compiler.cpu.tiling import unit_cost
from fusetune_compiler.indexing.expr import Runtime
from fusetune_compiler.tiles.program import Let, Loop, accesses
from fusetune_compiler.tiles.terms import Access, Memory, Store

_STEPS_AHEAD = 32
_FAR_BYTES = 512


def prefetch(frame: Frame, loops: Sequence[Loop], *, outputs: bool) -> None:
    """At the start of the body of the last of `loops`."""
    *outer, loop = loops
    if any(isinstance(statement, Loop) for statement in loop.body):
        return
    along_lanes = loop.axis is frame.context.tiling.lane
    for access, ahead in _next_row(frame, outer, loop) if along_lanes else _down_a_column(frame, loop):
        direct = not any(isinstance(atom, Runtime) for atom in access.offset.atoms())
        wanted = access.buffer.memory is not Memory.LOCAL and (outputs or not isinstance(access, Store))
        if direct and wanted and access.axes.issubset(frame.spans):
            lines = set()
            for place in frame.places(access.axes):
                address = frame.address(access, place, None, ahead)
                line = address.offset.terms, address.offset.constant * access.dtype.bytes // CACHE_LINE
                if line not in lines:
                    lines.add(line)
                    address.prefetch()


def _next_row(frame: Frame, outer: Sequence[Loop], loop: Loop) -> Iterator[tuple[Access, int]]:
    """A row that is passed over several times is read in a burst, and then memory idles. So the pass with
    most arithmetic fetches the next row, and the lines that this one is about to write."""
    passes = (
        [each for each in outer[-1].body if isinstance(each, Loop) and each.axis is loop.axis]
        if outer
        else []
    )

    def arithmetic(each: Loop) -> int:
        return sum(unit_cost(let.definition, loop.axis) for let in each.body if isinstance(let, Let))

    if len(passes) > 1 and loop is max(passes, key=arithmetic):
        row = outer[-1].axis
        for access in dict.fromkeys(accesses(passes)):
            if access.contiguous is loop.axis and (stride := access.offset.stride(row)):
                yield access, 0 if isinstance(access, Store) else stride * frame.context.tiling.tile[row]


def _down_a_column(frame: Frame, loop: Loop) -> Iterator[tuple[Access, int]]:
    """Further down the column or, where it is short, in the columns that come next."""
    tiling = frame.context.tiling
    for access in accesses(loop.body):
        stride = access.offset.stride(loop.axis) or 0
        if (
            tiling.lane
            and access.contiguous is tiling.lane
            and abs(stride) * access.dtype.bytes >= _FAR_BYTES
        ):
            beside = max(tiling.tile[tiling.lane], _FAR_BYTES // access.dtype.bytes)
            yield access, stride * _STEPS_AHEAD if loop.axis.extent > _STEPS_AHEAD else beside
