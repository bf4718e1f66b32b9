"""Inputs: typical ones, and the hard ones on which plausible but wrong kernels fail."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.types import DType, Kind, TensorType
from fusetune_schemas.options import InputRange
from fusetune_worker.verify.domains import Domain, domains

Array = NDArray[Any]

NEARBY_ULPS = 4

# Drawing normals is slow, so tensors are cut from one pool. Its length is prime, so no two rows are alike.
_POOL_SIZE = 1_000_003
# Integers of unknown purpose may be counters or trip counts.
_SMALL_EXTENT = 8


class Draw(Enum):
    TYPICAL = "typical inputs"
    LARGE = "inputs × 100"
    SMALL = "inputs × 1e-4"
    HIGH = "inputs + 1000"
    LOW = "inputs − 1000"
    ZERO_ROWS = "inputs with rows of zeros"
    TIES = "inputs with ties"
    NAN = "inputs with NaN"
    INFINITY = "inputs with infinities"
    WILD = "floats of either sign and integers of any size"
    FRACTIONS = "floats between 0 and 1 and integers that are 0"
    NEAR_ONE = "floats near 1 and integers that are 1"


GENTLE = (Draw.FRACTIONS, Draw.NEAR_ONE)
"""For a graph whose results on the other draws prove nothing."""
HARD = tuple(draw for draw in Draw if draw not in GENTLE)
_PERIODIC = frozenset(Draw) - {Draw.ZERO_ROWS, Draw.NAN, Draw.INFINITY, Draw.NEAR_ONE}
"""Those that treat all elements alike, whatever their number, so that floats repeat as the pool does."""


@dataclass(frozen=True)
class Inputs:
    """Draws the arguments of one graph. The same draw always gives the same values."""

    types: Sequence[TensorType]
    domains: Sequence[Domain]
    ranges: Mapping[int, InputRange]
    confined: bool
    """Whether hard draws keep to `ranges` too, as typical ones always do, and offsets to the domains."""

    @classmethod
    def of(cls, graph: Graph, ranges: Sequence[InputRange] = (), *, confined: bool = False) -> "Inputs":
        types = [parameter.type for parameter in graph.parameters]
        return cls(types, domains(graph), {stated.parameter: stated for stated in ranges}, confined)

    def draw(self, draw: Draw) -> list[Array]:
        random = np.random.default_rng(list(Draw).index(draw))
        # One NaN in a scalar or a short vector would flood the results, and hide what the others do.
        floods_below = min(64, max((tensor.size for tensor in self.types), default=0))
        return [
            self._tensor(
                index,
                Draw.TYPICAL if draw in (Draw.NAN, Draw.INFINITY) and tensor.size < floods_below else draw,
                random,
            )
            for index, tensor in enumerate(self.types)
        ]

    def _tensor(self, index: int, draw: Draw, random: Generator) -> Array:
        tensor, domain = self.types[index], self.domains[index]
        stated = self.ranges.get(index) if self.confined or draw is Draw.TYPICAL else None
        if self.confined and domain.positive and draw is Draw.LOW:
            # Whether Adam's second moment were then negative, and its root NaN, would hang on rounding noise.
            draw = Draw.HIGH
        if not tensor.size:
            values = np.empty(0)
        elif stated:
            values = _within(stated, tensor, draw, random)
        elif tensor.dtype.kind is Kind.BOOL:
            values = _integers(tensor, Domain(extent=2), draw, random)
        elif tensor.dtype.is_integer or tensor.dtype in (DType.S4, DType.U4):
            values = _integers(tensor, domain, draw, random)
        else:
            repeats = draw in _PERIODIC and tensor.size > _POOL_SIZE
            period = TensorType(tensor.dtype, (_POOL_SIZE,)) if repeats else tensor
            values = _harden(_floats(period, domain, draw, random), period, draw, random)
        with np.errstate(over="ignore"):
            values = values.astype(tensor.dtype.numpy, copy=False)
        return values.reshape(tensor.shape) if values.size == tensor.size else np.resize(values, tensor.shape)


def nearby(values: Array, seed: int, held_as: DType | None = None) -> Array:
    """Move each float by a few units in its last place: enough to change how later results round.

    Equal values move alike, so ties stay ties. With `held_as`, the units and the result are of that type.
    An odd seed moves the opposite way to the one before, so a pair reaches both sides of a threshold.
    """
    if not any(values.dtype == dtype.numpy for dtype in DType if dtype.is_float):
        return values
    values = values.astype(held_as.numpy) if held_as else values
    bits = values.view(f"u{values.itemsize}").astype(np.uint64)
    salt = np.random.default_rng(seed // 2).integers(2**64, dtype=np.uint64) | np.uint64(1)
    with np.errstate(all="ignore"):
        between_minus_one_and_one = (bits * salt).view(np.int64) / 2.0**63
        step = (-1) ** seed * NEARBY_ULPS / 2 * float(ml_dtypes.finfo(values.dtype).eps)
        return np.asarray(values.astype(np.float64) * (1 + step * between_minus_one_and_one), values.dtype)


@cache
def _pool(dtype: DType) -> Array:
    return np.random.default_rng(0).standard_normal(_POOL_SIZE, dtype.numpy)


def _normal(tensor: TensorType, random: Generator) -> Array:
    pool = _pool(DType.F64 if tensor.dtype.bytes >= 8 else DType.F32)
    start = random.integers(_POOL_SIZE)
    return np.resize(np.concatenate([pool[start:][: tensor.size], pool[:start][: tensor.size]]), tensor.size)


def _floats(tensor: TensorType, domain: Domain, draw: Draw, random: Generator) -> Array:
    values = _normal(tensor, random)
    if tensor.dtype.numpy.kind == "c":
        values = values + 1j * _normal(tensor, random)
    if domain.positive and draw is not Draw.WILD:
        values = np.abs(values)
    return values if domain.fan_in == 1 else values / math.sqrt(domain.fan_in)


def _harden(values: Array, tensor: TensorType, draw: Draw, random: Generator) -> Array:
    """`values` is flat, and ours to change."""
    rows = values.reshape(-1, tensor.shape[-1] if tensor.rank else 1)
    match draw:
        case Draw.LARGE:
            values *= 100
        case Draw.SMALL:
            values *= 1e-4
        case Draw.HIGH:
            values += 1000
        case Draw.LOW:
            values -= 1000
        case Draw.ZERO_ROWS if len(rows) > 1:
            # The same rows of every tensor, so that a sum of two has them too; and one column.
            rows[::3] = 0
            rows[:, : rows.shape[1] > 1] = 0
        case Draw.ZERO_ROWS:
            values[:: 1 if tensor.size == 1 else 3] = 0
        case Draw.TIES:
            values = np.round(values * 2) / 2
        case Draw.NAN:
            values[[0, -1, *random.integers(tensor.size, size=min(3, tensor.size // 64))][-len(rows) :]] = (
                np.nan
            )
        case Draw.INFINITY:
            # A row that begins masked makes a running maximum subtract infinity from itself.
            rows[len(rows) // 2, : rows.shape[1] // 2] = -np.inf
            values[random.integers(tensor.size)] = np.inf
        case Draw.FRACTIONS:
            values = 0.5 + np.tanh(values) / 2.2
        case Draw.NEAR_ONE:
            values = 1 + values / math.sqrt(tensor.size + 64)
    return values


def _integers(tensor: TensorType, domain: Domain, draw: Draw, random: Generator) -> Array:
    if draw in GENTLE:
        return np.full(tensor.size, int(draw is Draw.NEAR_ONE))
    if tensor.dtype.kind is Kind.BOOL or draw is Draw.TIES:
        return random.integers(2, size=tensor.size, dtype=np.uint8)
    limits = ml_dtypes.iinfo(tensor.dtype.numpy)
    held_as = tensor.dtype.numpy if tensor.dtype.is_integer else np.int8
    # Narrow integers are quantised data, and unsigned ones are bits.
    is_data = not domain.extent and (tensor.dtype.bytes <= 2 or tensor.dtype.kind is Kind.UNSIGNED)
    if not is_data and draw is not Draw.WILD:
        return random.integers(
            min(domain.extent or _SMALL_EXTENT, limits.max), size=tensor.size, dtype=held_as
        )
    values: Array = random.integers(limits.min, limits.max, tensor.size, held_as, endpoint=True)
    if draw is Draw.WILD:
        edges = np.array([limits.min, limits.max, max(-1, limits.min), 0, 1], held_as)
        values[::4] = random.choice(edges, len(values[::4]))
    return values


def _within(stated: InputRange, tensor: TensorType, draw: Draw, random: Generator) -> Array:
    values = random.uniform(stated.low, stated.high, tensor.size)
    if not tensor.dtype.is_float:
        return np.clip(np.round(values), math.ceil(stated.low), math.floor(stated.high))
    hardened = _harden(values, tensor, Draw.TYPICAL if draw is Draw.NAN else draw, random)
    return np.clip(hardened, stated.low, stated.high)
