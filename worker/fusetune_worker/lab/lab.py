"""Does what `protocol.Lab` promises."""

from collections.abc import Callable
from functools import cached_property

import jax

from fusetune_compiler import archive as archives
from fusetune_compiler import runtime, stablehlo
from fusetune_compiler.backend import Backend
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_schemas.config import Knobs, TunedConfig
from fusetune_schemas.options import InputRange
from fusetune_schemas.target import Platform, Target
from fusetune_worker.lab import admission, calibration
from fusetune_worker.lab.gpu_clock import GpuClock
from fusetune_worker.lab.rewriter import Rewriter
from fusetune_worker.lab.timing import Clock, elapsed, steady_allocator
from fusetune_worker.lab.whole import Whole
from fusetune_worker.protocol import Baseline, Cut, Finding, Identity, Measurement, Opening, Peaks, Plan, Race


def device_works() -> bool:
    """After an illegal access, CUDA fails every call that the process makes."""
    try:
        return bool(jax.device_put(1) + 1)
    except jax.errors.JaxRuntimeError:
        return False


class Lab:
    def __init__(self, open_backend: Callable[[Target], Backend]) -> None:
        self._open_backend = open_backend
        jax.config.update("jax_enable_x64", True)

    def attach(self, target: Target) -> None:
        jax.devices()
        self._platform, self._backend = target.platform, self._open_backend(target)
        self._peaks = calibration.stated(self._backend.machine)
        # This times fusions. Whole modules are judged by elapsed time, as their users see them.
        self._clock: Clock = GpuClock() if target.platform is Platform.CUDA else elapsed

    def ingest(self, module: bytes, ranges: tuple[InputRange, ...], memory_bytes: int) -> Identity:
        read = ingest(module)
        admission.check_ranges(read.graph, ranges)
        admission.check_memory(read.graph, 0, memory_bytes)
        self._whole, self._ranges, self._memory_bytes = Whole(read, elapsed, ranges), ranges, memory_bytes
        self._loosened: tuple[str, ...] = ()
        vars(self).pop("_first_rewriter", None)
        return Identity(name=read.name, fingerprint=fingerprint(read))

    def calibrate(self) -> Peaks:
        # A GPU's figures are those of its data sheet. A CPU's are a guess.
        return self._peaks if self._platform is Platform.CUDA else calibration.measured(self._backend)

    def assume(self, peaks: Peaks) -> None:
        self._peaks = peaks

    def partition(self) -> tuple[Cut, ...]:
        return tuple(self._rewriter.cuts)

    def loosen(self, fusions: tuple[str, ...]) -> None:
        self._loosened = fusions

    def compile_stock(self) -> None:
        scratch_bytes, _ = self._whole.memory(self._whole.stock)
        admission.check_memory(self._whole.module.graph, scratch_bytes, self._memory_bytes)

    def run_stock(self) -> None:
        self._whole.runner(self._whole.stock)()

    def time_stock(self) -> Baseline:
        steady_allocator()
        return self._whole.time_stock(self._clock)

    def open(self, fusion: str) -> Opening:
        return self._rewriter.fusion(fusion).open()

    def neighbours(self, fusion: str, knobs: Knobs) -> tuple[Knobs, ...]:
        return tuple(self._rewriter.fusion(fusion).space.neighbours(knobs))

    def measure(self, fusion: str, knobs: Knobs, rival: Knobs | None) -> Measurement:
        return self._rewriter.fusion(fusion).measure(knobs, rival)

    def anchor(self, fusion: str, knobs: Knobs) -> Measurement:
        return self._rewriter.fusion(fusion).anchor(knobs)

    def verify(self, fusion: str, knobs: Knobs) -> Finding:
        return self._rewriter.fusion(fusion).verify(knobs)

    def launches(self, fusion: str, knobs: Knobs) -> int:
        return self._rewriter.fusion(fusion).kernel(knobs).launches

    def compare(self, plan: Plan, rival: Plan) -> float:
        return self._whole.compare(self._rewriter.function(plan), self._rewriter.function(rival))

    def pack(self, plan: Plan | None, config: TunedConfig) -> bytes:
        if plan is None:
            return archives.write(config, to_stablehlo(self._whole.module), {}, {})
        return archives.write(config, *self._rewriter.rewrite(plan))

    def relabel(self, archive: bytes, config: TunedConfig) -> bytes:
        old = archives.read(archive)
        return archives.write(config, str(stablehlo.parse(old.stablehlo)), old.objects, old.sources)

    def check(self, archive: bytes) -> Finding:
        return self._whole.check(runtime.load(archive))

    def race(self, archive: bytes | None) -> Race:
        return self._whole.race(runtime.load(archive) if archive else None)

    @property
    def _rewriter(self) -> Rewriter:
        """Cuts are made on first use, so a sandbox that only times the result makes none."""
        rewriter = self._first_rewriter
        if self._loosened and len(rewriter.cuts) == 1:
            rewriter.recut(frozenset(self._loosened))
        return rewriter

    @cached_property
    def _first_rewriter(self) -> Rewriter:
        steady_allocator()
        return Rewriter(self._whole.module, self._backend, self._peaks, self._clock, self._ranges)
