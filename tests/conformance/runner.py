"""Holds a back end to the reference: every op goes through its kernels, all over its search space."""

import os
import random
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from fusetune_compiler.backend import Backend, Unsupported
from fusetune_compiler.emit import with_kernels
from fusetune_compiler.ir.build import results_of
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, get, postorder
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import everywhere
from fusetune_compiler.passes.fusion.outline import outline, replaced
from fusetune_compiler.passes.pipeline import optimise
from fusetune_compiler.tiles.formula import refusal
from tests.compiler.helpers import run
from tests.conformance.reference import Reference, fault

WALKS = int(os.environ.get("CONFORMANCE_WALKS", "1"))
"""Random walks through each fusion's search space. Raise it to look further."""
_NOT_WORK = (Op.PARAMETER, Op.CONSTANT, Op.GET, Op.FUSION, Op.WHILE)


@dataclass(frozen=True)
class Device:
    backend: Backend
    execute: Callable
    """`execute(kernel, inputs, buffers, aliases)` runs a kernel once, and gives its outputs as arrays.

    `buffers` has an array for each output and then each scratch buffer, which is what that memory holds
    beforehand. `aliases` gives, for some outputs, the input whose memory they take instead. It must fail if
    the kernel writes anywhere else.
    """
    reference: Reference = field(default_factory=Reference)
    """It knows the liberties that the back end takes."""


def check(case, device, walks=WALKS, *, whole=True):
    """Run the case as the passes cut it and, if `whole` and it can be, as one fusion."""
    module, arrays = case.module(), case.arrays()
    expected = device.reference(module.graph, arrays)
    for each in expected:
        assert each.open.mean() < 0.25, "rounding leaves too much of this case's result open"
    graphs = [forced(optimise(module, device.backend.machine)[0]).graph]
    if whole and all(node.op not in (Op.WHILE, Op.SCATTER) for node in module.graph.nodes):
        graphs.append(as_one_fusion(module.graph))
    examiner = Examiner(device, random.Random(case.name), walks)
    for graph in graphs:
        assert not (left := left_to_xla(graph)), f"{left} would be left to XLA"
        results = replace(device.reference, fusion=examiner)(graph, arrays)
        assert not (reason := fault([each.value for each in results], expected)), reason


def as_one_fusion(graph):
    members = {node for node in graph.nodes if not refusal(node)}
    computed = [node for node in dict.fromkeys(graph.results) if node in members]
    if not computed:
        return graph
    values = dict(zip(computed, results_of(outline(computed, members)), strict=True))
    return Graph(graph.parameters, tuple(values.get(node, node) for node in graph.results))


def forced(module):
    """`module` with a fusion around each op that the passes found too small for one."""

    def rewrite(graph):
        def alone(node):
            whole = node.operands[0] if node.op is Op.GET else node
            members = {node, *postorder([whole], lambda each: [o for o in each.operands if _is_free(o)])}
            return get(outline([node], members), 0)

        left = (node for node in graph.nodes if node.op is not Op.CONSTANT and not refusal(node))
        return replaced(graph, {node: alone(node) for node in left if not isinstance(node.result, tuple)})

    return replace(module, graph=everywhere(module.graph, rewrite).graph)


def _is_free(node):
    """A reduction must see its initial values and its iota."""
    return node.op in (Op.CONSTANT, Op.IOTA, Op.BROADCAST) and not refusal(node)


def nodes(graph):
    """Those in loops too."""
    for node in graph.nodes:
        yield node
        for region in node.regions if node.op is Op.WHILE else ():
            yield from nodes(region)


def left_to_xla(graph):
    return [node for node in nodes(graph) if node.op not in _NOT_WORK]


def through_xla(module, kernels, arrays):
    """As users run them, so that kernels write over donated and carried buffers."""
    objects = {target: code for kernel in kernels.values() for target, code in kernel.objects.items()}
    with warnings.catch_warnings(action="ignore"):  # Of donated buffers that no result can take.
        return run(with_kernels(module, kernels), *arrays, objects=objects)


def wander(space, knobs, chance, steps):
    for _ in range(steps):
        knobs = chance.choice([*space.neighbours(knobs)] or [knobs])
    return knobs


class Examiner:
    """Computes a fusion with its first seed. The first time, it checks the others and some random walks."""

    def __init__(self, device, chance, walks):
        self._device = device
        self.chance = chance
        self._walks = walks
        self.kernels = {}

    def __call__(self, body, arrays):
        if (key := fingerprint(body)) not in self.kernels:
            expected = self._device.reference(body, arrays)
            for knobs, kernel in self.candidates(self._device.backend.space(body)):
                try:
                    self._examine(body, kernel, arrays, expected)
                except AssertionError as error:
                    raise AssertionError(f"{error}\n{knobs}\n{kernel.source}") from None
                self.kernels.setdefault(key, kernel)
        return self._run(body, self.kernels[key], arrays)

    def candidates(self, space):
        first, *others = seeds = space.seeds()
        yield first, space.compile(first)
        walked = [
            wander(space, self.chance.choice(seeds), self.chance, 2 + n % 5) for n in range(self._walks)
        ]
        for knobs in (*others, *walked):
            with suppress(Unsupported):
                yield knobs, space.compile(knobs)

    def _examine(self, body, kernel, arrays, expected):
        first = self._run(body, kernel, arrays)
        assert not (reason := fault(first, expected)), reason
        aliases = {}
        for output, source in self.chance.sample(sorted(kernel.in_place), len(kernel.in_place)):
            if output not in aliases and source not in aliases.values():
                aliases[output] = source
        second = self._run(body, kernel, arrays, aliases, poison=0)
        assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True)), (
            f"a second run, with other poison and with {aliases} in place, gives other bits"
        )

    def _run(self, body, kernel, arrays, aliases=(), poison=0xFF):
        """Bytes of 0xFF are a NaN of every float type."""
        types = [*(result.type for result in body.results), *kernel.scratch]
        buffers = [np.full(t.bytes, poison, np.uint8).view(t.dtype.numpy).reshape(t.shape) for t in types]
        return self._device.execute(kernel, arrays, buffers, {**dict(aliases), **kernel.updates})
