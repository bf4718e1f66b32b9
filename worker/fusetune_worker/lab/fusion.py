"""One fusion on the bench: its candidates compiled, timed and verified."""

import statistics
from collections.abc import Sequence
from functools import cached_property

import jax

from fusetune_compiler.backend import Backend, Kernel, Space, Unsupported
from fusetune_compiler.emit import call_kernel, to_stablehlo
from fusetune_compiler.ir.graph import Graph, Module
from fusetune_compiler.runtime import Function, as_function
from fusetune_schemas.config import Knobs, Verdict
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.timing import Clock, Runner, duel, interleave
from fusetune_worker.protocol import Finding, Measurement, Opening
from fusetune_worker.verify.draws import Draw, Inputs
from fusetune_worker.verify.examiner import Examiner
from fusetune_worker.verify.guard import guarded

_STOCK_SECONDS = 0.02
_DUEL_SECONDS = 0.08

_Key = frozenset[tuple[str, int]]


def _key(knobs: Knobs) -> _Key:
    return frozenset(knobs.items())


class Fusion:
    def __init__(self, body: Graph, backend: Backend, clock: Clock, ranges: Sequence[InputRange]) -> None:
        self._body = body
        self._backend = backend
        self._clock = clock
        self._inputs = Inputs.of(body, ranges)
        self._kernels: dict[_Key, Kernel] = {}
        self._functions: dict[_Key, Function] = {}
        self._arguments: list[jax.Array] | None = None

    def open(self) -> Opening:
        try:
            seeds = tuple(self.space.seeds())
        except Unsupported as unsupported:
            return Opening(reason=str(unsupported))
        (times,) = interleave([self._runner(None)], self._clock, _STOCK_SECONDS)
        return Opening(seeds=seeds, stock_seconds=statistics.median(times))

    @cached_property
    def space(self) -> Space:
        return self._backend.space(self._body)

    def kernel(self, knobs: Knobs) -> Kernel:
        if (key := _key(knobs)) not in self._kernels:
            self._kernels[key] = self.space.compile(knobs)
        return self._kernels[key]

    def measure(self, knobs: Knobs, rival: Knobs | None) -> Measurement:
        earlier = [self._kernels[key] for key in self._functions if key != _key(knobs)]
        try:
            kernel = self.kernel(knobs)
        except Unsupported as unsupported:
            return Measurement(verdict=Verdict.PRUNED, reason=str(unsupported))
        if any((other.calls, other.objects) == (kernel.calls, kernel.objects) for other in earlier):
            return Measurement(verdict=Verdict.PRUNED, reason="Its code is that of an earlier candidate")
        ratio = duel(self._runner(knobs), self._runner(rival), self._clock, _DUEL_SECONDS)
        return Measurement(verdict=Verdict.TIMED, ratio=ratio)

    def verify(self, knobs: Knobs) -> Finding:
        self.rest()
        return Examiner(self._body, self._stock, self._inputs).examine(
            guarded(self._body, self.kernel(knobs))
        )

    def rest(self) -> None:
        """Give back the memory of the inputs."""
        self._arguments = None

    @cached_property
    def _stock(self) -> Function:
        return as_function(to_stablehlo(Module(self._body)))

    def _runner(self, knobs: Knobs | None) -> Runner:
        if self._arguments is None:
            self._arguments = jax.device_put(self._inputs.draw(Draw.TYPICAL))
        if knobs is None:
            return Runner(self._stock, self._arguments)
        kernel, key = self.kernel(knobs), _key(knobs)
        if key not in self._functions:
            parameters = self._body.parameters
            results = call_kernel(kernel, parameters, [result.type for result in self._body.results], {})
            self._functions[key] = as_function(
                to_stablehlo(Module(Graph(parameters, results))), kernel.objects
            )
        return Runner(self._functions[key], self._arguments)
