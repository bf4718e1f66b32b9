"""The FFI handler, which runs a tile program's launches on XLA's thread pool.

The calling thread is worker 0, and can finish everything alone: XLA may start the others late, even after
the handler has returned. So the state that they share is on the heap, counts its references, and leads to
XLA's buffers only by way of a program that nobody has claimed.

Each worker owns a run of each launch's programs, so that it meets the same data in its cache from one
launch to the next. When its own run is done, it takes from the others'.
"""

import itertools
from collections.abc import Mapping, Sequence

from llvmlite import ir

from fusetune_compiler.cpu import ffi, flow
from fusetune_compiler.cpu.flow import POINTER, VOID
from fusetune_compiler.cpu.host import CACHE_LINE, Isa
from fusetune_compiler.cpu.link import ENTRY
from fusetune_compiler.cpu.math.primitives import I32, I64, intrinsic
from fusetune_compiler.tiles.program import Program, Routine
from fusetune_compiler.tiles.terms import Memory

_SPINS_BEFORE_YIELD = 1 << 10
_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14


class Launcher:
    """Workers' local memory, `local_bytes` each, is one more buffer after the program's own."""

    def __init__(self, module: ir.Module, program: Program, isa: Isa, workers: int, local_bytes: int) -> None:
        self._module = module
        self._program = program
        self._isa = isa
        self._workers = workers
        self._local_bytes = local_bytes
        self._pointers = len(program.buffers) + bool(local_bytes)
        # The state is a row of counters, each on a cache line of its own, and then the buffers' addresses.
        self._counters = 2 + len(program.launches) * (workers + 1)

    def write(self, functions: Mapping[Routine, ir.Function]) -> None:
        execute = self._write_execute(functions)
        builder = flow.define(self._module, ENTRY, [POINTER], POINTER, linkage="external")
        (frame,) = builder.function.args
        ffi.answer_metadata_query(builder, frame)
        table = flow.stack(builder, POINTER, self._pointers)
        ffi.copy_pointers(builder, frame, table, self._pointers)
        self._ask_for_huge_pages(builder, table)
        if self._workers > 1:
            size = self._counters * CACHE_LINE + 8 * self._pointers
            state = intrinsic(builder, "calloc", POINTER, [I64(1), I64(size)])
            with builder.if_then(builder.icmp_unsigned("!=", state, POINTER(None))):
                self._share(builder, frame, state, execute)
                builder.ret(POINTER(None))
        with flow.counted(
            builder, I64(0), I64(sum(launch.programs for launch in self._program.launches))
        ) as number:
            builder.call(execute, [table, I64(0), number])
        builder.ret(POINTER(None))

    def _ask_for_huge_pages(self, builder: ir.IRBuilder, table: ir.Value) -> None:
        """Large results tend to be fresh from the kernel, and faulting them in 4 KiB at a time takes several
        times longer than computing them. NumPy gives the same advice for its arrays."""
        program = self._program
        for position, buffer in enumerate(program.buffers if "linux" in self._isa.triple else ()):
            fresh = buffer.memory is Memory.SCRATCH or (
                buffer.memory is Memory.OUTPUT and buffer.number not in program.updates
            )
            if fresh and buffer.type.bytes >= 2 * _HUGE_PAGE:
                start = builder.load(flow.offset(builder, table, position, I64), typ=I64)
                first, last = (
                    builder.and_(builder.add(start, I64(size)), I64(-_HUGE_PAGE))
                    for size in (_HUGE_PAGE - 1, buffer.type.bytes)
                )
                intrinsic(builder, "madvise", I32, [first, builder.sub(last, first), I32(_MADV_HUGEPAGE)])

    def _share(self, builder: ir.IRBuilder, frame: ir.Value, state: ir.Value, execute: ir.Function) -> None:
        work = self._write_work(execute)
        task = flow.define(self._module, "task", [POINTER])
        (own,) = task.function.args
        worker = task.add(
            task.atomic_rmw("add", self._counter(task, own, I64(1)), I64(1), "monotonic"), I64(1)
        )
        task.call(work, [own, worker])
        task.ret_void()

        ffi.copy_pointers(builder, frame, self._table(builder, state), self._pointers)
        builder.store(I64(self._workers), state)
        with flow.counted(builder, I64(1), I64(self._workers)):
            refused = ffi.schedule(builder, frame, task.function, state)
            builder.atomic_rmw("sub", state, builder.zext(refused, I64), "acq_rel")
        builder.call(work, [state, I64(0)])

    def _write_execute(self, functions: Mapping[Routine, ir.Function]) -> ir.Function:
        """Runs one program, numbered through all parts of all launches."""
        builder = flow.define(self._module, "execute", [POINTER, I64, I64])
        table, worker, number = builder.function.args
        positions = {buffer: position for position, buffer in enumerate(self._program.buffers)}

        def pointer(position: int) -> ir.Value:
            return builder.load(flow.offset(builder, table, position, POINTER), typ=POINTER)

        local = POINTER(None)
        if self._local_bytes:
            local = flow.offset(builder, pointer(len(positions)), builder.mul(worker, I64(self._local_bytes)))
        start = 0
        for part in self._program.parts:
            function, stop = functions[part.routine], start + part.routine.grid.programs
            with builder.if_then(builder.icmp_unsigned("<", number, I64(stop))):
                buffers = [pointer(positions[buffer]) for buffer in part.buffers[: len(function.args) - 2]]
                builder.call(function, [builder.sub(number, I64(start)), local, *buffers])
                builder.ret_void()
            start = stop
        builder.ret_void()
        return builder.function

    def _write_work(self, execute: ir.Function) -> ir.Function:
        """One worker's share of every launch. It gives up its reference to the state when it is done."""
        builder = flow.define(self._module, "work", [POINTER, I64])
        builder.function.attributes.add("noinline")
        state, worker = builder.function.args
        workers, launches = I64(self._workers), self._program.launches
        starts = self._constants(
            "starts", list(itertools.accumulate((each.programs for each in launches), initial=0))
        )
        with flow.counted(builder, I64(0), I64(len(launches))) as launch:
            entry = flow.offset(builder, starts, launch, I64)
            first, last = (builder.load(flow.offset(builder, entry, step, I64), typ=I64) for step in (0, 1))
            count = builder.sub(last, first)
            row = builder.add(builder.mul(launch, I64(self._workers + 1)), I64(2))
            finished = self._counter(builder, state, builder.add(row, workers))
            with flow.counted(builder, I64(0), workers) as turn:
                owner = builder.urem(builder.add(worker, turn), workers)
                start, stop = (
                    builder.udiv(
                        builder.add(
                            builder.mul(count, builder.add(owner, I64(step))), I64(self._workers - 1)
                        ),
                        workers,
                    )
                    for step in (0, 1)
                )
                cursor = self._counter(builder, state, builder.add(row, owner))
                with flow.repeated(builder) as exhausted:
                    claimed = builder.add(start, builder.atomic_rmw("add", cursor, I64(1), "monotonic"))
                    flow.leave_if(builder, builder.icmp_unsigned(">=", claimed, stop), exhausted)
                    builder.call(execute, [self._table(builder, state), worker, builder.add(first, claimed)])
                    builder.atomic_rmw("add", finished, I64(1), "release")
            # After the last launch only the caller has a reason to wait.
            more = builder.icmp_unsigned("<", launch, I64(len(launches) - 1))
            with builder.if_then(builder.or_(more, builder.icmp_unsigned("==", worker, I64(0)))):
                self._wait(builder, finished, count)
        remaining = builder.atomic_rmw("sub", state, I64(1), "acq_rel")
        with builder.if_then(builder.icmp_unsigned("==", remaining, I64(1))):
            intrinsic(builder, "free", VOID, [state])
        builder.ret_void()
        return builder.function

    def _wait(self, builder: ir.IRBuilder, counter: ir.Value, goal: ir.Value) -> None:
        """Spin, but let a worker that has lost its core have this one."""
        with flow.repeated(builder) as reached:
            with flow.counted(builder, I64(0), I64(_SPINS_BEFORE_YIELD)):
                current = builder.load_atomic(counter, "acquire", 8, typ=I64)
                flow.leave_if(builder, builder.icmp_unsigned("==", current, goal), reached)
                if self._isa.is_x86:
                    intrinsic(builder, "llvm.x86.sse2.pause", VOID, [])
            intrinsic(builder, "sched_yield", I32, [])

    def _counter(self, builder: ir.IRBuilder, state: ir.Value, number: ir.Value) -> ir.Value:
        return flow.offset(builder, state, builder.mul(number, I64(CACHE_LINE)))

    def _table(self, builder: ir.IRBuilder, state: ir.Value) -> ir.Value:
        return flow.offset(builder, state, self._counters * CACHE_LINE)

    def _constants(self, name: str, values: Sequence[int]) -> ir.Value:
        variable = ir.GlobalVariable(self._module, ir.ArrayType(I64, len(values)), name)
        variable.initializer = variable.value_type(values)
        variable.linkage, variable.global_constant = "private", True
        return variable
