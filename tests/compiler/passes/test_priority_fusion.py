import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.priority_fusion import priority_fusion
from fusetune_schemas.config import FusionKind
from tests.compiler.helpers import MACHINE, trace
from tests.compiler.passes.helpers import array, count, fuse, fusions

X = array(512, 512)


def only_priority(function, *arguments):
    return priority_fusion(trace(function, *arguments).graph, MACHINE)


def test_a_chain_of_elementwise_ops_is_one_loop():
    (fusion,), _ = fuse(lambda x, y: jnp.tanh(x.T * y + 1), X, X)
    assert fusion["kind"] is FusionKind.LOOP
    assert len(fusion.operands) == 2


def test_a_softmax_that_computes_its_exponential_twice_is_one_fusion_that_computes_it_once():
    def softmax(x):
        return jnp.exp(x - x.max(1, keepdims=True)) / jnp.exp(x - x.max(1, keepdims=True)).sum(
            1, keepdims=True
        )

    (fusion,), _ = fuse(softmax, X)
    assert fusion["kind"] is FusionKind.REDUCTION
    assert (count(fusion, Op.EXP), count(fusion, Op.REDUCE)) == (1, 2)


def test_a_cheap_producer_is_repeated_in_each_user_and_a_costly_one_is_not():
    def twice(producer):
        return lambda x: (lambda y: (jnp.sort(y + 1), jnp.sort(y * 2)))(producer(x))

    def costly(x):
        for _ in range(4):
            x = jnp.power(x, x)
        return x

    assert len(fusions(only_priority(twice(jnp.negative), X).graph)) == 2
    result = only_priority(twice(costly), X)
    assert sum(count(fusion, Op.POWER) for fusion in fusions(result.graph)) == 4
    assert any(not each.accepted and "would cost" in each.reason for each in result.decisions)


def test_a_chain_of_stencils_is_not_recomputed_exponentially():
    def steps(u):
        for _ in range(12):
            u = u + sum(jnp.roll(u, step, axis) for step in (1, -1) for axis in (0, 1))
        return u

    found, _ = fuse(steps, X)
    assert 6 <= len(found) <= 12


def test_a_loop_body_is_fused_and_its_counter_is_left_to_xla():
    (fusion,), _ = fuse(lambda x: lax.fori_loop(0, 5, lambda _, y: jax.nn.softmax(y), x), X)
    assert count(fusion, Op.EXP) == 1
    assert fusion.types[0].shape == X.shape


def test_an_update_in_place_does_not_absorb_what_it_updates():
    def update(x, row, at):
        return lax.dynamic_update_slice(jnp.exp(x), jnp.tanh(row), (at, 0)) * 2

    found, reasons = fuse(update, X, array(1, 512), array(dtype=np.int32))
    (updating,) = [fusion for fusion in found if count(fusion, Op.DYNAMIC_UPDATE_SLICE)]
    assert (count(updating, Op.TANH), count(updating, Op.EXP), count(updating, Op.MULTIPLY)) == (1, 0, 0)
    assert "an update in place would become a copy" in reasons


def test_views_cumulative_sums_and_unknown_ops_stay_with_xla():
    assert not only_priority(lambda x: jnp.sort(x.reshape(-1)), X).changed
    assert not only_priority(lambda x: jnp.cumsum(x, 1), X).changed
    assert not only_priority(lambda x: x @ x, X).changed
