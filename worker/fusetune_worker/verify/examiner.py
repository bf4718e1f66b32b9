"""Runs a candidate, stock XLA and the reference on each draw, and judges the candidate."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property, partial

import jax
import jax.numpy as jnp

from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ir.graph import Graph, Module, postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.runtime import as_function
from fusetune_schemas.config import Accuracy
from fusetune_worker.protocol import Finding
from fusetune_worker.verify.draws import GENTLE, HARD, Array, Draw, Inputs, nearby
from fusetune_worker.verify.errors import NOISE, Comparison, Error, compare
from fusetune_worker.verify.reference import NARROWER, WIDER, Widths, narrows, retype

Program = Callable[..., Sequence[jax.Array]]

NEARBY_DRAWS = 8
_INFORMATIVE_ELEMENTS = 32
_F64_OVER_F32_ROUNDING = 2.0**-29
# Both lose NaNs: YNNPACK in large maxima, and the simplifier by making a product with a mask a select.
_STRICT_XLA = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_disable_hlo_passes": "algsimp"}


class WrongResult(Exception):
    """The message says how."""


class Evidence(IntEnum):
    """What a comparison of one output shows."""

    MOSTLY_NAN = 0
    BLANK = 1
    TELLING = 2


class Examiner:
    def __init__(self, graph: Graph, stock: Program, inputs: Inputs, *, whole: bool = False) -> None:
        """Parts of a `whole` module still run under XLA, and may share its faults and give blank results."""
        self._graph = graph
        self._stock = stock
        self._inputs = inputs
        self._whole = whole
        self._reference = _retyped(graph, WIDER)

    def examine(self, candidate: Program, draws: Iterable[Draw] = HARD, seconds: float = math.inf) -> Finding:
        """After `seconds`, draws go on only while some output has shown nothing."""
        deadline = time.monotonic() + seconds
        strict = jax.jit(candidate, compiler_options=_STRICT_XLA)
        evidence = [Evidence.MOSTLY_NAN] * len(self._graph.results)
        accuracy = Accuracy(tuned=0.0, stock=0.0)
        for draw in (*draws, *GENTLE):
            if (draw in GENTLE or time.monotonic() > deadline) and not self._doubt(evidence):
                break
            try:
                comparisons = self._judge(candidate, strict, draw)
            except WrongResult as wrong:
                return Finding(fault=f"on {draw.value}, {wrong}")
            for index, comparison in enumerate(comparisons):
                if (shown := _evidence(comparison)) > evidence[index]:
                    evidence[index] = shown
                    if shown is Evidence.TELLING:
                        accuracy = Accuracy(
                            tuned=max(accuracy.tuned, comparison.norm),
                            stock=max(accuracy.stock, comparison.stock.norm),
                        )
        return Finding(error=accuracy, doubt=self._doubt(evidence))

    def _judge(self, candidate: Program, strict: Program, draw: Draw) -> list[Comparison]:
        """`strict` is the candidate, compiled as the reference is."""
        values = self._inputs.draw(draw)
        arguments = jax.device_put(values)
        # The candidate runs last and alone: were it to write over its inputs, the others would follow it.
        stock, reference = jax.block_until_ready((self._stock(*arguments), self._reference(*arguments)))
        results = candidate(*arguments)
        found = [self._compare(*arrays) for arrays in zip(results, stock, reference, reference, strict=True)]

        # XLA may drop NaNs in what it still runs of a whole module, and not the same ones as in stock.
        if self._whole and any(comparison.lost for comparison in found):
            outputs = zip(found, strict(*arguments), stock, reference, reference, strict=True)
            found = [
                replace(first, lost=min(first.lost, self._compare(*arrays).lost))
                for first, *arrays in outputs
            ]

        allow_rounding = partial(self._allow_rounding, values, results, stock)
        found = allow_rounding(found)

        # Stock may have rounded luckily, or a value may lie on a threshold. Nearby draws show both.
        low, high = list(reference), list(reference)
        for seed in range(NEARBY_DRAWS):
            if not (faulty := [index for index, comparison in enumerate(found) if comparison.fault]):
                break
            errors = self._nearby_errors(values, seed, faulty)
            # Ties lie on thresholds exactly, not by rounding, so they have one right answer.
            others = reference if draw is Draw.TIES else self._nearby_reference(values, seed)
            for index in faulty:
                low[index], high[index] = _stretch(low[index], high[index], others[index])
                again = self._compare(results[index], stock[index], low[index], high[index])
                found[index] = replace(
                    found[index], excess=again.excess, stock=found[index].stock | errors[index]
                )
        for index, comparison in enumerate(allow_rounding(found)):
            if comparison.fault:
                raise WrongResult(f"in output {index}, {comparison.fault}")
        return found

    def _allow_rounding(
        self,
        values: list[Array],
        results: Sequence[jax.Array],
        stock: Sequence[jax.Array],
        found: list[Comparison],
    ) -> list[Comparison]:
        """XLA sometimes skips a rounding that the graph asks for. To round there is no fault."""
        if not any(comparison.fault for comparison in found) or not self._rounding:
            return found

        def reconsider(
            first: Comparison, result: jax.Array, theirs: jax.Array, written: jax.Array
        ) -> Comparison:
            if not first.fault:
                return first
            again = replace(first, excess=self._compare(result, theirs, written, written).excess)
            return first if again.fault else again

        return list(map(reconsider, found, results, stock, self._rounding(*values)))

    def _compare(self, result: jax.Array, stock: jax.Array, low: jax.Array, high: jax.Array) -> Comparison:
        return compare(result, stock, low, high, whole=self._whole)

    def _nearby_errors(self, values: list[Array], seed: int, outputs: Iterable[int]) -> dict[int, Error]:
        """Stock's errors on inputs that round differently."""
        arguments = jax.device_put([nearby(value, seed) for value in values])
        stock, reference = self._stock(*arguments), self._reference(*arguments)
        narrow = self._narrow(*arguments) if self._narrow else None

        def error(results: Sequence[jax.Array], index: int) -> Error:
            return self._compare(results[index], results[index], reference[index], reference[index]).stock

        if narrow is None:
            return {index: error(stock, index) for index in outputs}
        # No float is wider than f64, so its rounding errors are estimated from those of f32.
        return {i: error(stock, i) | error(narrow, i).scaled(_F64_OVER_F32_ROUNDING) for i in outputs}

    def _nearby_reference(self, values: list[Array], seed: int) -> Sequence[jax.Array]:
        types = (parameter.dtype.computed_as for parameter in self._graph.parameters)
        return self._reference(*(nearby(value, seed, t) for value, t in zip(values, types, strict=True)))

    @cached_property
    def _narrow(self) -> Program | None:
        has_f64 = any(tensor.dtype is DType.F64 for node in self._graph.nodes for tensor in node.types)
        return _retyped(self._graph, NARROWER) if has_f64 else None

    @cached_property
    def _rounding(self) -> Program | None:
        return _retyped(self._graph, WIDER, rounding=True) if any(map(narrows, self._graph.nodes)) else None

    def _doubt(self, evidence: Sequence[Evidence]) -> str:
        varying = {index: evidence[index] for index in self._varying_outputs}
        enough = Evidence.BLANK if self._whole and Evidence.TELLING in varying.values() else Evidence.TELLING
        for index, shown in varying.items():
            if shown < enough:
                what = "mostly NaN" if shown is Evidence.MOSTLY_NAN else "mostly zero, infinite or noise"
                return f"Output {index} is {what} on all the inputs drawn, so no kernel can be verified"
        return ""

    @cached_property
    def _varying_outputs(self) -> list[int]:
        """Those that the inputs reach. Any one draw says all there is to say of the others."""
        reached = set()
        for node in postorder(self._graph.results, lambda node: node.operands):
            if node.op is Op.PARAMETER or any(operand in reached for operand in node.operands):
                reached.add(node)
        return [index for index, node in enumerate(self._graph.results) if node in reached and node.type.size]


def _retyped(graph: Graph, widths: Widths, *, rounding: bool = False) -> Program:
    """`graph` in other floats. It converts its arguments to them."""
    changed = retype(graph, widths, rounding=rounding)
    function = as_function(to_stablehlo(Module(changed)))

    def run(*arguments: jax.Array) -> Sequence[jax.Array]:
        return function(
            *(a.astype(p.dtype.numpy) for a, p in zip(arguments, changed.parameters, strict=True))
        )

    return jax.jit(run, compiler_options=_STRICT_XLA)


def _stretch(low: jax.Array, high: jax.Array, other: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Bounds that hold `other` too, where both they and it are finite."""
    other = jnp.where(jnp.isfinite(other) & jnp.isfinite(low), other, low)
    return jnp.minimum(low, other), jnp.maximum(high, other)


def _evidence(comparison: Comparison) -> Evidence:
    if comparison.undefined > comparison.size / 2:
        return Evidence.MOSTLY_NAN
    needed = min(math.ceil(comparison.size / 4), _INFORMATIVE_ELEMENTS)
    telling = comparison.informative >= needed and comparison.stock.norm <= NOISE
    return Evidence.TELLING if telling else Evidence.BLANK
