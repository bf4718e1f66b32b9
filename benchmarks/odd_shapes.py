"""Writes programs around dots, at shapes that fit no tile: `python -m benchmarks.odd_shapes FOLDER`."""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, nn


def matmul(x: Array, w: Array) -> Array:
    return x @ w


def linear_relu(x: Array, w: Array, bias: Array) -> Array:
    return nn.relu(jnp.einsum("btd,nd->btn", x, w) + bias)


def geglu(x: Array, gate: Array, up: Array, down: Array) -> Array:
    return x + (nn.gelu(x @ gate) * (x @ up)) @ down


def grouped_projections(x: Array, *weights: Array) -> list[Array]:
    return [jnp.einsum("td,dhk->htk", x, w) for w in weights]


def tanh_weight_gradient(x: Array, dy: Array, y: Array) -> Array:
    return jnp.einsum("bi,bo->io", x, dy * (1 - y * y))


def int8_rows(x: Array, w: Array, scales: Array) -> Array:
    return x @ (w.astype(x.dtype) * scales[:, None]).T


def capped_attention(q: Array, k: Array, v: Array) -> Array:
    scores = 30 * jnp.tanh(jnp.einsum("qhd,khd->hqk", q, k) / 270)
    visible = jnp.tril(jnp.ones(scores.shape[1:], bool))
    return jnp.einsum("hqk,khd->qhd", nn.softmax(jnp.where(visible, scores, -jnp.inf)), v)


def _array(*shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


PROGRAMS: dict[Any, list[jax.ShapeDtypeStruct]] = {
    matmul: [_array(509, 771), _array(771, 613)],
    linear_relu: [_array(7, 131, 333), _array(901, 333), _array(901)],
    geglu: [_array(199, 450), _array(450, 1201), _array(450, 1201), _array(1201, 450)],
    grouped_projections: [_array(301, 520), _array(520, 10, 52), _array(520, 2, 52), _array(520, 2, 52)],
    tanh_weight_gradient: [_array(1777, 301), _array(1777, 415), _array(1777, 415)],
    int8_rows: [_array(3, 1900), _array(2501, 1900, dtype=jnp.int8), _array(2501)],
    capped_attention: [_array(701, 5, 80)] * 3,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for program, arguments in PROGRAMS.items():
        (folder / f"{program.__name__}.hlo").write_text(jax.jit(program).lower(*arguments).as_text("hlo"))


if __name__ == "__main__":
    main()
