"""The CUDA back end: its search space, and the way from a point of it to a kernel."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial

from fusetune_compiler.backend import Call, Kernel, Machine, Unsupported, distinct
from fusetune_compiler.cuda import candidates
from fusetune_compiler.cuda.assemble import Ptx, Source
from fusetune_compiler.cuda.custom_call import TARGET, launch_config
from fusetune_compiler.cuda.gpu import REGISTERS, WARP, Gpu
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.launches import MAX_POINTERS, Rendered, render_launch
from fusetune_compiler.cuda.matrices import products
from fusetune_compiler.cuda.rolls import wrap_rolls
from fusetune_compiler.cuda.schedule import schedule_nest
from fusetune_compiler.cuda.stencils import merge_stencils
from fusetune_compiler.cuda.workshop import Assembler, Workshop, in_subprocess
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.tiles.aliasing import in_place
from fusetune_compiler.tiles.formula import Formula, formula
from fusetune_compiler.tiles.lower import lower
from fusetune_compiler.tiles.nests import Policy
from fusetune_compiler.tiles.program import Program
from fusetune_compiler.tiles.recursion import deep_recursion
from fusetune_compiler.tiles.skipping import guard_masks
from fusetune_compiler.tiles.terms import outermost, points
from fusetune_compiler.tiles.variance import in_one_pass
from fusetune_schemas.config import Knobs

MOST_SPILLED_BYTES = 128
"""For each thread. A few spills outside the main loop can be the price of the best tile."""
_SMALL = 1 << 17
"""Element operations that one program does in about the time of a launch."""


@dataclass(frozen=True)
class CudaBackend:
    gpu: Gpu
    compilers: int = 1
    """How many kernels are assembled at once."""
    assembler: Assembler = in_subprocess

    @property
    def machine(self) -> Machine:
        rates, count = self.gpu.architecture, self.gpu.multiprocessors
        return Machine(
            bytes_per_second=rates.bytes_per_second * count,
            flops_per_second=rates.flops_per_second * count,
            dot_flops_per_second=rates.dot_flops_per_second * count,
            launch_seconds=2e-6,
            max_buffers=MAX_POINTERS * 3 // 4,  # The rest is left for scratch.
            passes=(merge_stencils,),
        )

    def space(self, fusion: Graph) -> "CudaSpace":
        return CudaSpace(formula(wrap_rolls(fusion)), self.gpu, Workshop(self.assembler, self.compilers))


class CudaSpace:
    def __init__(self, formula: Formula, gpu: Gpu, workshop: Workshop) -> None:
        self._formula = formula
        self._gpu = gpu
        self._workshop = workshop
        self._products = outermost([product.dot for product in products(formula.stores)])
        self._offered: list[Source] = []
        self.render = cache(self._render)

    def seeds(self) -> Sequence[Knobs]:
        return self._offer(candidates.seeds(self._formula.stores, self._gpu), ())

    def neighbours(self, knobs: Knobs) -> Sequence[Knobs]:
        here = Schedule(**knobs)
        return self._offer(candidates.steps(here, has_products=bool(self._products)), [here])

    def compile(self, knobs: Knobs) -> Kernel:
        program, launches = self.render(Schedule(**knobs))
        assembled = self._workshop.get((launch.source for launch in launches), self._offered)
        return Kernel(
            calls=tuple(map(self._call, launches, assembled)),
            launches=len(launches),
            source="\n\n".join(launch.source.text for launch in launches),
            scratch=tuple(buffer.type for buffer in program.scratch),
            updates=program.updates,
            in_place=in_place(program) if all(launch.orders_stores for launch in launches) else frozenset(),
        )

    def _offer(self, schedules: Iterable[Schedule], known: Iterable[Schedule]) -> list[Knobs]:
        """The distinct ones, whose sources are remembered so that they can be assembled side by side."""
        found = distinct(schedules, lambda schedule: self.render(schedule)[1], known)
        self._offered = [launch.source for schedule in found for launch in self.render(schedule)[1]]
        return list(map(asdict, found))

    @deep_recursion()
    def _render(self, schedule: Schedule) -> tuple[Program, tuple[Rendered, ...]]:
        contracted = max((points(each.bound) for each in self._products), default=1 << 16)
        policy = Policy(
            programs=self._gpu.multiprocessors * schedule.spread,
            run=4,
            small=_SMALL,
            row=1 << 18,
            column=schedule.column,
            depth=math.ceil(contracted / schedule.splits),
            panel=1 << 17,
        )
        rewritten = in_one_pass(self._formula, schedule.piece)
        program = lower(
            guard_masks(rewritten) if schedule.skip and self._products else rewritten,
            policy,
            partial(schedule_nest, multiprocessors=self._gpu.multiprocessors, schedule=schedule),
        )
        launches = tuple(render_launch(each, program, schedule, self._gpu) for each in program.launches)
        written = [number for launch in launches for number in launch.writes]
        if len(set(written)) < len(written):
            raise Unsupported("two launches would write one buffer")
        return program, launches

    def _call(self, launch: Rendered, ptx: Ptx) -> Call:
        """XLA checks none of these limits before it launches."""
        threads, limit = launch.source.warps * WARP, self._gpu.architecture.shared_bytes
        if ptx.shared_bytes > limit:
            raise Unsupported(f"it needs {ptx.shared_bytes} bytes of shared memory, and there are {limit}")
        if ptx.registers * threads > REGISTERS:
            raise Unsupported(f"it needs {ptx.registers} registers for each of {threads} threads")
        if ptx.spilled_bytes > MOST_SPILLED_BYTES:
            raise Unsupported(f"each thread spills {ptx.spilled_bytes} bytes of registers")
        config = launch_config(launch.source.name, ptx.text, launch.programs, threads, ptx.shared_bytes)
        return Call(TARGET, launch.reads, launch.writes, config)
