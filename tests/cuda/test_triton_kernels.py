"""What only this back end does, in the interpreter."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.conformance.case import Case
from tests.conformance.cases import attention, causal, einsum, stencil
from tests.conformance.reference import fault
from tests.cuda import interpreter
from tests.cuda.helpers import (
    REFERENCE,
    SMALL,
    diffusion,
    first_kernel,
    fusion_of,
    rendering,
    standardised,
    traced,
)

HEADS = "f32[3,256,16] " * 3
TILES = {"rows": 32, "depth": 32}


def poisoned(tensor):
    return np.full(tensor.shape, 77, tensor.dtype.numpy)


def run(function, signature, arrays=None, **knobs):
    """The kernel, and the bytes that it read, once its results are known to be right."""
    case = Case("", signature, function)
    fusion, arrays = fusion_of(case.module()), arrays or case.arrays()
    kernel = first_kernel(rendering(SMALL), fusion, **knobs)
    buffers = list(map(poisoned, (*(result.type for result in fusion.results), *kernel.scratch)))
    bytes_read = interpreter.run(kernel, [*arrays, *buffers])
    assert not (reason := fault(buffers[: len(fusion.results)], REFERENCE(fusion, arrays))), reason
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


@pytest.mark.parametrize("function", [jnp.matmul, lambda x, w: [x @ w[:, :48], jnp.tanh(x @ w[:, 48:])]])
def test_resident_programs_take_tile_after_tile(function):
    kernel, _ = run(function, "bf16[83,64] bf16[64,96]", rows=16, columns=32, depth=32, splits=1, resident=2)
    assert [call.config["grid_x"] for call in kernel.calls] == [2 * SMALL.multiprocessors]


def test_only_the_last_tile_of_a_row_is_masked():
    kernel, _ = run(lambda x: (x.sum(1), x.argmin(1)), "f32[3,700]:1..2", tile=128, run=4096)
    in_loop = [line for line in kernel.source.splitlines() if line.startswith(" " * 8)]
    assert in_loop
    assert not any(" < 700" in line or " < 60" in line for line in in_loop)


@pytest.mark.parametrize(
    ("function", "signature", "rows"),
    [
        (diffusion, "f32[24,40]", 4),
        (diffusion, "bf16[9,24]", 8),
        (diffusion, "f64[7,6]", 2),
        (partial(diffusion, steps=1), "f32[4,6,12]", 4),
        (diffusion, "f32[100]", 1),
        (diffusion, "bf16[4,8]", 4),
        (stencil, "f32[20,36]:special", 4),
        (lambda x: [x[1:, 2:] * x[:-1, :-2] - x[1:, 1:-1], x[1:, 2:] > x[:-1, 2:]], "s8[13,50]", 4),
        (lambda x, w: x[:, 1:] ^ x[:, :-1] ^ w, "pred[5,33] pred[32]", 2),
    ],
)
def test_patches_read_less_than_single_results(function, signature, rows):
    assert run(function, signature, patch=rows)[1] < run(function, signature, patch=0)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.roll(x, (3, -8), (0, 1)),
        lambda x: jnp.pad(jnp.roll(x, 5, 1), 2),
        lambda x: jnp.concatenate([x[:, :4], x[:, :12]], 1),
        lambda x: jnp.concatenate([x[:, 4:], x[:, 8:12]], 1),
        lambda x: jnp.concatenate([x[1:, 4:], x[:-1, :4]], 1),
    ],
)
def test_rolls_and_what_only_looks_like_one(function):
    run(function, "f32[7,16]")


@pytest.mark.parametrize(
    ("signature", "axes"),
    [
        ("f32[2,640,5]", (0, 1)),
        ("bf16[1100,8]", (0,)),
        ("f32[3,2,256]", (0, 2)),
        ("f64[4096]", (0,)),
    ],
)
def test_a_variance_takes_one_pass(signature, axes):
    size = Case("", signature, None).arrays()[0].nbytes
    knobs = {"tile": 4096, "run": 128, "backwards": 1}
    assert run(partial(standardised, axes=axes), signature, piece=128, **knobs)[1] < 2.6 * size


def test_a_variance_in_one_pass_is_as_exact_far_from_zero():
    x = np.random.default_rng(0).normal(size=(2048, 4)) + 1e4 + np.linspace(0, 3, 2048)[:, None]
    x, variances = x.astype(np.float32), np.zeros(4, np.float32)
    x[::128, 0], x[5, 2], x[700, 3] = 1.1e4, np.inf, np.nan
    kernel = first_kernel(rendering(SMALL), fusion_of(traced(lambda x: x.var(0), "f32[2048,4]")), piece=128)
    assert interpreter.run(kernel, [x, variances, *map(poisoned, kernel.scratch)]) < 1.5 * x.nbytes
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(variances, x.astype(np.float64).var(0), rtol=1e-6)


def test_distances_from_another_centre_take_their_own_pass():
    def spread(x):
        return jnp.square(x - abs(x).mean(0)).sum(0)

    assert run(spread, "f32[1024,4]", piece=128)[1] >= 2 * 4 * 1024 * 4


@pytest.mark.parametrize(
    ("function", "is_short"),
    [
        (lambda x, y: x / (y * y + 1e-3), True),
        (lambda x, y: x * lax.rsqrt(abs(y) + 1e-30), True),
        (lambda x, y: [x / (y * y + 1), x * lax.rsqrt(y * y + 1)], True),
        (lambda x, y: x / (y * y + 1e-38), False),
        (lambda x, y: x / (x * y + 1), False),
        (lambda x, y: x * lax.rsqrt(y * y), False),
        (lambda x, y: x / (abs(y) - 1), False),
    ],
)
def test_one_instruction_divides_by_what_cannot_be_tiny(function, is_short):
    ends = np.array([0, 1e-42, 1e-20, 0.3, 7, 1.5e19, 3e38, np.inf, np.nan], np.float32)
    arrays = [np.ascontiguousarray(each) for each in np.meshgrid(*[np.append(ends, -ends)] * 2)]
    assert ("approx" in run(function, "f32[18,18] " * 2, arrays)[0].source) == is_short


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
def test_only_a_softmax_that_is_stored_in_16_bits_uses_the_hardware_s_exponential(dtype):
    kernel, _ = run(lambda x: jax.nn.softmax(x).astype(dtype), "f32[4,100]:-50..50")
    assert ("ex2" in kernel.source) == (dtype is jnp.bfloat16)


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
