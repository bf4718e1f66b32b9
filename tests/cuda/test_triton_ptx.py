"""What Triton makes of the first seeds, read off the PTX, and which candidates are pruned."""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda.backend import CudaBackend
from fusetune_compiler.cuda.knobs import Schedule
from fusetune_compiler.cuda.workshop import in_subprocess
from tests.conformance.cases import adam, causal, einsum, layer_norm
from tests.cuda.helpers import (
    A100,
    H100,
    assembled,
    compiling,
    diffusion,
    first_kernel,
    fusion_of,
    standardised,
    traced,
)

MATRICES = "bf16[4096,4096] bf16[4096,4096]"


def calls(function, signature, gpu=H100, **knobs):
    return first_kernel(compiling(gpu), fusion_of(traced(function, signature)), **knobs).calls


def ptx(function, signature, gpu=H100, **knobs):
    return "".join(call.config["kernel_data"] for call in calls(function, signature, gpu, **knobs))


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (jnp.add, "bf16[8192,4096] bf16[8192,4096]"),
        (jax.nn.softmax, "bf16[8192,32000]"),
        (layer_norm, "f32[8192,768] f32[768]"),
        (jnp.transpose, "bf16[4096,8192]"),
        (lambda x: x.reshape(64, 512, 32, 128).swapaxes(1, 2), "s8[32768,4096]"),
        (lambda *x: jnp.concatenate(x, 1), "f32[8192,256] f32[8192,768]"),
        (partial(adam, 0.1), "f32[1024,512] " * 9),
    ],
)
def test_streams_move_sixteen_bytes_at_a_time(function, signature):
    assert set(re.findall(r"\b(?:ld|st)\.global\S*", ptx(function, signature))) == {
        "ld.global.v4.b32",
        "st.global.v4.b32",
    }


@pytest.mark.parametrize(
    ("function", "signature", "gpu", "instruction"),
    [
        (jnp.matmul, MATRICES, H100, "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16"),
        (jnp.matmul, MATRICES, A100, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"),
        (jnp.matmul, "f16[4096,4096] f16[4096,4096]", H100, "f32.f16.f16"),
        (jnp.matmul, "f32[4096,4096] f32[4096,4096]", H100, "f32.tf32.tf32"),
        (jnp.matmul, "f64[2048,2048] f64[2048,2048]", H100, "f64.f64.f64.f64"),
        (einsum("ik,jk->ij", jnp.int32), "s8[4096,4096] s8[4096,4096]", H100, "s32.s8.s8"),
        (lambda x, w: x @ w.astype(x.dtype), "bf16[16,4096] s8[4096,16384]", H100, "wgmma.mma_async"),
        (lambda x, w: (x @ w).reshape(4096, 64, 64).swapaxes(0, 1), MATRICES, H100, "m64n256k16"),
        (causal, "bf16[64,2048,128] " * 3, H100, "wgmma.mma_async"),
        (causal, "bf16[64,2048,128] " * 3, A100, "mma.sync"),
    ],
)
def test_products_are_pipelined_on_the_tensor_cores(function, signature, gpu, instruction):
    text = ptx(function, signature, gpu)
    assert instruction in text
    assert "cp.async.wait_group" in text


@pytest.mark.parametrize(
    ("function", "signature"),
    [
        (partial(jnp.matmul, precision="highest"), "f32[1024,1024] f32[1024,1024]"),
        (partial(jnp.matmul, precision="high"), "f32[1024,1024] f32[1024,1024]"),
        (jnp.matmul, "f32[4096,4096] f32[4096]"),
    ],
)
def test_no_tf32_where_stock_might_not_use_it(function, signature):
    text = ptx(function, signature)
    assert "tf32" not in text
    assert "fma.rn.f32" in text


def test_a_patch_moves_vectors_and_needs_no_shared_memory():
    (call,) = calls(diffusion, "f32[4096,4096]")
    text = call.config["kernel_data"]
    assert text.count("ld.global.v4") > 4 * text.count("ld.global.b32")
    assert (text.count("st.global.v4"), call.config["shared_mem_bytes"]) == (text.count("st.global"), 0)
    assert "shfl" not in text


def test_a_piece_is_loaded_once_for_its_mean_and_its_distances():
    text = calls(standardised, "bf16[65536,256]")[0].config["kernel_data"]
    assert set(re.findall(r"\bld\.global\S*", text)) == {"ld.global.v4.b32"}
    assert "bra" not in text


def test_a_root_serves_as_the_reciprocal_too():
    text = ptx(lambda x: jax.lax.rsqrt(x * x + 1) / (x * x + 1), "f32[1048576]", tile=512)
    assert re.findall(r"\b(?:rsqrt|rcp|div)\.", text) == ["rsqrt."] * 4


def test_resident_programs_keep_their_pipeline():
    (call,) = calls(jnp.matmul, MATRICES, resident=1)
    assert call.config["grid_x"] == H100.multiprocessors
    assert "cp.async.wait_group" in call.config["kernel_data"]


def test_a_limit_on_registers_reaches_the_assembler():
    assert ".maxnreg 64" in ptx(jax.nn.softmax, "bf16[1024,50000]", registers=64, warps=16)


def test_a_kernel_takes_exactly_the_pointers_that_xla_passes():
    for call in calls(lambda x: (x.sum(0), x + 1), "f32[65536,256]"):
        text = call.config["kernel_data"]
        assert text.count(".param .u64") == len(call.reads) + len(call.writes)
        assert f".entry {call.config['name']}(" in text
        assert f".reqntid {call.config['block_x']}\n" in text
        assert not re.search(r"\b(atom|red)\.|\.loc\b|\.file\b", text)


def test_cache_hints_reach_the_code():
    text = ptx(jnp.add, "f32[1048576] f32[1048576]", streaming=1)
    assert "evict_first" in text
    assert "st.global.cs" in text


def test_too_much_shared_memory_is_pruned_by_the_gpu_s_own_limit():
    (call,) = calls(jnp.matmul, MATRICES, H100, rows=128, columns=256, warps=8, stages=4)
    assert call.config["shared_mem_bytes"] == 192 << 10
    with pytest.raises(Unsupported, match="shared memory"):
        calls(jnp.matmul, MATRICES, A100, rows=128, columns=256, warps=8, stages=5)


def test_spills_are_pruned():
    with pytest.raises(Unsupported, match="spills"):
        calls(jax.nn.softmax, "f32[1024,8192]", tile=8192, warps=1)


def source():
    space = CudaBackend(H100).space(fusion_of(traced(jnp.exp, "f32[4096]")))
    return space.render(Schedule())[1][0].source


def test_a_subprocess_gives_the_same_ptx():
    assert in_subprocess(source()) == assembled(source())


def test_a_compile_that_overruns_or_fails_costs_its_candidate():
    with pytest.raises(Unsupported, match="did not compile in"):
        in_subprocess(source(), seconds=0.001)
    with pytest.raises(Unsupported, match="Triton failed"):
        in_subprocess(replace(source(), warps=3))
