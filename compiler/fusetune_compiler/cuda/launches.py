"""A launch as one Triton kernel, in which each program branches to its part."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.accumulators import Combiners
from fusetune_compiler.cuda.assemble import Source
from fusetune_compiler.cuda.code import HEADER, Function, in_memory
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.render import Hints, Renderer, buffers_of
from fusetune_compiler.tiles.program import Launch, Part, Program, Routine
from fusetune_compiler.tiles.terms import Load, Store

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


def render_launch(launch: Launch, program: Program, schedule: Schedule, capability: int) -> Rendered:
    numbers = {buffer: number for number, buffer in enumerate(program.buffers)}
    used: dict[type, set[int]] = {Load: set(), Store: set()}
    parts: dict[Routine, list[Part]] = defaultdict(list)
    for part in launch.parts:
        parts[part.routine].append(part)
        for access in part.routine.accesses:
            used[type(access)].add(numbers[part.buffers[access.buffer.number]])
    # XLA is handed the buffers that are updated in place as extra operands, which come before the results.
    writes = sorted(used[Store], key=lambda n: (n - len(program.inputs) not in program.updates, n))
    reads = sorted(used[Load])
    pointers = [program.buffers[number] for number in (*reads, *writes)]
    if len(pointers) > MAX_POINTERS or launch.programs >= 1 << 31:
        raise Unsupported("a launch would have too many buffers or programs")

    combiners, hints = Combiners(), Hints(schedule.stages, schedule.group, bool(schedule.streaming))
    renderers = [Renderer(f"routine{n}", routine, combiners, hints) for n, routine in enumerate(parts)]
    entry = _entry([str(buffer) for buffer in pointers], list(parts.values()))
    functions = (*combiners.functions, *(renderer.code for renderer in renderers), entry)
    text = "\n\n".join((HEADER, *map(str, functions)))
    types = tuple(in_memory(buffer.type.dtype).numpy.name for buffer in pointers)
    warps = max(_warps(renderer, schedule) for renderer in renderers)
    name = f"fusetune_{hashlib.sha256(repr((text, types, warps)).encode()).hexdigest()[:16]}"
    return Rendered(
        Source(text.replace(_UNNAMED, name), name, types, warps, capability),
        launch.programs,
        tuple(reads),
        tuple(writes),
        all(renderer.orders_stores for renderer in renderers),
    )


def _warps(renderer: Renderer, schedule: Schedule) -> int:
    """A launch whose tiles are small, such as one that adds up partial sums, takes fewer."""
    if renderer.products:
        return schedule.warps
    in_proportion = schedule.warps * renderer.largest_tile // schedule.tile
    return min(schedule.warps, max(in_proportion, min(renderer.largest_tile // 128, 4), 1))


def _entry(parameters: Sequence[str], groups: Sequence[Sequence[Part]]) -> Function:
    """Parts that share a routine only choose its pointers, so that its code is there once."""
    code = Function(_UNNAMED, parameters)
    code.line("program = tl.program_id(0)")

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

    _branch(code, [len(group) * group[0].routine.grid.programs for group in groups], run)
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
