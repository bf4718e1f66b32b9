"""Random convolutional networks and their gradients. They reach the halos, phases and tallies."""

import math
import random
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from tests.conformance.case import Case

_SIDES = (3, 5, 8, 13, 17, 22)
_CHANNELS = (1, 3, 6, 16, 21, 34)
_LARGEST_WINDOW = 4


def _convolved(chance, x, weights):
    def each(*options):
        return [chance.choice(options) for _ in range(2)]

    window, channels = each(1, 2, 3, 3, _LARGEST_WINDOW), x.shape[-1]
    groups = chance.choice([1, 1, 1, channels, math.gcd(channels, 6)])
    features = chance.choice(_CHANNELS) if groups == 1 else channels
    kernel = weights[: window[0], : window[1], : channels // groups, :features] / channels
    spread = each(1, 1, 1, 2) if x.size < 3000 else [1, 1]
    source = chance.choice(["NHWC", "NHWC", "NCHW"])
    return lax.conv_general_dilated(
        x.transpose(["NHWC".index(axis) for axis in source]),
        kernel,
        each(1, 1, 1, 2, 3),
        [(chance.randint(0, size), size) for size in window],
        spread,
        [2 if size == 2 and chance.random() < 0.3 else 1 for size in window],
        (source, "HWIO", "NHWC"),
        groups,
    )


def _grouped(chance, x, weights):
    groups = x.reshape(len(x), chance.choice([1, x.shape[1]]), -1)
    return (groups - groups.mean(-1, keepdims=True)).reshape(x.shape) * weights[0, 0, 0, : x.shape[-1]]


_STEPS = [
    *[_convolved] * 5,
    _grouped,
    lambda chance, x, weights: jnp.tanh(x),
    lambda chance, x, weights: x - x.mean((0, 1, 2)),
    lambda chance, x, weights: x * x.mean(0),
    lambda chance, x, weights: jnp.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)])[:, ::-1],
    lambda chance, x, weights: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
]


@dataclass(frozen=True)
class ImageRecipe:
    """As `graphs.Recipe`."""

    seed: int
    steps: tuple[int, ...]

    def cook(self):
        chance = random.Random(self.seed)
        shape = (
            chance.choice([1, 2, 5]),
            chance.choice(_SIDES),
            chance.choice(_SIDES),
            chance.choice(_CHANNELS),
        )
        weights = [_LARGEST_WINDOW] * 2 + [max(_CHANNELS)] * 2
        program = chance.choice([self._network, jax.grad(self._loss, (0, 1))])
        types = (f"f32[{','.join(map(str, each))}]" for each in (shape, weights))
        case = Case("images", " ".join(types), program)
        return case.module(), case.arrays()

    def _network(self, x, weights):
        for chance in (random.Random(f"{self.seed} {each}") for each in self.steps[:3]):
            x = chance.choice(_STEPS)(chance, x, weights)
        return x

    def _loss(self, x, weights):
        return jnp.square(self._network(x, weights)).sum()
