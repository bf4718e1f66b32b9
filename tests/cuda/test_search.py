"""The search space and its compiles, as far as they need no Triton."""

import threading

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.assemble import Ptx
from fusetune_compiler.cuda.backend import CudaBackend
from tests.conformance.cases import adam, causal, layer_norm
from tests.cuda.helpers import H100, first_kernel, fusion_of, rendering, traced


def kernel(function, signature, **knobs):
    return first_kernel(rendering(H100), fusion_of(traced(function, signature)), **knobs)


@pytest.mark.parametrize(
    ("function", "signature", "varied"),
    [
        (lambda x: x.sum(0), "f32[65536,1024]", {"tile", "warps", "stages", "streaming", "column"}),
        (
            jnp.matmul,
            "bf16[4096,4096] " * 2,
            {"rows", "columns", "depth", "stages", "warps", "group", "splits"},
        ),
        (causal, "bf16[64,2048,128] " * 3, {"rows", "depth", "stages", "warps", "skip"}),
    ],
)
def test_neighbours_vary_what_matters_and_repeat_no_code(function, signature, varied):
    space = rendering(H100).space(fusion_of(traced(function, signature)))
    first = space.seeds()[0]
    neighbours = space.neighbours(first)
    assert varied <= {name for each in neighbours for name in each if each[name] != first[name]}
    assert len({space.compile(each).source for each in (first, *neighbours)}) == len(neighbours) + 1


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (jnp.sum, "f32[16777216]"),
        (lambda x: x.sum(0), "bf16[262144,64]"),
        (jnp.matmul, "bf16[128,65536] bf16[65536,128]"),
        (lambda *x: jax.vjp(layer_norm, *x[:2])[1](x[2]), "f32[32768,1024] f32[1024] f32[32768,1024]"),
    ],
)
def test_reductions_with_few_results_fill_the_device_in_two_launches(function, signature):
    first, _ = kernel(function, signature).calls
    assert first.config["grid_x"] >= H100.multiprocessors // 2


def test_chained_products_are_one_launch_only_if_they_have_the_rows_for_it():
    def launches(rows):
        return kernel(
            lambda x, a, b: jnp.tanh(x @ a) @ b, f"bf16[{rows},128] bf16[128,512] bf16[512,128]"
        ).launches

    assert (launches(512), launches(65536)) == (2, 1)


def test_tensors_of_one_shape_share_their_code():
    made = kernel(adam, "f32[] " + "f32[512,512] " * 60)
    assert (made.launches, made.source.count("def routine")) == (1, 1)


def test_a_pipelined_loop_writes_over_no_input():
    assert kernel(jax.nn.softmax, "f32[1024,65536]", stages=1).in_place == {(0, 0)}
    assert not kernel(jax.nn.softmax, "f32[1024,65536]", stages=3).in_place


def test_seeds_are_assembled_side_by_side_and_each_once():
    meeting, assembled = threading.Barrier(3, timeout=60), []

    def assembler(source):
        meeting.wait()
        assembled.append(source)
        return Ptx("", 0, 0, 0)

    space = CudaBackend(H100, 3, assembler).space(fusion_of(traced(jnp.matmul, "bf16[4096,4096] " * 2)))
    for knobs in space.seeds()[:3]:
        space.compile(knobs)
        assert len(assembled) == len(set(assembled)) == 3


def test_too_many_registers_for_the_threads_are_pruned():
    backend = CudaBackend(H100, assembler=lambda _: Ptx("", 0, registers=72, spilled_bytes=0))
    with pytest.raises(Unsupported, match="72 registers for each of 1024 threads"):
        first_kernel(backend, fusion_of(traced(jax.nn.softmax, "f32[1024,32768]")))
