"""One random graph, through the passes and our kernels, against the reference."""

import faulthandler
import multiprocessing
import random
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from unittest import mock

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cpu import candidates, pipelining, schedule, slabs
from fusetune_compiler.cpu.knobs import Schedule
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.printer import show
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.pipeline import optimise
from fusetune_compiler.tiles.formula import refusal
from tests.conformance import cpu
from tests.conformance.reference import Reference, fault
from tests.conformance.runner import Examiner, as_one_fusion, forced, nodes, through_xla

_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    kind: str = ""
    """Empty if all is well. Faults with one cause are mostly of one kind."""
    report: str = ""
    kernels: int = 0
    refused: tuple[str, ...] = ()
    """Why the back end left fusions to XLA."""


class Isolated:
    """Runs trials in another process, so that one which crashes or hangs is a fault like any other."""

    def __init__(self):
        self._pool = None

    def __call__(self, recipe):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool.submit(_watched, recipe).result()
        except BrokenProcessPool:
            self.close()
            return Outcome(
                "crash or hang", f"{show(recipe.cook()[0])}\nThe process's last words are on stderr."
            )

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _watched(recipe):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_SECONDS, exit=True)
    try:
        return trial(recipe)
    except Exception as error:
        last = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if "site-packages" not in frame.filename
        ][-1]
        kind = f"{type(error).__name__} in {last.name}, line {last.lineno}"
        return Outcome(kind, f"{show(recipe.cook()[0])}\n{traceback.format_exc()}")
    finally:
        faulthandler.cancel_dump_traceback_later()


class _Leaper(Examiner):
    """Tries one candidate for each fusion: the seed, or a point that is many steps from it."""

    def candidates(self, space):
        seed = self.chance.choice(space.seeds())
        far = Schedule(**seed)
        for _ in range(self.chance.choice([0, 5, 20, 40])):
            # `neighbours` would lower every one of these, which takes far longer than the rest of a trial.
            far = self.chance.choice(list(space.steps(far)))
        try:
            return [(far, space.compile(asdict(far)))]
        except Unsupported:
            return [(seed, space.compile(seed))]


def trial(recipe):
    module, arrays = recipe.cook()
    verify(module.graph)
    chance = random.Random(recipe.seed)
    device = cpu.device(chance.choice([cpu.HOST, cpu.HOST, cpu.AVX2]), threads=chance.choice([1, 2, 3, 8]))
    examiner = _Leaper(device, chance, walks=0)
    expected = Reference()(module.graph, arrays)
    refused = []

    def fusion(body, operands):
        try:
            return examiner(body, operands)
        except Unsupported as reason:
            refused.append(f"refused, as {reason}")
            return [
                each.value.astype(node.dtype.numpy)
                for each, node in zip(Reference()(body, operands), body.results, strict=True)
            ]

    cut = forced(optimise(module, device.backend.machine)[0])
    verify(cut.graph)
    graphs = [cut.graph]
    # No pass would fuse a chain of convolutions, whose code grows with the product of their windows.
    is_short = sum(node.op is Op.CONVOLUTION for node in module.graph.nodes) <= 2
    if is_short and all(node.op is Op.PARAMETER or not refusal(node) for node in module.graph.nodes):
        graphs.append(as_one_fusion(module.graph))
    with ExitStack() as stack:
        if chance.random() < 0.6:
            # Small tensors then get the programs, splits and threads that large ones do.
            stack.enter_context(mock.patch.object(candidates, "ONE_THREAD", chance.choice([16, 1024])))
            stack.enter_context(mock.patch.object(schedule, "LEAST_WORK", 16))
            stack.enter_context(mock.patch.multiple(candidates, UNCACHED=0, _LONG_COLUMN=0))
            stack.enter_context(mock.patch.multiple(slabs, _LARGE_BYTES=0, _LEAST_TILES=2))
            stack.enter_context(mock.patch.object(pipelining, "_LEAST_ROWS", 2))
        for graph in graphs:
            results = Reference(fusion=fusion)(graph, arrays)
            assert not (reason := fault([each.value for each in results], expected)), (
                f"{reason}\n{show(graph)}"
            )
    if not refused and (module.donated or any(node.op is Op.WHILE for node in nodes(cut.graph))):
        results = through_xla(cut, examiner.kernels, arrays)
        assert not (reason := fault(results, expected)), f"{reason}\n{show(cut)}"
    return Outcome(kernels=len(examiner.kernels), refused=tuple(refused))
