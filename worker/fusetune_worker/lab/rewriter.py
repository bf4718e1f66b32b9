"""A module's cuts, and the kernels that go into them."""

from collections.abc import Sequence

from fusetune_compiler import runtime
from fusetune_compiler.backend import Backend
from fusetune_compiler.emit import to_stablehlo, with_kernels
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.passes.pipeline import partitions
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.fusion import Fusion
from fusetune_worker.lab.sites import sites
from fusetune_worker.lab.timing import Clock
from fusetune_worker.protocol import Cut, Plan


class Rewriter:
    def __init__(self, module: Module, backend: Backend, clock: Clock, ranges: Sequence[InputRange]) -> None:
        self.cuts: list[Cut] = []
        self._modules: list[Module] = []
        self._fusions: dict[str, Fusion] = {}
        self._functions: dict[str, runtime.Function] = {}
        for fused, decisions in partitions(module, backend.machine):
            found = list(sites(fused.graph, backend.machine))
            self.cuts.append(Cut(sites=tuple(site for site, _ in found), decisions=tuple(decisions)))
            self._modules.append(fused)
            stated = {fused.graph.parameters[bounds.parameter]: bounds for bounds in ranges}
            for site, node in found:
                own = [
                    stated[operand].model_copy(update={"parameter": index})
                    for index, operand in enumerate(node.operands)
                    if operand in stated
                ]
                if site.fusion.fingerprint not in self._fusions:
                    self._fusions[site.fusion.fingerprint] = Fusion(node.regions[0], backend, clock, own)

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
