"""A convolution as a loop of matrix products. In f64, XLA's own is a hundred times slower or more."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from fusetune_compiler.ingest.tracing import traced
from fusetune_compiler.ir.build import inverse
from fusetune_compiler.ir.graph import Node


def as_products(convolution: Node) -> Node:
    """Nodes that compute the same from the same operands."""
    return traced(partial(_convolve, convolution), *convolution.operands)[0]


def _convolve(node: Node, source: jax.Array, kernel: jax.Array) -> jax.Array:
    """One product for each position in the window."""
    dtype, groups = node.dtype.numpy, node["feature_group_count"] * node["batch_group_count"]
    batch, features, *places = (node.shape[axis] for axis in node["output_dimensions"])
    source = jnp.moveaxis(source.transpose(node["input_dimensions"]), 1, -1).astype(dtype)
    _, *image, depth = source.shape
    source = jnp.moveaxis(source.reshape(node["batch_group_count"], batch, *image, depth), 0, -2)
    source = source.reshape(batch, *image, node["batch_group_count"] * depth)
    kernel = kernel.transpose(node["kernel_dimensions"]).astype(dtype)
    _, channels, *window = kernel.shape

    holes = (dilation - 1 for dilation in node["lhs_dilation"])
    padding = zip(node["padding_low"], node["padding_high"], holes, strict=True)
    padded = lax.pad(source, jnp.zeros((), dtype), [(0, 0, 0), *padding, (0, 0, 0)])
    taps = kernel.reshape(groups, features // groups, channels, -1).transpose(3, 0, 2, 1)
    strides = (1, *node["window_strides"], 1)
    seen = (batch, *places, groups * channels)
    span = [(size - 1) * stride + 1 for size, stride in zip(seen, strides, strict=True)]

    def add_tap(tap: jax.Array, total: jax.Array) -> jax.Array:
        offsets = zip(jnp.unravel_index(tap, window), node["rhs_dilation"], strict=True)
        corner = (0, *(offset * dilation for offset, dilation in offsets), 0)
        patch = lax.slice(lax.dynamic_slice(padded, corner, span), [0] * len(span), span, strides)
        rows = patch.reshape(-1, groups, channels)
        if channels == 1:
            return total + rows * taps[tap, :, 0]
        return total + jnp.einsum("rgc,gcf->rgf", rows, taps[tap], precision="highest")

    zeros = jnp.zeros((batch * math.prod(places), groups, features // groups), dtype)
    total: jax.Array = lax.fori_loop(0, math.prod(window), add_tap, zeros)
    return jnp.moveaxis(total.reshape(batch, *places, features), -1, 1).transpose(
        inverse(node["output_dimensions"])
    )
