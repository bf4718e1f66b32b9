"""A launch as one Triton kernel, in which each program branches to its part."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.accumulators import Combiners
from fusetune_compiler.cuda.assemble import Source
from fusetune_compiler.cuda.code import HEADER, Function, in_memory
from fusetune_compiler.cuda.gpu import MOST_REGISTERS, REGISTERS, WARP, Gpu
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.render import Renderer, buffers_of
from fusetune_compiler.tiles.program import Launch, Part, Program, Routine
from fusetune_compiler.tiles.terms import Access, Load, Store

MAX_POINTERS = 512
"""A kernel's parameters may take 4 KiB."""
_UNNAMED = "unnamed_kernel"


@dataclass(frozen=True)
class Rendered:
    source: Source
    programs: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """Numbered as in a `Call`."""
    orders_stores: bool


def render_launch(launch: Launch, program: Program, schedule: Schedule, gpu: Gpu) -> Rendered:
    parts: dict[Routine, list[Part]] = defaultdict(list)
    for part in launch.parts:
        parts[part.routine].append(part)
    reads, writes = _touched(Load, launch, program), _touched(Store, launch, program)
    pointers = [program.buffers[number] for number in (*reads, *writes)]
    if len(pointers) > MAX_POINTERS or launch.programs >= 1 << 31:
        raise Unsupported("a launch would have too many buffers or programs")

    schedule, combiners = _for_launch(schedule, launch, program), Combiners()
    renderers = [Renderer(f"routine{n}", routine, combiners, schedule) for n, routine in enumerate(parts)]
    programs = launch.programs
    if schedule.resident and any(renderer.products for renderer in renderers):
        programs = min(programs, schedule.resident * gpu.multiprocessors)
    entry = _entry([str(buffer) for buffer in pointers], list(parts.values()), programs)
    functions = (*combiners.functions, *(renderer.code for renderer in renderers), entry)
    text = "\n\n".join((HEADER, *map(str, functions)))
    types = tuple(in_memory(buffer.type.dtype).numpy.name for buffer in pointers)
    warps = max(_warps(renderer, schedule) for renderer in renderers)
    possible = min(MOST_REGISTERS, REGISTERS // (warps * WARP))
    registers = schedule.registers if schedule.registers < possible else None
    name = f"fusetune_{hashlib.sha256(repr((text, types, warps, registers)).encode()).hexdigest()[:16]}"
    return Rendered(
        Source(text.replace(_UNNAMED, name), name, types, warps, gpu.capability, registers),
        programs,
        reads,
        writes,
        all(renderer.orders_stores for renderer in renderers),
    )


def _touched(kind: type[Access], launch: Launch, program: Program) -> tuple[int, ...]:
    """XLA gets the buffers that are updated in place as extra operands, which come before the results."""
    numbers = {buffer: number for number, buffer in enumerate(program.buffers)}
    used = {
        numbers[part.buffers[access.buffer.number]]
        for part in launch.parts
        for access in part.routine.accesses
        if isinstance(access, kind)
    }
    return tuple(sorted(used, key=lambda n: (n - len(program.inputs) not in program.updates, n)))


def _for_launch(schedule: Schedule, launch: Launch, program: Program) -> Schedule:
    """Only the last of several launches goes backwards, and the others must leave their data in L2 for it."""
    if not schedule.backwards or len(program.launches) == 1:
        return replace(schedule, backwards=0)
    return schedule if launch is program.launches[-1] else replace(schedule, backwards=0, streaming=0)


def _warps(renderer: Renderer, schedule: Schedule) -> int:
    """A launch whose tiles are small, such as one that adds up partial sums, takes fewer."""
    if renderer.products:
        return schedule.warps
    if schedule.patch:
        return min(schedule.warps, max(renderer.largest_tile // WARP, 1))
    in_proportion = schedule.warps * renderer.largest_tile // schedule.tile
    return min(schedule.warps, max(in_proportion, min(renderer.largest_tile // 128, 4), 1))


def _entry(parameters: Sequence[str], groups: Sequence[Sequence[Part]], programs: int) -> Function:
    """Parts that share a routine only choose its pointers, so that its code is there once."""
    code = Function(_UNNAMED, parameters)

    def run(number: int, first: int) -> None:
        group = groups[number]
        routine = group[0].routine
        count = routine.grid.programs
        choices = [[str(part.buffers[buffer.number]) for buffer in buffers_of(routine)] for part in group]
        arguments, own = choices[0], f"program - {first}" if first else "program"
        if len(group) > 1:
            arguments, own = [code.fresh("buffer") for _ in arguments], f"({own}) % {count}"
            names = ", ".join(arguments)
            _branch(
                code,
                [count] * len(group),
                lambda n, _: code.line(f"{names} = {', '.join(choices[n])}"),
                first,
            )
        code.line(f"routine{number}({own}, {', '.join(arguments)})")

    counts = [len(group) * group[0].routine.grid.programs for group in groups]
    if programs == sum(counts):
        code.line("program = tl.program_id(0)")
        _branch(code, counts, run)
    else:
        # As one loop with the product's own, it loads the next tile's operands while it stores this one's.
        with code.block(
            f"for program in tl.range(tl.program_id(0), {sum(counts)}, {programs}, flatten=True)"
        ):
            _branch(code, counts, run)
    return code


def _branch(
    code: Function, counts: Sequence[int], leaf: Callable[[int, int], None], first: int = 0, number: int = 0
) -> None:
    """Bisect runs of `counts` programs. `leaf` writes what a run does, given its number and first program."""
    if len(counts) == 1:
        leaf(number, first)
        return
    half = len(counts) // 2
    middle = first + sum(counts[:half])
    with code.block(f"if program < {middle}"):
        _branch(code, counts[:half], leaf, first, number)
    with code.block("else"):
        _branch(code, counts[half:], leaf, middle, number + half)
