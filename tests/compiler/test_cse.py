import jax.numpy as jnp
import numpy as np

from fusetune_compiler.passes.cse import cse
from tests.compiler.helpers import MACHINE, ops, parse, trace

X = np.ones((2, 2), np.float32)


def test_a_softmax_computes_its_exponential_once():
    def softmax(x):
        return jnp.exp(x - x.max()) / jnp.exp(x - x.max()).sum()

    graph = trace(softmax, X).graph
    assert ops(graph).count("exp") == 2
    assert ops(cse(graph, MACHINE).graph).count("exp") == 1


def test_operand_order_counts_unless_the_op_commutes():
    graph = trace(lambda x, y: (x + y, y + x, x - y, y - x), X, X).graph
    assert ops(cse(graph, MACHINE).graph) == ["add", "subtract", "subtract"]


def test_attributes_reducers_and_signs_of_zero_count():
    graph = trace(lambda x: (x.sum(0), x.sum(1), x.prod(1), x * 0.0, x * -0.0), X).graph
    assert len(set(cse(graph, MACHINE).graph.results)) == 5


def test_random_draws_stay_apart():
    module = parse("""
        z = f32[] constant(0)
        a = f32[4] rng(z, z), distribution=rng_normal
        b = f32[4] rng(z, z), distribution=rng_normal
        ROOT r = f32[4] subtract(a, b)""")
    assert ops(cse(module.graph, MACHINE).graph).count("opaque") == 2
