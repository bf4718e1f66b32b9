from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.dot_fusion import dot_fusion
from fusetune_compiler.passes.priority_fusion import priority_fusion
from fusetune_schemas.config import FusionKind
from tests.compiler.helpers import MACHINE, trace
from tests.compiler.passes.helpers import array, count, fuse, fusions


def dequantised(x, weights, scales, bias):
    return jax.nn.relu(x @ (weights.astype(x.dtype) * scales[:, None]).reshape(-1, 384) + bias).T


DEQUANTISED = array(4, 512), array(8, 64, 384, dtype=np.int8), array(8, 384), array(384)


def test_a_dot_takes_its_producers_through_a_reshape_and_its_epilogue():
    (fusion,), _ = fuse(dequantised, *DEQUANTISED)
    assert fusion["kind"] is FusionKind.DOT
    assert {operand.op for operand in fusion.operands} == {Op.PARAMETER}


def test_priority_fusion_leaves_a_dot_fusion_alone():
    def program(*arguments):
        return jnp.sort(dequantised(*arguments)) * 2 + 1

    before = dot_fusion(trace(program, *DEQUANTISED).graph, MACHINE).graph
    (dot,) = fusions(before)
    after = priority_fusion(before, MACHINE)
    first, second = fusions(after.graph)
    assert fingerprint(first.regions[0]) == fingerprint(dot.regions[0])
    assert {operand.op for operand in first.operands} == {Op.PARAMETER}
    assert second["kind"] is FusionKind.LOOP


def test_attention_is_one_fusion_that_makes_its_own_mask():
    (fusion,), _ = fuse(
        lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=True), *[array(2, 300, 4, 48)] * 3
    )
    assert count(fusion, Op.DOT) == 2
    assert len(fusion.operands) == 3


def test_a_dot_is_not_recomputed_for_each_block_of_the_next():
    found, _ = fuse(
        lambda x, a, b: jnp.tanh(x @ a) @ b, array(512, 1024), array(1024, 1024), array(1024, 1024)
    )
    assert [count(fusion, Op.DOT) for fusion in found] == [1, 1]
    assert count(found[0], Op.TANH) == 1


def test_dots_that_share_an_operand_share_a_fusion():
    (fusion,), _ = fuse(lambda x, *weights: [x @ each for each in weights], *[array(256, 256)] * 4)
    assert (count(fusion, Op.DOT), len(fusion.operands)) == (3, 4)


def test_a_convolution_is_fused_as_a_dot_is():
    def layer(x, kernel):
        return jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME"))

    (fusion,), _ = fuse(layer, array(2, 16, 20, 20), array(24, 16, 3, 3))
    assert (fusion["kind"], count(fusion, Op.MAXIMUM)) == (FusionKind.DOT, 1)


def test_dots_can_be_left_to_xla():
    found, _ = fuse(dequantised, *DEQUANTISED, machine=replace(MACHINE, fuses_dots=False))
    assert [count(fusion, Op.DOT) for fusion in found] == [0, 0]


def test_a_dot_is_not_recomputed_for_each_element_of_a_window():
    def program(x, w):
        spread = jax.lax.pad(x @ w, 0.0, [(1, 1, 1), (1, 1, 1)])
        return jax.lax.reduce_window(spread, 0.0, jax.lax.add, (2, 2), (1, 1), "VALID")

    found, _ = fuse(program, array(256, 256), array(256, 256))
    assert [count(fusion, Op.DOT) for fusion in found] == [1, 0]


def test_a_dot_is_not_recomputed_for_each_side_of_its_square():
    found, _ = fuse(lambda x: (lambda gram: gram @ gram + gram)(x @ x.T), array(256, 384))
    assert [count(fusion, Op.DOT) for fusion in found] == [1, 1]


def test_attention_stays_whole_when_its_heads_are_joined_for_a_projection():
    def program(q, k, v, out):
        return jax.nn.dot_product_attention(q, k, v).reshape(2, 128, 256) @ out

    found, _ = fuse(program, *[array(2, 128, 4, 64)] * 3, array(256, 256))
    assert count(found[0], Op.DOT) >= 2


PICKED = array(512, 128), array(128, 20), array(512, 1, dtype=np.int32)


def test_a_dot_is_computed_only_where_it_is_gathered():
    (fusion,), _ = fuse(lambda x, w, labels: jnp.take_along_axis(x @ w, labels, 1), *PICKED)
    assert (count(fusion, Op.DOT), count(fusion, Op.GATHER)) == (1, 1)


def test_a_logit_is_not_summed_again_for_its_label():
    found, _ = fuse(lambda x, w, labels: jnp.take_along_axis(jax.nn.log_softmax(x @ w), labels, 1), *PICKED)
    assert [(count(fusion, Op.DOT), count(fusion, Op.GATHER)) for fusion in found] == [(1, 0), (0, 1)]
