"""The CPU back end: its search space, and the way from a point of it to a kernel."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

from llvmlite import ir

from fusetune_compiler.backend import Call, Kernel, Machine, Unsupported
from fusetune_compiler.cpu import llvm
from fusetune_compiler.cpu.host import Isa
from fusetune_compiler.cpu.knobs import Packing, Schedule
from fusetune_compiler.cpu.launcher import Launcher
from fusetune_compiler.cpu.render import Hints, local_layout, render
from fusetune_compiler.cpu.schedule import schedule_nest
from fusetune_compiler.cpu.tiling import outermost_dots
from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.tiles.aliasing import in_place
from fusetune_compiler.tiles.formula import Formula, formula
from fusetune_compiler.tiles.lower import lower
from fusetune_compiler.tiles.nests import Policy, work
from fusetune_compiler.tiles.printer import show
from fusetune_compiler.tiles.program import Program
from fusetune_compiler.tiles.recursion import deep_recursion
from fusetune_compiler.tiles.terms import walk
from fusetune_schemas.config import Knobs

_ONE_THREAD = 1 << 19
"""Element operations that one thread finishes before a second has woken up."""


_UNCACHED = 8 << 20
"""Results this large may bypass the cache. Smaller ones should be there for whoever reads them next."""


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
        )

    def space(self, fusion: Graph) -> "CpuSpace":
        return CpuSpace(formula(fusion), self.isa, self.threads)


class CpuSpace:
    def __init__(self, formula: Formula, isa: Isa, threads: int) -> None:
        self._formula = formula
        self._isa = isa
        self._threads = threads
        self._has_dot = bool(outermost_dots(formula.stores))
        self.program = cache(self._lower)

    def seeds(self) -> Sequence[Knobs]:
        workers = self._threads if work(walk(self._formula.stores)) > _ONE_THREAD else 1
        if self._has_dot:
            first = Schedule(workers, grain=1, prefetch=0)
            others = [
                replace(first, vectors=3, swap=1),
                replace(first, lane=1),
                replace(first, skip=0, pairs=0),
            ]
        else:
            first = Schedule(workers, grain=8)
            others = [replace(first, lane=1)]
        return self._distinct([first, *others], ())

    def neighbours(self, knobs: Knobs) -> Sequence[Knobs]:
        here = Schedule(**knobs)
        return self._distinct(self._steps(here), [here])

    def _steps(self, here: Schedule) -> Iterator[Schedule]:
        options: dict[str, Sequence[int]] = {
            "workers": sorted({1, *(max(1, self._threads >> shift) for shift in range(4))}),
            "lane": (0, 1),
            "prefetch": (0, 1),
            "skip": (0, 64, 128),
            "pairs": (0, 1),
            "keep": (3, 12, 1 << 9),
            "rows": (1, 2, 4),
            "vectors": (2, 3, 4, 8) if self._has_dot else (1, 2, 4, 8),
            "grain": (1, 2, 8, 32),
            "swap": (0, 1),
            "streaming": (0, 1)
            if sum(each.type.bytes for each in self._formula.outputs) >= _UNCACHED
            else (),
            "packing": tuple(Packing),
            "cache": (128, 256, 512, 2048),
            "column": (16, 64, 256),
            "depth": (64, 256, 1024, 4096),
        }
        for name, values in options.items():
            current = getattr(here, name)
            lower_values, higher = [v for v in values if v < current], [v for v in values if v > current]
            yield from (replace(here, **{name: int(value)}) for value in (*lower_values[-1:], *higher[:1]))

    def _distinct(self, schedules: Iterable[Schedule], known: Iterable[Schedule]) -> list[Knobs]:
        """Those that can be lowered, and give code unlike each other's and that of `known`."""
        seen = {self._source(schedule) for schedule in known}
        distinct = []
        for schedule in schedules:
            try:
                source = self._source(schedule)
            except Unsupported:
                continue
            if source not in seen:
                seen.add(source)
                distinct.append({name: int(value) for name, value in asdict(schedule).items()})
        return distinct

    def _lower(self, schedule: Schedule) -> Program:
        policy = Policy(
            programs=2 * schedule.workers - 1,
            run=64,
            small=_ONE_THREAD // 4,
            row=1 << 15,
            column=schedule.column,
            depth=schedule.depth,
        )
        return lower(self._formula, policy, partial(schedule_nest, isa=self._isa, schedule=schedule))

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
            in_place=in_place(program),
        )


def _hints(schedule: Schedule) -> Hints:
    return Hints(bool(schedule.prefetch), bool(schedule.streaming))
