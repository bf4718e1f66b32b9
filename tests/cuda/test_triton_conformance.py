"""The cases that every back end must pass: their numbers in the interpreter, and their code through ptxas."""

import itertools
import os

import pytest

from fusetune_compiler.cuda import candidates
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.pipeline import optimise
from tests.conformance.cases import CASES
from tests.conformance.runner import Device, check, forced, nodes
from tests.cuda import interpreter
from tests.cuda.helpers import A100, H100, REFERENCE, SMALL, compiling, first_kernel, rendering


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_in_the_interpreter(case, monkeypatch):
    """The interpreter is slow, so large cases try one seed unless more walks are asked for."""
    device = Device(rendering(SMALL), interpreter.execute, REFERENCE)
    if "CONFORMANCE_WALKS" in os.environ or sum(array.size for array in case.arrays()) < 10_000:
        check(case, device)
    else:
        seeds = candidates.seeds
        monkeypatch.setattr(candidates, "seeds", lambda *given: itertools.islice(seeds(*given), 1))
        check(case, device, walks=0)


@pytest.mark.parametrize("gpu", [A100, H100], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_first_seed_fits(case, gpu):
    fusions = [
        node
        for node in nodes(forced(optimise(case.module(), compiling(gpu).machine)[0]).graph)
        if node.op is Op.FUSION
    ]
    calls = [call for node in fusions for call in first_kernel(compiling(gpu), node.regions[0]).calls]
    assert calls
    assert all(f".target sm_{gpu.capability}" in call.config["kernel_data"] for call in calls)
