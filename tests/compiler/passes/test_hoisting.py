import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.hoisting import hoisting
from tests.compiler.helpers import MACHINE, ops, run, trace


def hoisted(step, trips=3):
    """The values that the loop gains as operands, and the ops left in its body."""

    def program(a, x):
        return lax.while_loop(lambda state: state[0] < trips, lambda s: (s[0] + 1, step(a, s[1])), (0, x))[1]

    chance = np.random.default_rng(0)
    arrays = chance.normal(size=(9, 9)).astype("float32") / 3, chance.normal(size=9).astype("float32")
    result = hoisting(trace(program, *arrays).graph, MACHINE)
    verify(result.graph)
    np.testing.assert_allclose(run(Module(result.graph), *arrays)[0], jax.jit(program)(*arrays), rtol=1e-4)
    (loop,) = (node for node in result.graph.nodes if node.op is Op.WHILE)
    values = loop.operands[len(loop.operands) - loop.captures :]
    assert result.changed == bool(values)
    return [(str(each.op), each.shape) for each in values], ops(loop.regions[1])


def test_a_constant_product_leaves_with_its_epilogue():
    values, left = hoisted(lambda a, x: (a.T @ a + a) @ x)
    assert (values, left.count("dot")) == ([("add", (9, 9))], 1)


def test_a_costly_row_leaves_before_it_is_spread():
    values, left = hoisted(lambda a, x: (jnp.exp(a[0]) * a) @ x)
    assert [np.prod(shape) for _, shape in values] == [9]
    assert "exp" not in left


def test_cheap_work_and_work_on_the_state_stay():
    assert hoisted(lambda a, x: (2 * a.T) @ jnp.tanh(x))[0] == []


def test_a_value_that_dwarfs_its_sources_stays():
    def step(a, x):
        points = jnp.tile(a.ravel(), 9)
        return x + (jnp.exp(points[:, None] - points) * jnp.tile(x, 81)).mean()

    assert hoisted(step)[0] == []


def test_a_value_leaves_both_of_two_nested_loops():
    values, _ = hoisted(lambda a, x: lax.while_loop(lambda y: y[0] < 9, lambda y: y + jnp.exp(a).sum(0), x))
    assert values == [("reduce", (9,))]


def test_a_loop_without_trips_gives_its_first_state():
    assert hoisted(lambda a, x: jnp.log(a) @ x, trips=0)[0] == [("log", (9, 9))]


def test_a_loop_that_never_ends_stays_inside_one_without_trips():
    def endless(a, x):
        return x + lax.while_loop(lambda y: y[0] < 1e9, jnp.negative, a[0])

    assert "while" in hoisted(endless, trips=0)[1]
