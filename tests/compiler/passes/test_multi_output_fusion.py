from dataclasses import replace

import jax
import jax.numpy as jnp

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.pipeline import optimise
from fusetune_schemas.config import FusionKind
from tests.compiler.helpers import MACHINE, trace
from tests.compiler.passes.helpers import array, count, fuse, fusions

X = array(2048, 1024)


def test_siblings_read_their_operand_once():
    (fusion,), _ = fuse(lambda x: (x.sum(1), (x * x).sum(1), x.max(0)), X)
    assert (fusion["kind"], len(fusion.operands), len(fusion.types)) == (FusionKind.MULTI_OUTPUT, 1, 3)


def test_a_producer_that_is_also_a_result_joins_its_consumer():
    (fusion,), _ = fuse(lambda x, y: (lambda h: (h, jax.nn.softmax(h)))(jnp.tanh(x + y)), X, X)
    assert (len(fusion.types), count(fusion, Op.TANH)) == (2, 1)


def test_the_gradient_of_a_layer_norm_is_one_fusion():
    def layer_norm(x, scale, bias):
        return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5) * scale + bias

    (fusion,), _ = fuse(
        lambda dy, *primals: jax.vjp(layer_norm, *primals)[1](dy), X, X, array(1024), array(1024)
    )
    assert [each.shape for each in fusion.types].count((1024,)) == 2


def test_fusions_with_an_unknown_op_between_them_stay_apart():
    found, reasons = fuse(lambda x: jnp.sort(jnp.exp(x)) * x, X)
    assert len(found) == 2
    assert "would make a cycle" in reasons


def test_the_limit_on_buffers_holds():
    found, reasons = fuse(lambda x: [x * n for n in range(2, 9)], X, machine=replace(MACHINE, max_buffers=4))
    assert max(len(fusion.operands) + len(fusion.types) for fusion in found) == 4
    assert "would have too many operands" in reasons


def test_a_value_returned_twice_is_written_twice():
    module, _ = optimise(trace(lambda x: (jnp.exp(x),) * 2, X), MACHINE)
    (fusion,) = fusions(module.graph)
    assert [result["index"] for result in module.graph.results] == [0, 1]
    assert count(fusion, Op.EXP) == 1
