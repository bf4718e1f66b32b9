"""Which stencils are merged into one fusion."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.cuda.stencils import merge_stencils
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.pipeline import optimise
from fusetune_worker.lab.calibration import stated
from fusetune_worker.lab.rewriter import Rewriter
from fusetune_worker.lab.timing import elapsed
from tests.conformance.case import Case
from tests.conformance.cases import stencil
from tests.conformance.reference import Reference, fault
from tests.conformance.runner import nodes
from tests.cuda.helpers import H100, diffusion, rendering, traced

MACHINE = rendering(H100).machine
PLANE = "f32[4096,4096]"


def merged(module):
    return merge_stencils(optimise(module, replace(MACHINE, passes=()))[0].graph, MACHINE)


def fusions(result):
    return [node.name for node in nodes(result.graph) if node.op is Op.FUSION]


@pytest.mark.parametrize(
    "function", [diffusion, stencil, lambda u: jax.lax.fori_loop(0, 9, lambda _, u: diffusion(u), u)]
)
def test_steps_become_one_fusion(function):
    result = merged(traced(function, PLANE))
    assert (result.changed, len(fusions(result)), len(result.decisions)) == (True, 1, 1)


def test_a_gpu_worker_searches_the_merged_fusion():
    (cut,) = Rewriter(traced(diffusion, PLANE), rendering(H100), stated(MACHINE), elapsed, ()).cuts
    assert (len(cut.sites), cut.decisions[-1].stage) == (1, "stencil")


def test_a_long_chain_is_cut_where_a_patch_outgrows_the_registers():
    assert len(fusions(merged(traced(partial(diffusion, steps=6), PLANE)))) == 2


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (lambda u: ((half := diffusion(u, 1)), diffusion(half, 1)), PLANE),
        (diffusion, "f32[4099,4099]"),
        (lambda u: jnp.tanh(u @ u), PLANE),
    ],
    ids=["the first step is wanted", "no patch divides it", "no stencil"],
)
def test_what_stays_apart(function, signature):
    assert not merged(traced(function, signature)).changed


def test_the_merged_graph_computes_the_same():
    case = Case("", "f32[512,512] f32[512,512]", lambda u, v: stencil(stencil(u) * v))
    result = merged(case.module())
    assert result.changed
    values = [each.value for each in Reference()(result.graph, case.arrays())]
    assert not fault(values, Reference()(case.module().graph, case.arrays()))
