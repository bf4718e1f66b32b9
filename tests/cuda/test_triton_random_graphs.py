"""Random graphs at random points of the search space. `CUDA_GRAPHS=2000` looks much further."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda import backend, schedule
from fusetune_compiler.ir.printer import show
from tests.conformance.reference import fault
from tests.conformance.runner import Device, Examiner, as_one_fusion, forced
from tests.cuda import interpreter
from tests.cuda.helpers import REFERENCE, SMALL, compiling
from tests.differential.campaign import generate

# Small tensors then get the loops, splits and programs that large ones do.
_KNOBS = {
    "tile": (64, 512),
    "warps": (1, 4),
    "run": (16, 512),
    "column": (8, 1024),
    "stages": (1, 3),
    "rows": (16, 64),
    "columns": (16, 64),
    "depth": (16, 64),
    "swap": (0, 1),
    "splits": (1, 4),
    "resident": (0, 1),
    "backwards": (0, 1),
    "patch": (0, 2),
    "piece": (0, 64),
}


class Leaper(Examiner):
    def candidates(self, space):
        first = space.seeds()[0]
        yield first, space.compile(first)
        knobs = {**first, **{name: self.chance.choice(values) for name, values in _KNOBS.items()}}
        with suppress(Unsupported):
            yield knobs, space.compile(knobs)


@pytest.mark.parametrize("batch", range(int(os.environ.get("CUDA_GRAPHS", "30")) // 10))
def test_random_graphs(batch, monkeypatch):
    monkeypatch.setattr(backend, "_SMALL", 256)
    monkeypatch.setattr(schedule, "_LEAST_SHARE", 16)
    examined = 0
    for recipe in generate(f"cuda {batch}", 10):
        module, arrays = recipe.cook()
        examiner = Leaper(
            Device(compiling(SMALL), interpreter.execute, REFERENCE), random.Random(recipe.seed), 0
        )
        graph = forced(replace(module, graph=as_one_fusion(module.graph))).graph
        try:
            results = replace(REFERENCE, fusion=examiner)(graph, arrays)
        except Unsupported as reason:
            print(f"Refused, as {reason}")
            continue
        expected = REFERENCE(module.graph, arrays)
        assert not (reason := fault([each.value for each in results], expected)), f"{reason}\n{show(graph)}"
        examined += len(examiner.kernels)
    assert examined
