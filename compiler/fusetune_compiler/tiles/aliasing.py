"""Which outputs of a tile program may overwrite which inputs."""

from collections import defaultdict

from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.tiles.program import Program
from fusetune_compiler.tiles.terms import Buffer, Memory, Store


def in_place(program: Program) -> frozenset[tuple[int, int]]:
    """The (output, input) pairs for which each element is read for the last time before it is written."""
    uses: dict[Buffer, list[tuple[int, int, int, Expr]]] = defaultdict(list)
    for when, launch in enumerate(program.launches):
        for where, part in enumerate(launch.parts):
            for order, access in enumerate(part.routine.accesses):
                if access.buffer.memory in (Memory.INPUT, Memory.OUTPUT):
                    assert isinstance(access, Store) == (access.buffer.memory is Memory.OUTPUT)
                    uses[part.buffers[access.buffer.number]].append((when, where, order, access.offset))

    def safe(output: Buffer, source: Buffer) -> bool:
        return all(
            read[0] < write[0] or (read[:2] == write[:2] and read[2] < write[2] and read[3] is write[3])
            for write in uses[output]
            for read in uses[source]
        )

    return frozenset(
        (output.number, source.number)
        for output in program.outputs
        for source in program.inputs
        if output.type == source.type and output.number not in program.updates
        if source.number not in program.updates.values() and safe(output, source)
    )
