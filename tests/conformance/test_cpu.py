"""`CONFORMANCE_WALKS=20 pytest tests/conformance` looks much further than the default."""

import os
import random

import pytest

from fusetune_compiler.cpu.backend import CpuBackend
from fusetune_compiler.passes.pipeline import optimise
from tests.compiler.cpu.math_helpers import AVX512, NEON
from tests.conformance import cpu
from tests.conformance.cases import ATTENTION, CASES, DOTS
from tests.conformance.reference import Reference, fault
from tests.conformance.runner import WALKS, Examiner, as_one_fusion, check, forced, through_xla

NAMED = {case.name: case for case in CASES}
_THOROUGH = "CONFORMANCE_WALKS" in os.environ
_SAMPLED = CASES if _THOROUGH else CASES[::9]
_WALKED = CASES if _THOROUGH else [case for case in CASES[::3] if case not in ATTENTION] + ATTENTION[1:2]


def _name(case):
    return case.name


@pytest.mark.parametrize("case", CASES, ids=_name)
def test_host(case):
    check(
        case, cpu.device(), WALKS * (case in _WALKED), whole=case in _WALKED or case not in ATTENTION + DOTS
    )


@pytest.mark.skipif(not cpu.HOST.has_avx512, reason="the host's own code has been tested")
@pytest.mark.parametrize("case", _SAMPLED, ids=_name)
def test_avx2(case):
    check(case, cpu.device(cpu.AVX2, threads=8), WALKS * _THOROUGH, whole=_THOROUGH)


@pytest.mark.parametrize(
    "name", ["transpose_bf16", "gather_windows", "softmax", "argmax_rows", "matmul_s8", "attention_causal"]
)
@pytest.mark.parametrize(("isa", "elf_machine"), [(NEON, 183), (AVX512, 62)], ids=["neon", "avx512"])
def test_code_that_the_host_may_not_run_compiles(isa, elf_machine, name):
    body = as_one_fusion(NAMED[name].module().graph).results[0].operands[0].regions[0]
    space = CpuBackend(isa, threads=4).space(body)
    (code,) = space.compile(space.seeds()[0]).objects.values()
    assert int.from_bytes(code[18:20], "little") == elf_machine


@pytest.mark.parametrize(
    "name", ["adam", "swapped", "plus_transpose", "softmax", "split_then_used", "update_in_place", "scan"]
)
@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_on_donated_buffers_in_xla(name):
    case, device = NAMED[name], cpu.device(threads=2)
    arrays = case.arrays()
    module = case.module(donate_argnums=tuple(range(len(arrays))))
    assert module.donated
    cut, examiner = (
        forced(optimise(module, device.backend.machine)[0]),
        Examiner(device, random.Random(0), walks=0),
    )
    Reference(fusion=examiner)(cut.graph, arrays)
    assert not fault(through_xla(cut, examiner.kernels, arrays), Reference()(module.graph, arrays))
