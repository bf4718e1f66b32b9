"""A case: a JAX function, and the arrays to give it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from fusetune_compiler.ir.types import DType
from tests.compiler.helpers import trace

_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](?::(\S+))?")


@dataclass(frozen=True)
class Case:
    name: str
    signature: str
    """Such as `f32[3,5]:ties s32[3]:-2..9`. See `draw` for what may follow a colon."""
    function: Callable

    def arrays(self):
        random = np.random.default_rng(0)
        return [
            draw(random, DType[dtype.upper()], tuple(int(n) for n in shape.split(",") if n), values)
            for dtype, shape, values in _ARRAY.findall(self.signature)
        ]

    def module(self, **jit_options):
        with jax.enable_x64("64[" in self.signature):
            return trace(self.function, *self.arrays(), **jit_options)


def draw(random, dtype, shape, values=""):
    """Normal floats, or any integers, unless `values` is one of these:

    `low..high`  uniform between the two
    `ties`       small whole numbers
    `nans`       those, and a NaN in about one row of four
    `special`    ordinary values, among them zeros of both signs, infinities, NaNs and the type's extremes
    """
    if dtype is DType.PRED:
        array = random.integers(0, 2, shape)
    elif ".." in values:
        low, high = map(int, values.split(".."))
        array = random.uniform(low, high, shape) if dtype.is_float else random.integers(low, high + 1, shape)
    elif values in ("ties", "nans"):
        array = random.integers(-3, 4, shape)
    elif dtype.is_float:
        array = random.normal(size=shape)
    else:
        limits = np.iinfo(dtype.numpy)
        array = random.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)
    array = np.array(array).astype(dtype.numpy)
    if values == "nans" and dtype.is_float:
        array[random.random(shape) * max(shape, default=1) < 0.3] = np.nan
    if values == "special" and dtype is not DType.PRED:
        special = [0.0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan, 6e4, -1e-3]
        if dtype.is_integer:
            special = [0, 1, 2, 7, 8, 31, 32, 64, limits.max, limits.min, -1 if limits.min else 3]
        planted = random.choice(np.array(special, dtype.numpy), shape)
        array = np.where(random.random(shape) < 0.2, planted, array)
    return array
