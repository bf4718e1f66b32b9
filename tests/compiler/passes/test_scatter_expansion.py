import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.pipeline import optimise
from tests.compiler.helpers import MACHINE, run, trace

X = np.random.default_rng(0).normal(size=(6, 9)).astype(np.float32)
LABELS = np.array([0, 8, -2, 9, 100, 3], np.int32)


def picked(x, labels, axis):
    return jax.grad(lambda x: (jnp.take_along_axis(x, labels, axis, mode="fill", fill_value=0) ** 2).sum())(x)


@pytest.mark.parametrize(
    ("program", "expands"),
    [
        (lambda x, labels: picked(x, labels[:, None], 1), True),
        (lambda x, labels: picked(x.T, labels[None], 0), True),
        (lambda x, labels: x.at[1:-1, 1:].set(x[2:, :-1]), True),
        (lambda x, labels: x.at[:, 1:].multiply(x[:, :-1]), True),
        (lambda x, labels: x.at[2].add(x[0]), False),
        (lambda x, labels: jnp.zeros_like(x).at[labels].add(x), False),
        (lambda x, labels: picked(x, jnp.stack([labels, labels], 1), 1), False),
    ],
)
def test_a_scatter_becomes_a_select_where_each_element_has_one_update(program, expands):
    module = trace(program, X, LABELS)
    assert any(node.op is Op.SCATTER for node in module.graph.nodes)
    optimised, _ = optimise(module, MACHINE)
    verify(optimised.graph)
    assert any(node.op is Op.SCATTER for node in optimised.graph.nodes) != expands
    np.testing.assert_array_equal(run(optimised, X, LABELS)[0], jax.jit(program)(X, LABELS))
