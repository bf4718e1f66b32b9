"""What the CPU back end makes of some common fusions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusetune_compiler.cpu import llvm
from fusetune_compiler.cpu.backend import CpuBackend
from fusetune_compiler.cpu.knobs import Schedule
from tests.compiler.cpu.math_helpers import AVX2, AVX512
from tests.compiler.helpers import trace
from tests.compiler.passes.helpers import array, fuse
from tests.conformance.runner import as_one_fusion

BACKEND = CpuBackend(AVX512, threads=4)
NARROW = CpuBackend(AVX2, threads=4)


def first_guess(function, *arguments, backend=BACKEND):
    (fusion,), _ = fuse(function, *arguments, machine=backend.machine)
    space = backend.space(fusion.regions[0])
    return space, space.seeds()[0]


def source(function, *arguments, backend=BACKEND, **changes):
    space, knobs = first_guess(function, *arguments, backend=backend)
    return space.compile(knobs | changes).source


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def test_a_softmax_computes_each_exponential_once():
    assert source(jax.nn.softmax, array(300, 3000), pipeline=0).count("exp(") == 1


def test_the_passes_of_a_softmax_share_one_loop():
    steady = source(jax.nn.softmax, array(3000, 300)).split("sweep")[-1]
    assert (steady.count("for "), steady.count("exp("), steady.count("open ")) == (2, 1, 2)


def test_a_column_variance_takes_no_pass_of_its_own():
    text = source(lambda x: (x - x.mean(0)) / x.std(0), array(16384, 64))
    assert len(re.findall(r"routine\d\(.*input0", text)) == 2


def test_rows_that_are_gathered_are_read_as_vectors():
    text = source(lambda table, ids: table[ids].sum(1), array(9000, 96), array(700, 30, dtype=np.int32))
    assert re.search(r"(\w+): \d+ of 96.*lanes\(\1:", text)


def test_attention_needs_memory_in_proportion_to_its_length():
    def scratch(length):
        space, knobs = first_guess(causal, *[array(1, length, 2, 64)] * 3)
        return sum(each.bytes for each in space.compile(knobs).scratch)

    assert 0 < scratch(16384) <= 8 * scratch(2048) < 2048 * 2048 * 4 * 8


def test_causal_attention_keeps_to_a_window_and_computes_its_scores_once():
    text = source(causal, *[array(1, 1000, 2, 64)] * 3)
    assert " in 48 * [0, " in text
    assert text.count(": dot over") == 2


def test_masked_keys_with_an_infinite_weight_are_multiplied_one_by_one():
    def program(q, k, v):
        return jnp.where(jnp.tril(jnp.ones((400, 400), bool)), q @ k.T, -jnp.inf) @ v

    assert source(program, *[array(400, 32)] * 3).count(": dot over") == 3


def test_a_dot_with_few_rows_streams_its_weights_without_packing_them():
    assert "local" not in source(
        lambda x, w: x @ w.astype(x.dtype), array(3, 700), array(700, 900, dtype=np.int8)
    )


@pytest.mark.parametrize(
    ("narrow", "wide", "instruction"),
    [
        (jnp.bfloat16, np.float32, "vdpbf16ps"),
        (np.int16, np.int32, "vpdpwssd"),
        (np.int8, np.int32, "vpdpbusd"),
    ],
)
def test_a_narrow_dot_takes_several_products_to_an_instruction(narrow, wide, instruction):
    operands = array(100, 301, dtype=narrow), array(301, 200, dtype=narrow)
    space, knobs = first_guess(lambda x, w: jnp.dot(x, w, preferred_element_type=wide), *operands)
    assert instruction in llvm.assembly(space.module(Schedule(**knobs))[0], BACKEND.isa)


def test_no_dot_of_a_chain_is_computed_inside_another():
    def block(x, a, b, up, down):
        h = x + (x @ a) @ b
        return h + jnp.tanh((h - h.mean(-1, keepdims=True)) @ up) @ down

    text = source(block, array(256, 128), array(128, 96), array(96, 128), array(128, 512), array(512, 128))
    assert [sweep.count(": dot over") for sweep in text.split("sweep") if ": dot over" in sweep] == [1] * 4


def test_large_weights_are_read_in_slabs_if_the_rows_are_few():
    assert "_slab" in source(jnp.matmul, array(8, 2000), array(2000, 3000))
    assert "_slab" not in source(jnp.matmul, array(200, 2000), array(2000, 3000))


@pytest.mark.parametrize(("width", "launches"), [(100, 1), (2000, 2)])
def test_a_norm_gets_its_own_launch_where_each_program_would_read_large_weights(width, launches):
    def program(x, w):
        return (x / jnp.abs(x).sum(-1, keepdims=True)) @ w

    body = (
        as_one_fusion(trace(program, array(64, 500), array(500, width)).graph)
        .results[0]
        .operands[0]
        .regions[0]
    )
    space = BACKEND.space(body)
    assert space.compile(space.seeds()[0]).launches == launches


def test_long_attention_computes_its_scores_once():
    assert source(causal, *[array(1, 9000, 1, 32)] * 3).count(": dot over") == 2


def test_a_convolution_stages_its_source_once_and_not_for_each_tap():
    def layer(x, kernel):
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    assert re.search(
        r"local\d: f32\[\d+,\d+,42,24\]", source(layer, array(2, 40, 40, 24), array(3, 3, 24, 48))
    )


def test_the_gradients_of_a_norm_read_each_input_in_one_sweep():
    def gradients(x, scale, g):
        return jax.vjp(lambda x, scale: jax.nn.standardize(x) * scale, x, scale)[1](g)

    text = source(gradients, array(900, 700), array(700), array(900, 700), pipeline=0)
    routine = text.split("\nroutine")[1]
    assert sum("input" in sweep for sweep in routine.split("sweep")) == 1


def test_groups_of_channels_are_read_along_memory():
    def norm(x, scale):
        return jax.nn.standardize(x.reshape(4, 32, -1)).reshape(x.shape) * scale

    text = source(norm, array(4, 320, 30, 30), array(320, 1, 1))
    lanes = re.findall(r"(\w+): \d+ of (\d+)[^\n]*lanes\(\1:", text)
    assert {extent for _, extent in lanes} == {"900"}


def test_a_small_dot_does_not_choose_the_lanes_of_a_softmax():
    def weighted(edges, h, a):
        return jax.nn.softmax(edges + (h @ a)[:, None]) @ h

    text = source(weighted, array(1000, 1000), array(1000, 64), array(64))
    (sweep,) = (each for each in text.split("sweep") if "exp(" in each)
    assert re.match(r".*(i\d): \d+ of 1000.*lanes\(\1:", sweep)


@pytest.mark.parametrize(
    ("function", "backend", "lanes"),
    [(jax.nn.gelu, NARROW, 32), (jax.nn.gelu, BACKEND, 16), (lambda x: x * x + 1, NARROW, 8)],
)
def test_only_narrow_registers_are_joined_and_only_for_long_arithmetic(function, backend, lanes):
    assert re.search(rf"lanes\(\w+: {lanes}\)", source(function, array(900, 700), backend=backend))


def test_narrow_registers_pack_both_operands_of_a_weights_gradient():
    text = source(lambda x, g: x.T @ g * 2, array(1024, 384), array(1024, 512), backend=NARROW)
    assert len(re.findall(r"local\d: ", text)) == 2


def test_bytes_keep_their_tile_where_nothing_is_joined():
    assert "i0: 128 of" in source(lambda x: x * x + 1, array(900, 700, dtype=np.uint8), backend=NARROW)
