import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.unpooling_expansion import unpooling_expansion
from tests.compiler.helpers import MACHINE, run, trace
from tests.conformance.case import draw


@pytest.mark.parametrize("values", ["ties", "nans"])
@pytest.mark.parametrize(
    ("window", "strides", "padding", "expands"),
    [
        ((2, 2), (2, 2), "VALID", True),
        ((3, 3), (2, 2), "SAME", True),
        ((1, 3), (1, 1), "VALID", True),
        ((1, 2), (2, 3), "VALID", True),
        ((4, 4), (4, 4), "VALID", False),
    ],
)
def test_the_gradient_of_a_small_pool_becomes_selects(window, strides, padding, expands, values):
    def program(x):
        pooled, backward = jax.vjp(
            lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding), x
        )
        return backward(jnp.arange(1.0, pooled.size + 1).reshape(pooled.shape))[0]

    x = draw(np.random.default_rng(0), DType.F32, (11, 14), values)
    graph = trace(program, x).graph
    verify(graph)
    assert any(node.op is Op.SELECT_AND_SCATTER for node in graph.nodes)
    result = unpooling_expansion(graph, MACHINE)
    verify(result.graph)
    assert result.changed == expands
    np.testing.assert_array_equal(run(Module(result.graph), x)[0], jax.jit(program)(x))
