"""Programs around dots, at shapes that fit no tile."""

import jax.numpy as jnp
from jax import nn

from benchmarks.programs.registry import array, program


@program(array(509, 771), array(771, 613))
def matmul(x, w):
    return x @ w


@program(array(7, 131, 333), array(901, 333), array(901))
def linear_relu(x, w, bias):
    return nn.relu(jnp.einsum("btd,nd->btn", x, w) + bias)


@program(array(199, 450), array(450, 1201), array(450, 1201), array(1201, 450))
def geglu(x, gate, up, down):
    return x + (nn.gelu(x @ gate) * (x @ up)) @ down


@program(array(301, 520), array(520, 10, 52), array(520, 2, 52), array(520, 2, 52))
def grouped_projections(x, *weights):
    return [jnp.einsum("td,dhk->htk", x, w) for w in weights]


@program(array(1777, 301), array(1777, 415), array(1777, 415))
def tanh_weight_gradient(x, dy, y):
    return jnp.einsum("bi,bo->io", x, dy * (1 - y * y))


@program(array(3, 1900), array(2501, 1900, dtype=jnp.int8), array(2501))
def int8_rows(x, w, scales):
    return x @ (w.astype(x.dtype) * scales[:, None]).T


@program(*[array(701, 5, 80)] * 3)
def capped_attention(q, k, v):
    scores = 30 * jnp.tanh(jnp.einsum("qhd,khd->hqk", q, k) / 270)
    visible = jnp.tril(jnp.ones(scores.shape[1:], bool))
    return jnp.einsum("hqk,khd->qhd", nn.softmax(jnp.where(visible, scores, -jnp.inf)), v)


@program(*[array(1, 9001, 3, 48)] * 3)
def long_attention(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


@program(array(11, 3500), array(3500, 4300))
def few_rows(x, w):
    return x @ w
