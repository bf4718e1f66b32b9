"""The speed suite: sixteen JAX programs, at a CPU size and a GPU size.

`python -m benchmarks.suite FOLDER` writes FOLDER/cpu/*.hlo and FOLDER/gpu/*.hlo.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax

f32, bf16, i32, i8 = jnp.float32, jnp.bfloat16, jnp.int32, jnp.int8


def softmax(x):
    return jax.nn.softmax(x.astype(f32), axis=-1).astype(x.dtype)


def layernorm_residual(x, residual, scale, bias):
    h = x.astype(f32) + residual
    centred = h - h.mean(-1, keepdims=True)
    variance = jnp.square(centred).mean(-1, keepdims=True)
    return (centred * lax.rsqrt(variance + 1e-5) * scale + bias).astype(x.dtype)


def layernorm_backward(x, residual, scale, bias, dy):
    return jax.vjp(layernorm_residual, x, residual, scale, bias)[1](dy)


def rmsnorm_bf16(x, scale):
    h = x.astype(f32)
    return (h * lax.rsqrt(jnp.square(h).mean(-1, keepdims=True) + 1e-6) * scale).astype(x.dtype)


def cross_entropy_grad(logits, labels):
    def loss(z):
        picked = jax.nn.log_softmax(z.astype(f32)) * jax.nn.one_hot(labels, z.shape[-1])
        return -picked.sum(-1).mean()

    return jax.value_and_grad(loss)(logits)


def batchnorm_relu(x, scale, bias):
    h, axes = x.astype(f32), (0, 1, 2)
    normal = (h - h.mean(axes)) * lax.rsqrt(h.var(axes) + 1e-5)
    return jax.nn.relu(normal * scale + bias).astype(x.dtype)


def rope_transpose(x, cos, sin):
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1).transpose(0, 2, 1, 3)


def nbody(position, mass):
    offset = position[:, None] - position[None]
    squared = jnp.square(offset).sum(-1) + 1e-2
    return (offset * (mass * lax.rsqrt(squared) / squared)[..., None]).sum(1)


def heat_stencil(u):
    for _ in range(4):
        around = sum(jnp.roll(u, step, axis) for step in (1, -1) for axis in (0, 1))
        u = u + 0.1 * (around - 4 * u)
    return u


def adam(rate, params, grads, means, squares):
    """Every tensor's update reads the one `rate` operand."""
    updated = []
    for p, g, m, v in zip(params, grads, means, squares, strict=True):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        updated.append((p - rate * m / (jnp.sqrt(v) + 1e-8), m, v))
    return updated


def dense_gelu(x, w, bias):
    return jax.nn.gelu(x @ w + bias)


def swiglu_mlp(x, gate, up, down):
    return (jax.nn.silu(x @ gate) * (x @ up)) @ down


def qkv_heads(x, wq, wk, wv):
    return [(x @ w).reshape(x.shape[0], -1, 64).transpose(1, 0, 2) for w in (wq, wk, wv)]


def weight_gradient(x, dy, activation):
    """A dot whose left operand is transposed, with a producer on the right."""
    return x.T @ jnp.where(activation > 0, dy, 0)


def int8_decode(x, weights, scales):
    """Group-wise dequantisation: a reshape stands between the producer and the dot."""
    dequantised = weights.astype(x.dtype) * scales[:, None, :]
    return x @ dequantised.reshape(-1, weights.shape[-1])


def causal_attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def arguments(gpu):
    """Map each program to its argument shapes. The GPU size is larger and mostly bf16."""

    def a(*shape, dtype=bf16 if gpu else f32):
        return jax.ShapeDtypeStruct(shape, dtype)

    def pick(on_cpu, on_gpu):
        return on_gpu if gpu else on_cpu

    rows, width = pick((2048, 768), (32768, 4096))
    norm = [a(rows, width), a(rows, width), a(width), a(width)]
    tokens, vocabulary = pick((256, 8192), (8192, 32000))
    batch, length, heads = pick((2, 512, 16), (8, 4096, 32))
    bodies, side, d = pick((1024, 1024, 64), (16384, 8192, 512))
    tree = [a(*shape, dtype=f32) for shape in [(d, d), (d,), (4 * d, d), (4 * d,)]] * 12
    m, k, hidden = pick((256, 512, 1408), (8192, 4096, 11008))
    groups, out = pick((16, 2048), (64, 28672))
    channels = pick(64, 256)
    return {
        softmax: [a(*pick((2048, 1024), (16384, 8192)))],
        layernorm_residual: norm,
        layernorm_backward: [*norm, a(rows, width)],
        rmsnorm_bf16: [a(rows, 2048, dtype=bf16), a(2048, dtype=bf16)],
        cross_entropy_grad: [a(tokens, vocabulary), a(tokens, dtype=i32)],
        batchnorm_relu: [a(pick(32, 256), 32, 32, channels), a(channels), a(channels)],
        rope_transpose: [a(batch, length, heads, 128), a(length, 1, 64), a(length, 1, 64)],
        nbody: [a(bodies, 3, dtype=f32), a(bodies, dtype=f32)],
        heat_stencil: [a(side, side, dtype=f32)],
        adam: [a(dtype=f32), tree, tree, tree, tree],
        dense_gelu: [a(4 * m, k // 2), a(k // 2, 2 * k), a(2 * k)],
        swiglu_mlp: [a(m, k), a(k, hidden), a(k, hidden), a(hidden, k)],
        qkv_heads: [a(m, k), a(k, k), a(k, k), a(k, k)],
        weight_gradient: [a(rows, k // 2), a(rows, k), a(rows, k)],
        int8_decode: [a(pick(4, 16), groups * 128), a(groups, 128, out, dtype=i8), a(groups, out)],
        causal_attention: [a(*pick((1, 512, 8, 64), (4, 2048, 16, 128)))] * 3,
    }


if __name__ == "__main__":
    for size in ("cpu", "gpu"):
        folder = Path(sys.argv[1]) / size
        folder.mkdir(parents=True, exist_ok=True)
        for program, shapes in arguments(size == "gpu").items():
            text = jax.jit(program).lower(*shapes).as_text("hlo")
            (folder / f"{program.__name__}.hlo").write_text(text)
