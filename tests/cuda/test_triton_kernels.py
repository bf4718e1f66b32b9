"""What only this back end does, in the interpreter."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.conformance.case import Case
from tests.conformance.cases import attention, causal, einsum
from tests.conformance.reference import fault
from tests.cuda import interpreter
from tests.cuda.helpers import SMALL, Rescaling, first_kernel, fusion_of, rendering, traced

HEADS = "f32[3,256,16] " * 3
TILES = {"rows": 32, "depth": 32}


def run(function, signature, arrays=None, **knobs):
    """The kernel, and the bytes that it read, once its results are known to be right."""
    case = Case("", signature, function)
    fusion, arrays = fusion_of(case.module()), arrays or case.arrays()
    kernel = first_kernel(rendering(SMALL), fusion, **knobs)
    written = [*(result.type for result in fusion.results), *kernel.scratch]
    buffers = [np.full(each.shape, 77, each.dtype.numpy) for each in written]
    bytes_read = interpreter.run(kernel, [*arrays, *buffers])
    assert not (reason := fault(buffers[: len(fusion.results)], Rescaling(tf32=True)(fusion, arrays))), reason
    return kernel, bytes_read


def heads():
    return Case("", HEADS, causal).arrays()


def test_a_long_softmax_reads_its_rows_twice_and_not_three_times():
    size = 4 * 3 * 3000
    assert run(jax.nn.softmax, "f32[3,3000]", tile=1024, online=1)[1] == 2 * size
    assert run(jax.nn.softmax, "f32[3,3000]", tile=1024, online=0)[1] == 3 * size


def test_online_sums_keep_the_meaning_of_infinities_and_nan():
    rows = np.random.default_rng(0).normal(size=(6, 700)).astype(np.float32) * 100
    rows[0, :600] = rows[1] = rows[2, 300:] = -np.inf
    rows[3, 650], rows[4, 5] = np.inf, np.nan

    def sums(x):
        return jnp.exp(x - x.max(1, keepdims=True)).sum(1)

    kernel, _ = run(sums, "f32[6,700]", [rows], tile=128)
    assert "ex2" in kernel.source


@pytest.mark.parametrize(
    "function",
    [
        lambda x, weights: (weights / weights.sum(1, keepdims=True) * x).sum(1),
        lambda x, weights: jnp.where(x > 0, -weights, 0).sum(1),
        lambda x, weights: (weights / (x * x + 1)).sum(1),
    ],
)
def test_any_multiple_of_the_weights_is_summed_online(function):
    _, bytes_read = run(lambda x: function(x, jnp.exp(x - x.max(1, keepdims=True))), "f32[3,700]", tile=128)
    assert bytes_read == 4 * 3 * 700


@pytest.mark.parametrize(
    "function",
    [
        lambda weights, peak: weights * weights,
        lambda weights, peak: weights + 1,
        lambda weights, peak: 1 / weights,
        lambda weights, peak: weights * peak,
        lambda weights, peak: jnp.where(weights > 0.5, weights, 0),
        lambda weights, peak: jnp.where(jnp.arange(700) > 9, weights, 1),
    ],
)
def test_other_uses_of_the_weights_take_a_second_pass(function):
    def sums(x):
        peak = x.max(1, keepdims=True)
        return function(jnp.exp(x - peak), peak).sum(1)

    assert run(sums, "f32[3,700]", tile=128)[1] == 2 * 4 * 3 * 700


@pytest.mark.parametrize(
    ("visible", "share"),
    [
        (lambda i, j: j <= i, 0.7),
        (lambda i, j: j >= i, 0.7),
        (lambda i, j: (j <= i) & (j > i - 40), 0.45),
        (lambda i, j: (j < i + 30) & (j > i - 30) & (j != i), 0.45),
    ],
)
def test_masked_tiles_are_not_read(visible, share):
    function = partial(attention, visible=visible)
    assert run(function, HEADS, **TILES)[1] < share * run(function, HEADS, **TILES, skip=0)[1]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_masked_tiles_are_read_if_a_value_in_them_is_not_finite(value):
    q, k, v = heads()
    v[1, -1, 3] = value
    assert run(causal, HEADS, [q, k, v], **TILES)[1] > run(causal, HEADS, **TILES, skip=0)[1]


def test_masked_tiles_are_read_if_their_weights_do_not_vanish():
    q, k, v = heads()
    run(partial(causal, masked=-3.0), HEADS, **TILES)
    # Scores as low as the mask itself.
    run(partial(causal, masked=-1e4), HEADS, [abs(q) * 0 + 1, abs(k) * 0 - 5e3, v], **TILES)


def test_a_nan_in_a_masked_key_stays_masked():
    q, k, v = heads()
    k[:, -1] = np.nan
    assert run(causal, HEADS, [q, k, v], **TILES)[1] < run(causal, HEADS, **TILES, skip=0)[1]


@pytest.mark.parametrize(("swap", "splits", "group"), list(itertools.product((0, 1), (1, 4), (1, 4))))
def test_every_order_and_split_of_a_product(swap, splits, group):
    knobs = {"rows": 16, "columns": 32, "depth": 32, "swap": swap, "splits": splits, "group": group}
    kernel, _ = run(einsum("ik,kj->ij", jnp.float32), "bf16[83,100] bf16[100,70]", **knobs)
    assert (kernel.launches, "swizzle" in kernel.source) == (1 + (splits > 1), group > 1)


def test_grouped_dequantisation():
    def decode(x, weights, scales):
        return x @ (weights.astype(x.dtype) * scales[:, None]).reshape(-1, 80)

    assert "tl.dot" in run(decode, "bf16[5,192] s8[3,64,80] bf16[3,80]")[0].source


def test_a_nan_past_the_end_of_a_computed_operand_is_not_multiplied():
    run(lambda a, b: (1 / a) @ jnp.log(b), "f32[20,37]:1..2 f32[37,20]:2..3")


@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_beyond_32_bits(axis):
    """The system gives pages only to the few elements that are touched."""
    rows, columns = (3, 3 << 29) if axis == 0 else (3 << 29, 3)
    corner = (slice(None), slice(-3, None)) if axis == 0 else (slice(-3, None), slice(None))
    x, y = np.zeros((rows, columns), np.int8), np.zeros((3, 3), np.int8)
    x[corner] = np.arange(9).reshape(3, 3)
    kernel = first_kernel(
        rendering(SMALL), fusion_of(traced(lambda x: x[corner] + 1, f"s8[{rows},{columns}]"))
    )
    interpreter.run(kernel, [x, y])
    np.testing.assert_array_equal(y, x[corner] + 1)


def test_the_interpreter_sees_a_missing_mask():
    kernel = first_kernel(rendering(SMALL), fusion_of(traced(jnp.exp, "f32[1024]")))
    with pytest.raises(AssertionError, match="out of the bounds"):
        interpreter.run(kernel, [np.zeros(1000, np.float32), np.zeros(1024, np.float32)])
