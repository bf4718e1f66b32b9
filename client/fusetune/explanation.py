"""What the compiler would do with a module."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fusetune_schemas.base import Schema
from fusetune_schemas.config import Decision, FusionConfig, Knobs
from fusetune_schemas.errors import ErrorCode
from fusetune_schemas.target import Platform, Target
from fusetune_worker.devices import memory_limit
from fusetune_worker.remote import refusing
from fusetune_worker.sandbox.process import Limits, Sandbox
from fusetune_worker.sandbox.server import serve
from fusetune_worker.tuning import READ_SECONDS, seconds_for_size

if TYPE_CHECKING:
    from fusetune_compiler.backend import Backend
    from fusetune_compiler.ir.graph import Graph

_SECONDS = 600.0
_GPUS = {"a100": ("NVIDIA A100", "sm_80", 108), "h100": ("NVIDIA H100", "sm_90", 132)}


class Access(Schema):
    """Which elements of a parameter one element of a result reads. Names are those of the printed graph."""

    result: str
    parameter: str
    map: str


class ExplainedFusion(Schema):
    outline: FusionConfig
    graph: str
    accesses: tuple[Access, ...]
    knobs: Knobs = {}  # noqa: RUF012
    refusal: str = ""
    """Why the back end has no kernel for it."""
    source: str = ""


class Explanation(Schema):
    name: str
    fingerprint: str
    device: str
    fusions: tuple[ExplainedFusion, ...]
    unfused: dict[str, int]
    """How many of each op stand outside every fusion."""
    decisions: tuple[Decision, ...]


def explain(module: bytes, hardware: str, with_source: bool) -> Explanation:
    """`hardware` is "cpu", for this machine's, or the name of a GPU."""
    memory = memory_limit()
    with Sandbox(__name__, {"JAX_PLATFORMS": "cpu"}) as sandbox:
        with refusing(ErrorCode.INVALID_MODULE, "Reading the module"):
            sandbox.call(_Explainer.read, (module,), Limits(READ_SECONDS + seconds_for_size(module), memory))
        with refusing(ErrorCode.INTERNAL, "Fusing the module"):
            return sandbox.call(_Explainer.explain, (hardware, with_source), Limits(_SECONDS, memory))


class _Explainer:
    """Runs in a sandbox, as XLA's parsers can abort. Only there is the compiler imported."""

    def read(self, module: bytes) -> None:
        from fusetune_compiler.ingest import ingest

        self._module = ingest(module)

    def explain(self, hardware: str, with_source: bool) -> Explanation:
        from fusetune_compiler.backends import open_backend
        from fusetune_compiler.ir.fingerprint import fingerprint
        from fusetune_compiler.passes.pipeline import optimise
        from fusetune_worker.lab.sites import sites

        target = _target(hardware)
        backend = open_backend(target)
        fused, decisions = optimise(self._module, backend.machine)
        distinct: dict[str, ExplainedFusion] = {}
        fusions = []
        for site, node in sites(fused.graph, backend.machine):
            outline = site.fusion
            if outline.fingerprint not in distinct:
                distinct[outline.fingerprint] = _fusion(outline, node.regions[0], backend, with_source)
            fusions.append(distinct[outline.fingerprint].model_copy(update={"outline": outline}))
        return Explanation(
            name=self._module.name,
            fingerprint=fingerprint(self._module),
            device=target.device,
            fusions=tuple(fusions),
            unfused=dict(Counter(_unfused(fused.graph)).most_common()),
            decisions=decisions,
        )


def _target(hardware: str) -> Target:
    from fusetune_compiler.backends import local_targets

    if hardware not in _GPUS:
        return local_targets()[0]
    device, architecture, threads = _GPUS[hardware]
    return Target(
        platform=Platform.CUDA, device=device, jaxlib="", architecture=architecture, threads=threads
    )


def _fusion(outline: FusionConfig, body: "Graph", backend: "Backend", with_source: bool) -> ExplainedFusion:
    from fusetune_compiler.backend import Unsupported
    from fusetune_compiler.indexing.fusion import accesses
    from fusetune_compiler.ir.printer import show

    names = {node: f"%{number}" for number, node in enumerate(body.nodes)}
    reached = {result: accesses(result) for result in body.results}
    maps = tuple(
        Access(result=names[result], parameter=names[parameter], map=str(each))
        for result in reached
        for parameter in body.parameters
        for each in reached[result].get(parameter, ())
    )
    explained = ExplainedFusion(outline=outline, graph=show(body), accesses=maps)
    try:
        space = backend.space(body)
        knobs = space.seeds()[0]
        source = space.compile(knobs).source if with_source else ""
    except Unsupported as refusal:
        return explained.model_copy(update={"refusal": str(refusal)})
    return explained.model_copy(update={"knobs": knobs, "source": source})


def _unfused(graph: "Graph") -> Iterator[str]:
    from fusetune_compiler.ir.ops import Op

    for node in graph.nodes:
        if node.op in (Op.WHILE, Op.CASE):
            for region in node.regions:
                yield from _unfused(region)
        elif node.op not in (Op.PARAMETER, Op.CONSTANT, Op.GET, Op.FUSION):
            yield node["name"].partition(".")[2] if node.op is Op.OPAQUE else str(node.op)


if __name__ == "__main__":
    serve(_Explainer())
