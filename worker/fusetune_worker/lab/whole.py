"""A whole module on the bench: stock against rewritten."""

import math
from collections.abc import Sequence
from functools import cached_property

import jax

from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ir.effects import is_pure
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.runtime import Function, as_function
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.sites import may_not_end
from fusetune_worker.lab.timing import Clock, Ratio, Runner, duel, interleave, summarise
from fusetune_worker.protocol import Baseline, Finding, Race
from fusetune_worker.verify.draws import HARD, Draw, Inputs
from fusetune_worker.verify.examiner import Examiner, Program

_STOCK_SECONDS = 0.05
_DUEL_SECONDS = 0.25
_RACE_SECONDS = 1.5
_RACE_BURST_SECONDS = 0.015
_HARD_DRAW_SECONDS = 20.0


class Whole:
    def __init__(self, module: Module, clock: Clock, ranges: Sequence[InputRange]) -> None:
        self.module = module
        self._clock = clock
        self._inputs = Inputs.of(module.graph, ranges, confined=True)

    @cached_property
    def stock(self) -> jax.stages.Wrapped:
        return self._jit(as_function(to_stablehlo(self.module)))

    def runner(self, function: Function) -> Runner:
        return Runner(function, self._arguments, self.module.donated)

    def memory(self, function: jax.stages.Wrapped) -> tuple[int, int]:
        """The bytes of scratch that a call takes, and its bytes in all. This compiles the function."""
        shapes = (jax.ShapeDtypeStruct(node.shape, node.dtype.numpy) for node in self.module.graph.parameters)
        use = function.lower(*shapes).compile().memory_analysis()
        assert use is not None
        signature = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return use.temp_size_in_bytes, use.temp_size_in_bytes + signature

    def time_stock(self, fusion_clock: Clock) -> Baseline:
        idle = Runner(jax.jit(lambda flag: [~flag]), [jax.device_put(True)])
        (times,) = interleave([self.runner(self.stock)], self._clock, _STOCK_SECONDS)
        (idle_times,) = interleave([idle], fusion_clock, 0.0)
        return Baseline(seconds=min(times), dispatch_seconds=min(idle_times))

    def compare(self, function: Function, rival: Function) -> float:
        return duel(self.runner(function), self.runner(rival), self._clock, _DUEL_SECONDS)

    def check(self, tuned: Function) -> Finding:
        if not all(map(is_pure, self.module.graph.nodes)):
            return Finding(doubt="The module's results are random, so no kernel can be verified in it")
        # A loop that runs until it converges might never do so on hard inputs.
        draws = (Draw.TYPICAL,) if may_not_end(self.module.graph) else HARD
        return self._examiner.examine(self._sparing(tuned), draws, _HARD_DRAW_SECONDS)

    def race(self, tuned: Function | None) -> Race:
        functions = [self.stock, self.stock, self._jit(tuned)] if tuned else [self.stock]
        peaks = [self.memory(function)[1] for function in functions[-2:]]
        seconds = _RACE_SECONDS if tuned else _DUEL_SECONDS
        runners = [self.runner(function) for function in functions]
        times = interleave(runners, self._clock, seconds, burst_seconds=_RACE_BURST_SECONDS)
        control = Ratio.of(times[1 if tuned else 0], times[0])
        return Race(
            stock=summarise(times[0]),
            tuned=summarise(times[-1]),
            noise=abs(math.log(control.median)) + control.uncertainty,
            stock_peak_bytes=peaks[0],
            tuned_peak_bytes=peaks[-1],
        )

    @cached_property
    def _arguments(self) -> Sequence[jax.Array]:
        arguments: Sequence[jax.Array] = jax.device_put(self._inputs.draw(Draw.TYPICAL))
        return arguments

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(self.module.graph, self._sparing(self.stock), self._inputs, whole=True)

    def _jit(self, function: Function) -> jax.stages.Wrapped:
        return jax.jit(function, donate_argnums=sorted(self.module.donated))

    def _sparing(self, function: Function) -> Program:
        """`function`, donating copies of its arguments."""
        return lambda *arguments: Runner(function, arguments, self.module.donated)()
