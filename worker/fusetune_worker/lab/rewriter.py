"""A module's cuts, and the kernels that go into them."""

from collections.abc import Container, Sequence
from dataclasses import replace

from fusetune_compiler import runtime
from fusetune_compiler.backend import Backend
from fusetune_compiler.emit import to_stablehlo, with_kernels
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.graph import Graph, Module, Node
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.base import everywhere
from fusetune_compiler.passes.pipeline import optimise
from fusetune_schemas.config import Decision
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.calibration import calibrated, roofline
from fusetune_worker.lab.fusion import Fusion
from fusetune_worker.lab.sites import sites
from fusetune_worker.lab.timing import Clock
from fusetune_worker.protocol import Cut, Peaks, Plan, Site


class Rewriter:
    def __init__(
        self, module: Module, backend: Backend, peaks: Peaks, clock: Clock, ranges: Sequence[InputRange]
    ) -> None:
        self.cuts: list[Cut] = []
        self._backend, self._peaks, self._clock, self._ranges = backend, peaks, clock, ranges
        self._machine = calibrated(backend.machine, peaks)
        self._modules: list[Module] = []
        self._fusions: dict[str, Fusion] = {}
        self._rooflines: dict[str, float] = {}
        self._functions: dict[str, runtime.Function] = {}
        self._add(*optimise(module, self._machine))

    def recut(self, fusions: Container[str]) -> None:
        """Add a cut that leaves the dots of these fusions to XLA, and fuses anew what surrounds them."""
        first = self._modules[0]
        opened = everywhere(first.graph, lambda region: _dissolved(region, fusions)).graph
        fused, decisions = optimise(replace(first, graph=opened), replace(self._machine, fuses_dots=False))
        self._add(fused, (*self.cuts[0].decisions, *decisions))

    def fusion(self, wanted: str) -> Fusion:
        for name, fusion in self._fusions.items():
            if name != wanted:
                fusion.rest()
        return self._fusions[wanted]

    def rewrite(self, plan: Plan) -> tuple[str, dict[str, bytes], dict[str, str]]:
        """The plan's StableHLO, its native code and its sources."""
        kernels = {name: self.fusion(name).kernel(knobs) for name, knobs in plan.kernels.items()}
        return (
            to_stablehlo(with_kernels(self._modules[plan.cut], kernels)),
            {target: code for kernel in kernels.values() for target, code in kernel.objects.items()},
            {name: kernel.source for name, kernel in kernels.items()},
        )

    def function(self, plan: Plan) -> runtime.Function:
        if (key := plan.model_dump_json()) not in self._functions:
            self._functions[key] = runtime.as_function(*self.rewrite(plan)[:2])
        return self._functions[key]

    def _add(self, fused: Module, decisions: tuple[Decision, ...]) -> None:
        stated = {fused.graph.parameters[bounds.parameter]: bounds for bounds in self._ranges}
        found: list[Site] = []
        for site, node in sites(fused.graph, self._machine, fused.aliases):
            name, body = site.fusion.fingerprint, node.regions[0]
            if name not in self._fusions:
                ranges = [
                    stated[operand].model_copy(update={"parameter": index})
                    for index, operand in enumerate(node.operands)
                    if operand in stated
                ]
                self._fusions[name] = Fusion(body, self._backend, self._clock, ranges, site.in_place)
                self._rooflines[name] = roofline(body, self._peaks)
            outline = site.fusion.model_copy(update={"roofline_seconds": self._rooflines[name]})
            found.append(site.model_copy(update={"fusion": outline}))
        self.cuts.append(Cut(sites=tuple(found), decisions=decisions))
        self._modules.append(fused)


def _dissolved(graph: Graph, fusions: Container[str]) -> Graph:
    """`graph` with the ops of these fusions in their place."""
    results: dict[Node, tuple[Node, ...]] = {}

    def inline(node: Node) -> Node:
        if node.op is Op.FUSION and fingerprint(node.regions[0]) in fusions:
            results[node] = node.regions[0].apply(node.operands)
        elif node.op is Op.GET and node.operands[0] in results:
            return results[node.operands[0]][int(node["index"])]
        return node

    return graph.rewrite(inline)
