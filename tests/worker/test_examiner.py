"""JAX functions stand in for kernels here: each wrong one must be rejected, and each right one accepted."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from fusetune_schemas.options import InputRange
from fusetune_worker.verify.draws import Inputs
from fusetune_worker.verify.examiner import Examiner
from tests.compiler.helpers import trace

pytestmark = pytest.mark.usefixtures("x64")

ROWS = jax.ShapeDtypeStruct((48, 200), "float32")


def examine(original, candidate, *shapes, ranges=()):
    shapes = shapes or (ROWS,)
    graph = trace(original, *shapes).graph

    def flat(function):
        return jax.jit(lambda *arguments: jax.tree.leaves(function(*arguments)))

    return Examiner(graph, flat(original), Inputs.of(graph, ranges)).examine(flat(candidate))


def softmax(x, shift=lambda x: x.max(-1, keepdims=True)):
    weights = jnp.exp(x - shift(x))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, epsilon=1e-5, variance=lambda x: x.var(-1, keepdims=True)):
    wide = x.astype("float32")
    return ((wide - wide.mean(-1, keepdims=True)) * lax.rsqrt(variance(wide) + epsilon)).astype(x.dtype)


def one_pass_variance(x):
    return (x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2


def row_maximum(x):
    return x.max(-1)


def masked(x, scale=0.125):
    return jnp.where(jnp.tri(*x.shape, dtype=bool), x * scale, -2.38e38)


def backwards_sum(x):
    return x[::-1, ::-1].sum(1).sum()


WRONG = {
    "softmax without its max": (softmax, lambda x: softmax(x, lambda _: 0), "× 100"),
    "variance in one pass": (layer_norm, lambda x: layer_norm(x, variance=one_pass_variance), "+ 1000"),
    "a dropped epsilon": (lambda x: layer_norm(x, 1e-8), lambda x: layer_norm(x, 0), "× 1e-4"),
    "a maximum that drops NaN": (row_maximum, lambda x: jnp.nanmax(x, -1), "NaN"),
    "a maximum padded with zeros": (row_maximum, lambda x: x.max(-1, initial=0), "− 1000"),
    "the last of tied maxima": (lambda x: x.argmax(-1), lambda x: 199 - x[:, ::-1].argmax(-1), ""),
    "a strict comparison": (lambda x: x >= 0.5, lambda x: x > 0.5, "ties"),
    "halves rounded up": (jnp.round, lambda x: jnp.floor(x + 0.5), ""),
    "an error beside a huge mask": (masked, lambda x: masked(x, 0.12501), "typical"),
    "one wrong element": (jnp.tanh, lambda x: jnp.tanh(x).at[47, 199].multiply(1.001), "typical"),
    "a rough exponential": (jnp.exp, lambda x: jnp.exp(x) * (1 + 3e-6), "typical"),
    "a sum that skips an element": (jnp.sum, lambda x: x.ravel()[1:].sum(), "typical"),
}


@pytest.mark.parametrize(("original", "candidate", "draw"), WRONG.values(), ids=WRONG)
def test_a_wrong_candidate_is_rejected(original, candidate, draw):
    fault = examine(original, candidate).fault
    assert fault
    assert draw in fault


RIGHT = {
    "softmax with another shift": (softmax, lambda x: softmax(x[:, ::-1])[:, ::-1], "float32"),
    "layer norm summed backwards": (layer_norm, lambda x: layer_norm(x[:, ::-1])[:, ::-1], "float32"),
    "a scalar summed in another order": (jnp.sum, backwards_sum, "float32"),
    "the same in f64, than which nothing is wider": (jnp.sum, backwards_sum, "float64"),
    "wider intermediates": (softmax, lambda x: softmax(x.astype("float32")).astype(x.dtype), "bfloat16"),
    "no overflow where stock has one": (
        lambda x: x / jnp.sqrt(x * x + 1),
        lambda x: (x / jnp.sqrt(x.astype("float32") ** 2 + 1)).astype(x.dtype),
        "float16",
    ),
    "a tanh that is three units off": (jnp.tanh, lambda x: jnp.tanh(x) * (1 + 3 * 2.0**-23), "float32"),
    "a threshold on a rounded mean": (
        lambda x: x > x.mean(-1, keepdims=True),
        lambda x: x > x[:, ::-1].mean(-1, keepdims=True),
        "float32",
    ),
}


@pytest.mark.parametrize(("original", "candidate", "dtype"), RIGHT.values(), ids=RIGHT)
def test_a_right_candidate_is_accepted(original, candidate, dtype):
    finding = examine(original, candidate, jax.ShapeDtypeStruct(ROWS.shape, dtype))
    assert (finding.fault, finding.doubt) == ("", "")


def test_many_elements_may_lie_exactly_on_a_threshold():
    """Half of a row's maximum is 63.5 steps. XLA would divide by multiplying, but for the barrier."""

    def quantised(x, hidden=lambda x: x):
        steps = hidden(jnp.full(x.shape, 127, "float32"))
        return jnp.round(x / (jnp.abs(x).max(-1, keepdims=True) / steps)).astype("int8")

    shape = jax.ShapeDtypeStruct((1024, 1024), "bfloat16")
    assert not examine(quantised, lambda x: quantised(x, lax.optimization_barrier), shape).fault


def test_an_f64_candidate_that_computes_in_f32_is_rejected():
    shape = jax.ShapeDtypeStruct(ROWS.shape, "float64")
    assert examine(softmax, lambda x: softmax(x.astype("float32")).astype(x.dtype), shape).fault


def test_a_small_bias_shows_through_bf16_rounding():
    shape = jax.ShapeDtypeStruct(ROWS.shape, "bfloat16")
    assert examine(
        layer_norm, lambda x: layer_norm(x, variance=lambda x: 1.04 * x.var(-1)[:, None]), shape
    ).fault


def test_the_reference_keeps_a_nan_that_stock_drops_from_a_large_maximum():
    large = jax.ShapeDtypeStruct((64, 8192), "float32")

    def careful(x):
        return jnp.where(jnp.isnan(x).any(-1), jnp.nan, x.max(-1))

    assert examine(row_maximum, careful, large).fault == ""
    assert "NaN" in examine(row_maximum, lambda x: jnp.nanmax(x, -1), large).fault


def test_integer_edge_cases_are_drawn():
    integers = jax.ShapeDtypeStruct((100,), "int32")
    assert "any size" in examine(lambda n: lax.div(n, jnp.int32(2)), lambda n: n >> 1, integers).fault


def test_results_that_are_always_nan_prove_nothing_until_a_range_is_given():
    def far_off(x):
        return jnp.log((x - 5000) * (5010 - x))

    assert "mostly NaN" in examine(far_off, far_off).doubt
    ranges = [InputRange(parameter=0, low=5001, high=5009)]
    assert examine(far_off, far_off, ranges=ranges).doubt == ""


def test_results_that_are_always_zero_prove_nothing():
    def never(x):
        return jnp.where(x == 123.456, x, 0)

    assert "mostly zero" in examine(never, never).doubt


def test_the_error_of_both_is_reported():
    error = examine(jnp.tanh, lambda x: jnp.tanh(x) * (1 + 3 * 2.0**-23)).error
    assert 1e-8 < error.stock < error.tuned < 1e-6


def test_the_reference_keeps_a_nan_that_stock_drops_from_a_product_with_a_mask():
    def product(x, keep_apart=lambda mask: mask):
        return keep_apart((x[::-1] > 0).astype(x.dtype)) * x

    assert examine(product, lambda x: product(x, lax.optimization_barrier)).fault == ""
    assert "should be NaN" in examine(product, lambda x: jnp.where(x[::-1] > 0, x, 0)).fault


def test_a_whole_module_may_lose_other_nans_than_stock_only_through_xlas_simplifier():
    def routed(mask):
        return lambda x: [mask(x.shape).astype(x.dtype) * x.sum(-1, keepdims=True)]

    def first_column(shape):
        return lax.broadcasted_iota("int32", shape, 1) == 0

    def fault(candidate):
        graph, stock = trace(routed(first_column), ROWS).graph, jax.jit(routed(first_column))
        return Examiner(graph, stock, Inputs.of(graph), whole=True).examine(jax.jit(candidate)).fault

    def by_another_route(x):
        """As a top-k may, among NaNs."""
        is_finite = jnp.isfinite(x.sum(-1, keepdims=True))
        return routed(lambda shape: first_column(shape) & is_finite)(x)

    assert fault(by_another_route) == ""
    assert "should be NaN" in fault(lambda x: [jnp.nan_to_num(routed(first_column)(x)[0])])


def test_a_rounding_that_the_graph_asks_for_is_right_even_where_stock_skips_it():
    def centred(rounded):
        return lambda x: [x - rounded(x[:, :1]).astype(x.dtype)]

    def fault(rounded):
        graph, stock = trace(centred(lambda x: x.astype("bfloat16")), ROWS).graph, centred(lambda x: x)
        return Examiner(graph, jax.jit(stock), Inputs.of(graph)).examine(jax.jit(centred(rounded))).fault

    assert fault(lambda x: lax.reduce_precision(x, 8, 7)) == ""
    assert fault(lambda x: lax.reduce_precision(x, 8, 6))
