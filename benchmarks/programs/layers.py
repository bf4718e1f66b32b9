"""Normalisations, losses and data movement, in other spellings and shapes than the usual."""

import jax
import jax.numpy as jnp
from jax import lax, nn

from benchmarks.programs.registry import array, program


@program(array(12, 197, 197), array(197, dtype=bool))
def masked_softmax(scores, visible):
    weights = jnp.exp(scores - scores.max(-1, keepdims=True)) * visible
    return weights / (weights.sum(-1, keepdims=True) + 1e-9)


@program(array(6, 40, 57, 57), array(40, 1, 1))
def instance_norm(x, scale):
    return nn.leaky_relu(nn.standardize(x, (2, 3), algorithm="stable") * scale)


@program(*[array(5, 411, 896, dtype=jnp.bfloat16)] * 2, array(896))
def rms_norm_gradient(x, dy, scale):
    def norm(x, scale):
        h = x.astype(jnp.float32)
        return (h / jnp.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) * (1 + scale)).astype(x.dtype)

    return jax.vjp(norm, x, scale)[1](dy)


@program(array(130, 12007), array(130, 12007))
def distillation_loss(student, teacher):
    def loss(logits):
        target = nn.log_softmax(teacher / 2)
        return (jnp.exp(target) * (target - nn.log_softmax(logits / 2))).sum(-1).mean()

    return jax.value_and_grad(loss)(student)


@program(array(9000, 81), array(9000, dtype=jnp.int32))
def focal_loss(logits, labels):
    hit = nn.one_hot(labels, 81)
    p = nn.sigmoid(logits)
    return ((hit * (1 - p) + (1 - hit) * p) ** 2 * (nn.softplus(logits) - logits * hit)).sum()


@program(array(8, 56, 56, 96))
def shifted_windows(x):
    return (
        jnp.roll(x, (-3, -3), (1, 2))
        .reshape(8, 8, 7, 8, 7, 96)
        .transpose(0, 1, 3, 2, 4, 5)
        .reshape(-1, 49, 96)
    )


@program(array(6, 38, 38, 72), array(5, 5, 1, 72), array(72, 120))
def separable_convolution(x, depthwise, pointwise):
    layout = ("NHWC", "HWIO", "NHWC")
    h = lax.conv_general_dilated(
        x, depthwise, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=72
    )
    return nn.hard_swish(h) @ pointwise


@program(array(20000, 96), array(700, 30, dtype=jnp.int32), array(700, 30))
def embedding_bag(table, ids, weights):
    return (table[ids] * weights[..., None]).sum(1)


@program(array(3, 160), array(160))
def tiny_norm(x, scale):
    return nn.standardize(nn.gelu(x), algorithm="stable") * scale


@program(array(12000, 3001))
def large_log_softmax(x):
    return nn.log_softmax(x)
