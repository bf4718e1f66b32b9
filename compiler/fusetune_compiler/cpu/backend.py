"""The CPU back end: its search space, and the way from a point of it to a kernel."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

from llvmlite import ir

from fusetune_compiler.backend import Call, Kernel, Machine, distinct
from fusetune_compiler.cpu import candidates, llvm
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.knobs import Schedule
from fusetune_compiler.cpu.launcher import Launcher
from fusetune_compiler.cpu.locals import local_layout
from fusetune_compiler.cpu.render import Hints, render
from fusetune_compiler.cpu.schedule import schedule_nest
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.tiles.aliasing import in_place
from fusetune_compiler.tiles.formula import Formula, formula
from fusetune_compiler.tiles.lower import lower
from fusetune_compiler.tiles.nests import Policy
from fusetune_compiler.tiles.online import divide_last
from fusetune_compiler.tiles.printer import show
from fusetune_compiler.tiles.program import Program
from fusetune_compiler.tiles.recursion import deep_recursion
from fusetune_compiler.tiles.terms import find_dots
from fusetune_compiler.tiles.variance import in_one_pass
from fusetune_schemas.config import Knobs


@dataclass(frozen=True)
class CpuBackend:
    isa: Isa
    threads: int

    @property
    def machine(self) -> Machine:
        lanes = self.isa.vector_bytes // 4
        return Machine(
            bytes_per_second=min(30e9 * self.threads, 200e9),
            flops_per_second=6e9 * lanes * self.threads,
            dot_flops_per_second=12e9 * lanes * self.threads,
            launch_seconds=2e-6,
            max_buffers=512,
            sorts_fast=False,
        )

    def space(self, fusion: Graph) -> "CpuSpace":
        whole = formula(fusion)
        return CpuSpace(replace(whole, stores=divide_last(whole.stores)), self.isa, self.threads)


class CpuSpace:
    def __init__(self, formula: Formula, isa: Isa, threads: int) -> None:
        self._formula = formula
        self._isa = isa
        self._threads = threads
        self.program = cache(self._lower)

    def seeds(self) -> Sequence[Knobs]:
        return list(
            map(asdict, distinct(candidates.seeds(self._formula, self._isa, self._threads), self._source))
        )

    def neighbours(self, knobs: Knobs) -> Sequence[Knobs]:
        here = Schedule(**knobs)
        return list(map(asdict, distinct(self.steps(here), self._source, [here])))

    def steps(self, here: Schedule) -> Iterator[Schedule]:
        """The neighbours, before those that change nothing are weeded out."""
        return candidates.steps(here, self._formula, self._threads)

    def _lower(self, schedule: Schedule) -> Program:
        policy = Policy(
            programs=2 * schedule.workers - 1,
            run=64 if find_dots(self._formula.stores) else 1024,
            small=candidates.ONE_THREAD // 4,
            row=1 << 15,
            column=schedule.column,
            depth=schedule.depth,
            panel=schedule.panel << 8,
        )
        return lower(
            in_one_pass(self._formula, schedule.piece),
            policy,
            partial(schedule_nest, isa=self._isa, schedule=schedule),
        )

    def _workers(self, schedule: Schedule) -> int:
        return min(schedule.workers, max(launch.programs for launch in self.program(schedule).launches))

    def _source(self, schedule: Schedule) -> str:
        return f"{self._workers(schedule)} workers, {_hints(schedule)}\n{show(self.program(schedule))}\n"

    @deep_recursion()
    def module(self, schedule: Schedule) -> tuple[ir.Module, int]:
        """The LLVM module, and the bytes of local memory that its workers need together."""
        program, module, workers = self.program(schedule), ir.Module(), self._workers(schedule)
        routines = dict.fromkeys(part.routine for part in program.parts)
        functions = {
            routine: render(module, f"routine{number}", routine, self._isa, _hints(schedule))
            for number, routine in enumerate(routines)
        }
        local_bytes = max(local_layout(routine)[1] for routine in routines)
        Launcher(module, program, self._isa, workers, local_bytes).write(functions)
        return module, workers * local_bytes

    def compile(self, knobs: Knobs) -> Kernel:
        schedule = Schedule(**knobs)
        program = self.program(schedule)
        module, local_bytes = self.module(schedule)
        code = llvm.object_code(module, self._isa)
        target = f"fusetune_{hashlib.sha256(code).hexdigest()[:32]}"
        scratch = [buffer.type for buffer in program.scratch]
        if local_bytes:
            scratch.append(TensorType(DType.U8, (local_bytes,)))
        inputs, results = len(program.inputs), len(program.outputs) + len(scratch)
        return Kernel(
            calls=(Call(target, tuple(range(inputs)), tuple(range(inputs, inputs + results))),),
            launches=len(program.launches),
            source=self._source(schedule),
            scratch=tuple(scratch),
            objects={target: code},
            updates=program.updates,
            # A pipeline only reads rows sooner, or reads rows whose values it discards.
            in_place=in_place(self.program(replace(schedule, pipeline=0))),
        )


def _hints(schedule: Schedule) -> Hints:
    return Hints(bool(schedule.prefetch), bool(schedule.streaming))
