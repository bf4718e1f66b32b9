"""Tunes a transformer of one layer, one of many, and that one again after an edit to one layer.

python -m benchmarks.layers [--layers COUNT]
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from benchmarks.modules import Uncached, in_fresh_process
from fusetune_schemas.config import FusionSearch, TunedConfig
from fusetune_schemas.options import TuneOptions
from fusetune_worker.contract import Tuned
from fusetune_worker.devices import find_devices
from fusetune_worker.tuner import Tuner

BATCH, TOKENS, WIDTH, HEADS = 2, 128, 256, 4


@dataclass
class Remembering(Uncached):
    """A job with a fusion cache."""

    fusions: dict[str, FusionSearch] = field(default_factory=dict)

    def find_fusion(self, fingerprint: str) -> FusionSearch | None:
        return self.fusions.get(fingerprint)

    def save_fusion(self, search: FusionSearch) -> None:
        self.fusions[search.fingerprint] = search


def transformer(activations: Sequence[str]) -> bytes:
    """A layer for each of these functions of `jax.nn`. It imports JAX, so it runs in a process of its own."""
    import jax

    def normal(x: jax.Array) -> jax.Array:
        return jax.nn.standardize(x, variance=x.var(-1, keepdims=True))

    def layer(x: jax.Array, weights: Sequence[jax.Array], activate: Callable[..., jax.Array]) -> jax.Array:
        *projections, out, up, down = weights
        q, k, v = ((normal(x) @ each).reshape(BATCH, TOKENS, HEADS, -1) for each in projections)
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
        return x + activate(normal(x) @ up) @ down

    def model(x: jax.Array, layers: Sequence[Sequence[jax.Array]]) -> jax.Array:
        for weights, name in zip(layers, activations, strict=True):
            x = layer(x, weights, getattr(jax.nn, name))
        return x

    shapes = [(BATCH, TOKENS, WIDTH), *[(WIDTH, WIDTH)] * 4, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    x, *weights = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    return jax.jit(model).lower(x, [weights] * len(activations)).as_text().encode()


def describe(name: str, config: TunedConfig) -> str:
    distinct = {fusion.fingerprint: fusion for fusion in config.fusions}.values()
    return (
        f"{name:<12}{config.tuning_seconds:>10.1f}{len(config.fusions):>9}{len(distinct):>10}"
        f"{sum(not fusion.cached for fusion in distinct):>10}{config.speedup:>7.2f}×  {config.outcome}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, default=12)
    count = parser.parse_args().layers
    deep, cache = ["gelu"] * count, Remembering()
    edited = [*deep[: count // 2], "silu", *deep[count // 2 + 1 :]]
    runs = [
        ("1 layer", deep[:1], Uncached()),
        (f"{count} layers", deep, cache),
        ("one edited", edited, cache),
    ]

    print(f"{'':<12}{'tuning s':>10}{'fusions':>9}{'distinct':>10}{'searched':>10}{'ratio':>8}")
    device = find_devices()[0]
    for name, activations, job in runs:
        module = in_fresh_process(transformer, activations)
        with Tuner(device) as tuner:
            tuned = tuner.tune(module, TuneOptions(), job)
        assert isinstance(tuned, Tuned)
        print(describe(name, tuned.config), flush=True)


if __name__ == "__main__":
    main()
