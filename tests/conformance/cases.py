"""What every back end must compute. A fault that the differential tests find gets a case here."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from tests.conformance.case import Case

FLOATS = ("f32", "f64", "bf16", "f16")
INTEGERS = ("s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64")


def arithmetic(x, y):
    return x * y + x, x / y, jnp.maximum(x, y), jnp.where(x < y, -x, abs(y)), lax.rem(x, y), x >= y


def transcendentals(x):
    return jnp.exp(x), jnp.tanh(x), jnp.log(abs(x)), lax.rsqrt(abs(x)), lax.erf(x), jnp.sin(x), jnp.floor(x)


def bitwise(x, y):
    shifts = lax.shift_left(x, y), lax.shift_right_logical(x, y), lax.shift_right_arithmetic(x, y)
    return x * y - x, lax.div(x, y), lax.rem(x, y), (x & y) ^ ~x, jnp.minimum(x, y), x < y, *shifts


def conversions(x):
    return [x.astype(dtype) for dtype in (jnp.bfloat16, jnp.float16, jnp.float32, jnp.int8, jnp.uint32, bool)]


def layer_norm(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale


def rope(x, angle):
    first, second = jnp.split(x, 2, -1)
    cos, sin = jnp.cos(angle)[:, None], jnp.sin(angle)[:, None]
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1).swapaxes(0, 1)


def stencil(x):
    for _ in range(2):
        p = jnp.pad(x, 1)
        x = x + 0.1 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * x)
    return x


def forces(position, mass):
    gap = position[None] - position[:, None]
    return (gap * (mass * lax.rsqrt((gap * gap).sum(-1) + 0.1) ** 3)[..., None]).sum(1)


def pulled_back(function):
    """The gradients of `function`, given its operands and then that of its result."""
    return lambda *arrays: jax.vjp(function, *arrays[:-1])[1](arrays[-1])


def integer_product(a, b):
    return lax.dot_general(a, b, (((1,), (1,)), ((), ())), preferred_element_type=jnp.int32)


def window(op, initial, size, strides, padding, **dilations):
    return lambda x: lax.reduce_window(x, x.dtype.type(initial), op, size, strides, padding, **dilations)


def gather(numbers, sizes):
    return partial(lax.gather, dimension_numbers=lax.GatherDimensionNumbers(*numbers), slice_sizes=sizes)


def update(x, part, *starts):
    return lax.dynamic_update_slice(x, part * 2, starts, allow_negative_indices=False)


def dynamic_slice(x, *starts, sizes):
    return lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False)


def einsum(formula, result=None):
    return partial(jnp.einsum, formula, preferred_element_type=result)


def convolution(strides, padding, layouts=("NHWC", "HWIO", "NHWC"), **options):
    return partial(
        lax.conv_general_dilated,
        window_strides=strides,
        padding=padding,
        dimension_numbers=layouts,
        **options,
    )


def picked_gradient(x, labels):
    return jax.grad(lambda x: jnp.take_along_axis(jax.nn.log_softmax(x), labels, 1).sum())(x)


def attention(q, k, v, bias=0.0, *, cap=None, visible=None, masked=-2.38e38):
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32) / 8 + bias
    scores = cap * jnp.tanh(scores / cap) if cap else scores
    if visible:
        rows, columns = (lax.broadcasted_iota(jnp.int32, scores.shape[-2:], axis) for axis in (0, 1))
        scores = jnp.where(visible(rows, columns), scores, masked)
    return jax.nn.softmax(scores).astype(v.dtype) @ v


causal = partial(attention, visible=lambda row, column: column <= row)


def causal_with_nan(q, k, v):
    """0 × NaN is NaN, so the NaN reaches the rows that do not see it."""
    return causal(q, k, v + jnp.pad(jnp.full((1, 1, 1), jnp.nan), [(0, 1), (v.shape[1] - 1, 0), (0, 23)]))


def adam(rate, *tensors):
    triples = zip(tensors[0::3], tensors[1::3], tensors[2::3], strict=True)
    moments = [(p, g, 0.9 * v + 0.1 * g * g) for p, g, v in triples]
    return [(p - rate * g / (jnp.sqrt(v) + 1e-8), v) for p, g, v in moments]


def scanned(x, weights):
    return lax.scan(lambda h, w: (jnp.tanh(h @ w / 8), h.sum(-1)), x, weights)


def pixels(x):
    return jnp.stack([x[..., 2], x[..., 0] + x[..., 1], x[..., 0]], -1), x[..., 1]


def limited(x):
    limits = 0.0, -0.0, 6.0, -2.5, 1e-40, jnp.inf, jnp.nan
    return [extremum(x, limit) for extremum in (jnp.maximum, jnp.minimum) for limit in limits]


def threefry(key):
    return jax.random.bits(jax.random.wrap_key_data(key), (37, 29))


def _heads(q, k=None, dtype="f32"):
    return f"{dtype}[{q}] {dtype}[{k or q}] {dtype}[{k or q}]"


ELEMENTWISE = [
    *(Case(f"arithmetic_{t}", f"{t}[7,67]:special {t}[7,67]:special", arithmetic) for t in FLOATS),
    *(Case(f"transcendentals_{t}", f"{t}[131]", transcendentals) for t in FLOATS),
    *(Case(f"bitwise_{t}", f"{t}[5,71]:special {t}[5,71]:special", bitwise) for t in INTEGERS),
    *(Case(f"convert_{t}", f"{t}[149]:special", conversions) for t in ("f32", "bf16", "s64", "u8", "pred")),
    Case("constant_limits", "f32[149]:special", limited),
    Case("booleans", "pred[9,77] pred[77]", lambda x, y: (x & y, x ^ ~y, x.any(1), x.all(0), x.sum())),
    Case("scalars", "f32[] f32[]", lambda x, y: x * y + 1),
    Case("broadcasts", "f32[13,1,19] f32[11,1] f32[]", lambda x, y, z: x * y + z),
    Case("many_programs", "f32[401,1009] f32[1009]", lambda x, y: jnp.tanh(x) * y),
    Case("iota", "f32[23,41]", lambda x: jnp.triu(x, 3) + jnp.arange(41.0) + jnp.eye(23, 41)),
    Case("threefry", "u32[2]", threefry),
]

MOVEMENT = [
    *(Case(f"transpose_{t}", f"{t}[37,53]", jnp.transpose) for t in ("f32", "f64", "bf16", "s8", "pred")),
    Case("transpose_large", "f32[523,701]", lambda x: jnp.exp(x).T),
    Case("transpose_4d", "f32[3,17,5,33]", lambda x: x.transpose(2, 3, 0, 1)),
    Case("plus_transpose", "f32[67,67]", lambda x: x + x.T),
    Case("reverse", "f32[19,45]", lambda x: x[::-1, ::-1] + x[:, ::-1]),
    Case("reverse_transposed", "s32[35,45]", lambda x: (x[:, ::-1].T, x.T[:, ::-1])),
    Case("strided_slices", "f32[31,203]", lambda x: (x[1::2, 3::2], x[:, ::3], x[2:29:5, 1::7])),
    Case("reshape_coprime", "f32[35,33]", lambda x: x.T.reshape(21, 55).T + 1),
    Case(
        "reshape_split", "s32[6,8,20]", lambda x: x.reshape(12, 4, 4, 5).transpose(1, 3, 0, 2).reshape(10, -1)
    ),
    Case("concatenate_minor", "f32[9,5] f32[9,37] f32[9,1]", lambda *x: jnp.concatenate(x, 1) * 2),
    Case("concatenate_major", "s16[3,41] s16[18,41]", lambda *x: jnp.concatenate(x).T),
    Case("interleave", "f32[7,43] f32[7,43]", lambda x, y: jnp.stack([x, y], -1).reshape(7, 86)),
    *(Case(f"pixels_{t}", f"{t}[5,75,3]", pixels) for t in ("f32", "bf16", "u8")),
    Case("roll", "f32[11,97]", lambda x: jnp.roll(x, (3, -40), (0, 1))),
    Case("rope", "f32[29,3,48] f32[29,24]", rope),
    Case("pad_edges", "f32[9,37] f32[]", lambda x, v: lax.pad(x, v, [(2, 1, 0), (19, 5, 0)])),
    Case("pad_interior", "s32[9,37] s32[]", lambda x, v: lax.pad(x, v, [(1, 0, 1), (2, 3, 2)])),
    Case("pad_negative", "f32[9,37] f32[]", lambda x, v: lax.pad(x, v, [(-2, 3, 0), (-5, -4, 1)])),
    Case(
        "pad_after_product",
        "f32[64] f32[]",
        lambda x, s: lax.reduce_window(x * s - s, 0.0, lax.add, (64,), (1,), [(62, 1)]),
    ),
    Case("pad_after_log", "f32[9,37]:1..2", lambda x: jnp.pad(jnp.log(x), 3).sum(1)),
    Case("stencil", "f32[67,131]", stencil),
    Case("gather_rows", "f32[23,37] s32[19,1]:-5..30", gather([(1,), (0,), (0,)], (1, 37))),
    Case("gather_columns", "f32[7,53] u8[41,1]", gather([(0,), (1,), (1,)], (7, 1))),
    Case("gather_points", "s16[11,13] s64[5,21,2]:special", gather([(), (0, 1), (1, 0)], (1, 1))),
    Case("gather_windows", "bf16[17,40] s32[9,2]:-9..45", gather([(1, 2), (), (0, 1)], (3, 19))),
    Case("take_along_axis", "f32[37,29] s32[37,1]:0..28", partial(jnp.take_along_axis, axis=1)),
    Case("gather_of_gather", "f32[31] s32[17]:0..30 s32[45]:0..16", lambda x, i, j: x[i[j]]),
    Case("dynamic_slice", "f32[19,83] s32[]:2..5 s32[]:9..20", partial(dynamic_slice, sizes=(7, 37))),
    Case(
        "dynamic_slice_clamped", "f32[19,83] s32[]:-9..-1 s32[]:70..99", partial(dynamic_slice, sizes=(7, 37))
    ),
    Case("update_in_place", "f32[19,83] f32[7,37] s32[]:2..5 s32[]:9..20", update),
    Case("update_clamped", "s8[19,83] s8[7,37] s32[]:15..99 s32[]:-9..-1", update),
    Case("update_and_read", "f32[19,83] f32[7,37] u32[] u32[]:3..9", lambda x, *r: update(x + 1, *r) * x),
    Case("update_from_itself", "f32[97] s32[]:5..9", lambda x, start: update(x, x[:60], start)),
]

REDUCTIONS = [
    *(
        Case(f"sum_axes_{''.join(map(str, axes))}", "f32[7,19,37]", partial(jnp.sum, axis=axes))
        for axes in [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    ),
    *(
        Case(f"reduce_{t}", f"{t}[13,71]", lambda x: (x.sum(1, x.dtype), x.max(0), x.min(1)))
        for t in ("f64", "bf16", "f16", "s8", "u16", "s64")
    ),
    Case("product", "f32[5,37]:1..2 s32[5,37]", lambda x, y: (x.prod(1), (y | 1).prod(1))),
    Case("bits", "u32[9,21]", lambda x: (jnp.bitwise_xor.reduce(x, 1), jnp.bitwise_and.reduce(x | 255, 0))),
    Case("max_keeps_nan", "f32[41,133]:nans", lambda x: (x.max(1), x.min(0), x.max())),
    Case("max_of_negatives", "f32[5,21]:-9..-1", lambda x: x.max(1)),
    Case("initial_value", "s32[9,37] s32[]", lambda x, initial: lax.reduce(x, initial, lax.max, (1,))),
    Case("split_all", "s32[700001]", jnp.sum),
    Case("split_rows", "f32[2,300007]:ties", lambda x: (x * x).sum(1)),
    Case("split_columns", "s32[9001,67]", lambda x: x.sum(0)),
    Case("split_then_used", "f32[5003,131]", lambda x: x - x.mean(0)),
    Case("softmax", "f32[211,1031]:-50..50", jax.nn.softmax),
    Case("softmax_columns", "f32[301,67]", partial(jax.nn.softmax, axis=0)),
    Case("softmax_long", "f32[100003]", jax.nn.softmax),
    Case("softmax_bf16", "bf16[17,93]", jax.nn.softmax),
    Case("softmax_nan", "f32[37,45]:nans", jax.nn.log_softmax),
    Case("layer_norm", "f32[3,43,257] f32[257]", layer_norm),
    Case(
        "layer_norm_backward",
        "f32[521,259] f32[259] f32[521,259]",
        lambda x, scale, given: jax.vjp(layer_norm, x, scale)[1](given),
    ),
    Case(
        "group_norm", "f32[3,35,24] f32[1]", lambda x, s: layer_norm(x.reshape(3, 7, 120), s).reshape(x.shape)
    ),
    Case("rows_and_columns", "s32[1201,523]", lambda x: (x.sum(0), x.sum(1), x.max(), x + 1)),
    Case("wide_columns", "bf16[131,523]:nans", lambda x: (x.max(0), x.astype(jnp.float32).sum(0))),
    Case(
        "layer_norm_gradient",
        "f32[3,45,331] f32[331] f32[3,45,331]",
        pulled_back(layer_norm),
    ),
    Case(
        "groups_of_channels",
        "f32[2,12,7,9] f32[12,1,1]",
        lambda x, scale: layer_norm(x.reshape(2, 4, -1), 1).reshape(x.shape) * scale,
    ),
    Case("rows_and_columns_square", "s32[67,67]", lambda x: x.sum(0) * x.sum(1) + x),
    Case("sum_of_maxima", "s32[29,31,37]", lambda x: x.max(2).sum(0)),
    Case("sum_of_broadcast", "f32[37]", lambda x: jnp.broadcast_to(x, (21, 37)).sum(0)),
    Case("statistic_read_twice", "f32[37,37]", lambda x: (lambda s: s[:, None] - s)(x.sum(1))),
    Case("forces", "f32[211,3] f32[211]:1..2", forces),
    Case("argmax_rows", "f32[41,133]:nans", lambda x: (x.argmax(1), x.argmin(1))),
    Case("argmax_columns", "bf16[133,41]:nans", lambda x: x.argmax(0)),
    Case("argmax_split", "f32[2,300007]:ties", lambda x: x.argmax(1)),
    Case("argmax_of_infinities", "f32[9,37]", lambda x: (abs(x) * -jnp.inf).argmax(1)),
    Case("argmin_integers", "s8[19,301]:ties", lambda x: x.argmin(1)),
    Case("max_pool", "f32[2,17,19,21]:nans", window(lax.max, "-inf", (1, 3, 3, 1), (1, 2, 2, 1), "SAME")),
    Case("window_sum", "s32[5,131]", window(lax.add, 0, (1, 41), (1, 3), [(0, 0), (40, 7)])),
    Case(
        "window_dilated",
        "f32[9,29]",
        window(lax.add, 0, (2, 3), (1, 2), [(1, 1), (2, 0)], base_dilation=(2, 3), window_dilation=(3, 2)),
    ),
]

DOTS = [
    Case("matmul", "f32[37,53] f32[53,71]", jnp.matmul),
    Case("matmul_large", "f32[211,523] f32[523,307]", jnp.matmul),
    Case("matmul_deep", "f32[19,9001]:ties f32[9001,21]:ties", jnp.matmul),
    Case("matmul_special", "f32[37,5]:special f32[5,41]:special", jnp.matmul),
    *(Case(f"matmul_{t}", f"{t}[21,67] {t}[67,35]", jnp.matmul) for t in ("f64", "bf16", "f16", "s32")),
    Case("matmul_bf16_to_f32", "bf16[45,131] bf16[131,67]", einsum("ik,kj->ij", jnp.float32)),
    Case("matmul_s8", "s8[35,131] s8[131,67]", einsum("ik,kj->ij", jnp.int32)),
    *(
        Case(f"matmul_{a}_{b}", f"{a}[21,68]:special {b}[35,68]", integer_product)
        for a, b in (("u8", "u8"), ("u8", "s8"), ("s8", "u8"), ("s8", "s8"))
    ),
    Case("matmul_bf16_special", "bf16[21,7]:special bf16[7,35]:special", einsum("ik,kj->ij", jnp.float32)),
    Case("matmul_s16", "s16[21,9]:special s16[35,9]:special", einsum("ik,jk->ij", jnp.int32)),
    Case("masked_scores", "s32[211,9] s32[263,9]", lambda a, b: jnp.tril(a @ b.T, 20).sum(1)),
    Case("left_transposed", "f32[131,37] f32[131,67]", einsum("ki,kj->ij")),
    Case("right_transposed", "f32[37,131] f32[67,131]", einsum("ik,jk->ij")),
    Case("result_transposed", "f32[37,53] f32[53,71]", lambda a, b: (a @ b).T),
    Case("batched", "f32[3,19,5,23] f32[23,5,3,37]", einsum("aibk,kbaj->abij")),
    Case("two_contracted", "f32[19,7,11] f32[11,37,7]", einsum("ikl,ljk->ij")),
    Case("outer", "f32[19] f32[37]", lambda a, b: lax.dot_general(a, b, (((), ()), ((), ())))),
    Case("inner", "f32[1031] f32[1031]", jnp.dot),
    Case("matrix_vector", "f32[523,1031] f32[1031]", jnp.dot),
    Case("few_rows", "f32[3,1031] f32[1031,523]", jnp.dot),
    Case("slabs", "f32[7,523] f32[523,1531]", jnp.matmul),
    Case(
        "slabs_in_groups",
        "f32[9,5,131] s8[5,131,3301] f32[5,1,3301]",
        lambda x, w, scale: jnp.einsum("igk,gkj->ij", x, w.astype(x.dtype) * scale),
    ),
    Case(
        "narrow_slabs",
        "f32[4,4096] " + 4 * "f32[4096,192] ",
        lambda x, a, b, c, d: jnp.tanh(x @ a / 99) * (x @ b) + (x @ c) * (x @ d),
    ),
    Case(
        "repeated_slabs",
        "f32[3,600] f32[600,1524]",
        lambda x, w: jnp.einsum("mhk,hkn->mn", jnp.repeat(x[:, None], 5, 1), jnp.repeat(w[None], 5, 0)),
    ),
    Case("normalised_wide", "bf16[37,331] bf16[331,523]", lambda x, w: layer_norm(x, 2) @ w),
    Case("projected_scores", "f32[131,67] f32[67,35] f32[67,35]", lambda x, a, b: (x @ a) @ (x @ b).T),
    Case("centred_product", "f32[523,67] f32[67,71]", lambda x, w: (x @ w, x @ w - (x @ w).mean(0))),
    Case("gram", "f32[67,67]", lambda x: x @ x.T + x),
    Case(
        "dequantised", "f32[2,521] s8[521,307] f32[307]", lambda x, w, scale: x @ (w.astype(x.dtype) * scale)
    ),
    Case("concatenated", "f32[37,19] f32[37,22] f32[41,35]", lambda a, b, w: jnp.concatenate([a, b], 1) @ w),
    Case("normalised", "f32[67,131] f32[131] f32[131,71]", lambda x, scale, w: layer_norm(x, scale) @ w),
    Case("dense_gelu", "f32[67,131] f32[131,71] f32[71]", lambda x, w, b: jax.nn.gelu(x @ w + b)),
    Case("dense_softmax", "f32[67,31] f32[31,71]", lambda x, w: jax.nn.softmax(x @ w)),
    Case(
        "swiglu",
        "f32[43,37] f32[37,83] f32[37,83] f32[83,37]",
        lambda x, gate, up, down: (jax.nn.silu(x @ gate) * (x @ up)) @ down,
    ),
    Case(
        "qkv_heads",
        "f32[43,37] f32[37,60] f32[37,60] f32[37,60]",
        lambda x, *weights: [(x @ w).reshape(43, 3, 20).swapaxes(0, 1) for w in weights],
    ),
    Case("weight_gradient", "f32[523,37] f32[523,67]", lambda x, g: (x.T @ g, g.sum(0))),
]

CONVOLUTIONS = [
    Case("convolution", "f32[2,13,11,5] f32[3,3,5,21]", convolution((1, 1), "SAME")),
    Case(
        "convolution_channels_first",
        "f32[2,5,17,37] f32[7,5,3,2]",
        convolution((2, 1), [(2, 0), (-1, 3)], ("NCHW", "OIHW", "NCHW")),
    ),
    Case(
        "convolution_dilated",
        "bf16[1,7,9,6] bf16[3,2,6,19]",
        convolution((1, 2), [(2, 2), (1, 0)], lhs_dilation=(2, 3), rhs_dilation=(1, 2)),
    ),
    Case(
        "convolution_transposed",
        "f32[1,4,7,6] f32[3,2,6,19]",
        convolution((1, 1), [(2, 2), (1, -1)], lhs_dilation=(2, 2)),
    ),
    Case(
        "convolution_gradients",
        "f32[2,7,5,5] f32[3,2,5,19] f32[2,4,5,19]",
        pulled_back(convolution((2, 1), "SAME")),
    ),
    *(
        Case(
            f"convolution_gradients_in_{groups}_groups",
            f"f32[2,5,7,18] f32[2,3,{18 // groups},18] f32[2,5,7,18]",
            pulled_back(convolution((1, 1), "SAME", feature_group_count=groups)),
        )
        for groups in (3, 18)
    ),
    Case(
        "convolution_grouped",
        "s32[2,19,9] s32[3,3,21]",
        convolution((1,), "SAME", ("NWC", "WIO", "NWC"), feature_group_count=3),
    ),
    Case(
        "convolution_depthwise",
        "f32[1,9,11,19] f32[3,3,1,38]",
        convolution((2, 2), "SAME", feature_group_count=19),
    ),
]

SCATTERS = [
    Case("take_along_axis_gradient", "f32[19,37] s32[19,1]:-40..40", picked_gradient),
    Case("set_interior", "f32[19,37] f32[17,34]", lambda x, y: x.at[1:-1, 2:-1].set(y)),
    Case("add_to_interior", "s32[19,37]", lambda x: x.at[1:, :-2].add(x[:-1, 2:])),
]

ATTENTION = [
    Case("attention", _heads("2,67,24"), attention),
    Case("attention_causal", _heads("3,301,40"), causal),
    Case("attention_bf16", _heads("2,131,32", dtype="bf16"), causal),
    Case("attention_bias", _heads("2,67,24") + " f32[2,67,67]", causal),
    Case("attention_soft_cap", _heads("2,131,24"), partial(causal, cap=2.0)),
    Case(
        "attention_window",
        _heads("2,263,24"),
        partial(attention, visible=lambda i, j: (j <= i) & (j > i - 50)),
    ),
    Case("attention_infinite_mask", _heads("2,131,24"), partial(causal, masked=-jnp.inf)),
    Case(
        "attention_unequal",
        _heads("2,19,24", "2,263,24"),
        partial(attention, visible=lambda i, j: j <= i + 99),
    ),
    # A row that sees nothing takes the mean of all values.
    Case("attention_empty_rows", _heads("2,263,24"), partial(attention, visible=lambda i, j: j < i - 99)),
    # For the first rows the two edges cross, and no key is visible.
    Case(
        "attention_wedge",
        _heads("263,24"),
        partial(attention, visible=lambda i, j: (j <= i) & (i + j >= 262)),
    ),
    Case("attention_soft_mask", _heads("263,24"), partial(causal, masked=-1.0)),
    Case("attention_prefix", _heads("263,24"), partial(attention, visible=lambda i, j: (j <= i) | (j < 70))),
    Case("attention_sharp", "f32[263,24]:-40..40 f32[263,24]:ties f32[263,24]", causal),
    Case(
        "attention_nan_in_masked_keys",
        "f32[263,24] f32[263,24]:nans f32[263,24]",
        partial(attention, visible=lambda i, j: (j <= i) & (j > i - 3)),
    ),
    Case("attention_decode", _heads("4,1,40", "4,523,40"), attention),
    Case(
        "attention_grouped",
        _heads("131,6,24", "131,2,24"),
        partial(jax.nn.dot_product_attention, is_causal=True),
    ),
    Case("attention_nan_in_masked_values", _heads("2,263,24"), causal_with_nan),
]

MODELS = [
    Case(
        "adam",
        "f32[]:0..1 "
        + " ".join(f"f32[{s}] f32[{s}] f32[{s}]:0..1" for s in ("37,19", "37,19", "131", "3,5,7")),
        adam,
    ),
    Case(
        "global_norm", "f32[37,19] f32[131] f32[3,5,7]", lambda *xs: jnp.sqrt(sum((x * x).sum() for x in xs))
    ),
    Case("cumulative_sum", "f32[19,531]:ties", lambda x: lax.cumsum(x, 1)),
    Case("cumulative_maximum", "f32[67,19]:nans", lambda x: lax.cummax(x, 0, reverse=True)),
    Case("long_column_variance", "f32[1320,19]:990..1010", lambda x: (x - x.mean(0)) * lax.rsqrt(x.var(0))),
    Case("weighted_mean", "f32[32,200] f32[200]:1..2", lambda x, w: x - (x * w).sum(-1)[:, None] / w.sum()),
    Case("sign_of_row", "bf16[64,200]", lambda x: jnp.where(jnp.signbit(x.max(-1, keepdims=True)), x, -x)),
    Case("sign_of_column", "f16[4096,20]", lambda x: jnp.copysign(x[0], x.min(0))),
    Case("swapped", "f32[19,37] f32[19,37]", lambda x, y: (x + y, x - y, x * y)),
    Case("scan", "f32[5,19] f32[3,19,19]", scanned),
]

CASES = [*ELEMENTWISE, *MOVEMENT, *REDUCTIONS, *DOTS, *CONVOLUTIONS, *SCATTERS, *ATTENTION, *MODELS]
