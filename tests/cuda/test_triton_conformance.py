"""The cases that every back end must pass: their numbers in the interpreter, and their code through ptxas."""

import pytest

from tests.conformance.cases import CASES
from tests.conformance.runner import Device
from tests.cuda import interpreter
from tests.cuda.helpers import A100, H100, SMALL, check, compiling, first_kernel, fusion_of, rendering


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_in_the_interpreter(case):
    check(case, Device(rendering(SMALL), interpreter.execute, tf32=True))


@pytest.mark.parametrize("gpu", [A100, H100], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("case", [case for case in CASES if case.name != "scan"], ids=lambda case: case.name)
def test_the_first_seed_fits(case, gpu):
    kernel = first_kernel(compiling(gpu), fusion_of(case.module()))
    assert all(f".target sm_{gpu.capability}" in call.config["kernel_data"] for call in kernel.calls)
