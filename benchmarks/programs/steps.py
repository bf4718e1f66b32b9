"""Whole steps of training and decoding."""

import jax
import jax.numpy as jnp
from jax import lax, nn

from benchmarks.programs.registry import array, program


def _norm(x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _descend(loss, weights):
    value, gradients = jax.value_and_grad(loss)(weights)
    return value, jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients)


@program(*[array(2, 333, 6, 40)] * 4)
def attention_backward(q, k, v, dy):
    return jax.vjp(lambda *qkv: nn.dot_product_attention(*qkv, is_causal=True), q, k, v)[1](dy)


@program([array(200, 384), array(384, 384), array(384, 47)], array(300, 200), array(300, dtype=jnp.int32))
def classifier_step(weights, x, labels):
    def loss(weights):
        h = x
        for w in weights[:-1]:
            h = nn.gelu(_norm(h @ w))
        return -jnp.take_along_axis(nn.log_softmax(h @ weights[-1]), labels[:, None], 1).mean()

    return _descend(loss, weights)


@program([array(144, 432), array(144, 144), array(144, 400), array(400, 144)], array(3, 170, 144))
def transformer_step(weights, x):
    def loss(weights):
        qkv, out, up, down = weights
        q, k, v = (each.reshape(3, 170, 4, 36) for each in jnp.split(_norm(x) @ qkv, 3, -1))
        h = x + nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
        return ((h + nn.silu(_norm(h) @ up) @ down) ** 2).mean()

    return _descend(loss, weights)


@program(array(3, 1, 12, 64), *[array(3, 900, 3, 64, dtype=jnp.bfloat16)] * 2, array(3, dtype=jnp.int32))
def grouped_decode(q, keys, values, lengths):
    return nn.dot_product_attention(
        q, keys.astype(q.dtype), values.astype(q.dtype), key_value_seq_lengths=lengths
    )


@program(array(2, 640), array(16001, 640, dtype=jnp.bfloat16))
def greedy_head(x, embedding):
    logits = _norm(x) @ embedding.T
    return logits.argmax(-1), nn.logsumexp(logits, -1)


@program(*[[array(600, 500), array(500), array(250, 1100)] * 2] * 2)
def factored_update(weights, gradients):
    def update(w, g):
        squares = g * g + 1e-9
        if g.ndim > 1:
            squares = squares.mean(1, keepdims=True) * squares.mean(0) / squares.mean()
        u = g * lax.rsqrt(squares)
        return w - 0.01 * u / jnp.maximum(1, jnp.sqrt((u * u).mean()))

    return jax.tree.map(update, weights, gradients)


@program([array(3, 3, 3, 24), array(3, 3, 24, 40)], array(12, 36, 36, 3))
def convolution_step(weights, images):
    def loss(weights):
        h = images
        for w in weights:
            h = lax.conv_general_dilated(h, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            h = nn.relu(nn.standardize(h, (0, 1, 2), algorithm="stable"))
            h = lax.reduce_window(h, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return (h * h).mean()

    return _descend(loss, weights)


@program(array(40, 20, 72), array(72, 3, 112), array(112, 3, 112))
def recurrent_layer(xs, from_input, from_state):
    def step(h, x):
        a, b = jnp.einsum("bi,igh->gbh", x, from_input), jnp.einsum("bi,igh->gbh", h, from_state)
        keep = nn.sigmoid(a[0] + b[0])
        h = keep * h + (1 - keep) * jnp.tanh(a[2] + nn.sigmoid(a[1] + b[1]) * b[2])
        return h, h

    return lax.scan(step, jnp.zeros((xs.shape[1], len(from_state))), xs)[1]
