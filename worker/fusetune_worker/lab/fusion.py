"""One fusion on the bench: its candidates compiled, timed and verified."""

import statistics
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TypeVar

import jax

from fusetune_compiler.backend import Backend, Kernel, Space, Unsupported
from fusetune_compiler.emit import to_stablehlo, with_kernels
from fusetune_compiler.ir.build import results_of
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Module, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.runtime import Function, as_function
from fusetune_schemas.config import Knobs, Verdict
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.timing import Clock, Ratio, Runner, duel, interleave
from fusetune_worker.protocol import Finding, Measurement, Opening
from fusetune_worker.verify.draws import Draw, Inputs
from fusetune_worker.verify.examiner import Examiner
from fusetune_worker.verify.guard import guarded

T = TypeVar("T")

_STOCK_SECONDS = 0.02
_DUEL_SECONDS = 0.08
_ANCHOR_SECONDS = 0.1

_Key = frozenset[tuple[str, int]]


def _key(knobs: Knobs) -> _Key:
    return frozenset(knobs.items())


class Fusion:
    def __init__(
        self,
        body: Graph,
        backend: Backend,
        clock: Clock,
        ranges: Sequence[InputRange] = (),
        in_place: Mapping[int, int] = MappingProxyType({}),
    ) -> None:
        """`in_place` gives, for an output, the input whose buffer it takes. It is timed so."""
        self._body = body
        self._in_place = in_place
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
        (times,) = interleave([self.runner(None)], self._clock, _STOCK_SECONDS)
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
        ratio = duel(self.runner(knobs), self.runner(rival), self._clock, _DUEL_SECONDS)
        return Measurement(verdict=Verdict.TIMED, ratio=ratio)

    def anchor(self, knobs: Knobs) -> Measurement:
        ours, stock = interleave([self.runner(knobs), self.runner(None)], self._clock, _ANCHOR_SECONDS)
        ratio = Ratio.of(ours, stock).median
        return Measurement(verdict=Verdict.TIMED, ratio=ratio, rival_seconds=statistics.median(stock))

    def verify(self, knobs: Knobs) -> Finding:
        self.rest()
        return Examiner(self._body, self._stock, self._inputs).examine(
            guarded(self._body, self.kernel(knobs))
        )

    def rest(self) -> None:
        """Give back the memory of the inputs."""
        self._arguments = None

    def runner(self, knobs: Knobs | None) -> Runner:
        """A candidate, or stock XLA, on typical inputs."""
        if self._arguments is None:
            self._arguments = jax.device_put(self._inputs.draw(Draw.TYPICAL))
        donors = list(self._in_place.values())
        arguments = _first(self._arguments, donors)
        function = self._stock_in_place if knobs is None else self._function(knobs)
        return Runner(function, arguments, frozenset(range(len(donors))))

    @cached_property
    def _stock(self) -> Function:
        return as_function(to_stablehlo(Module(self._body)))

    @cached_property
    def _stock_in_place(self) -> Function:
        return (
            as_function(to_stablehlo(self._donating(self._body.results))) if self._in_place else self._stock
        )

    def _function(self, knobs: Knobs) -> Function:
        if (key := _key(knobs)) not in self._functions:
            body, kernel = self._body, self.kernel(knobs)
            fusion = Node(Op.FUSION, body.parameters, tuple(r.type for r in body.results), regions=(body,))
            module = with_kernels(self._donating(results_of(fusion)), {fingerprint(body): kernel})
            self._functions[key] = as_function(to_stablehlo(module), kernel.objects)
        return self._functions[key]

    def _donating(self, results: Sequence[Node]) -> Module:
        """`jax.jit` pairs results with donated parameters in order, so the pairs go first."""
        parameters = _first(self._body.parameters, list(self._in_place.values()))
        graph = Graph(parameters, _first(results, list(self._in_place)))
        return Module(graph, donated=frozenset(range(len(self._in_place))))


def _first(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    """`items`, with those at `positions` moved to the front."""
    rest = (item for position, item in enumerate(items) if position not in positions)
    return *(items[position] for position in positions), *rest
