"""Random programs over the rows of a matrix. They reach the pipelines, slabs and spills that random graphs
of every rank seldom do."""

import random
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from tests.conformance.case import Case

_ROWS = (1, 3, 8, 9, 20, 33, 67)
_COLUMNS = (5, 16, 33, 64, 130, 263, 520)


def _along_rows(reduce, x):
    return reduce(x, -1, keepdims=True)


def _product(x, w):
    return jnp.dot(x, w, preferred_element_type=jnp.float32).astype(x.dtype) / len(w)


# Each makes a matrix of two earlier ones, a value for each column, one for each row, and square weights.
_STEPS = [
    lambda a, b, column, row, w: a - _along_rows(jnp.mean, a),
    lambda a, b, column, row, w: a * lax.rsqrt(_along_rows(jnp.mean, b * b) + 1),
    lambda a, b, column, row, w: jax.nn.softmax(a),
    lambda a, b, column, row, w: a - _along_rows(jnp.max, b * column),
    lambda a, b, column, row, w: a + _along_rows(jnp.argmin, b),
    lambda a, b, column, row, w: jnp.copysign(a, _along_rows(jnp.min, b) + 2),
    lambda a, b, column, row, w: a + column.sum(),
    lambda a, b, column, row, w: a * row[:, None] - row.max(),
    lambda a, b, column, row, w: a - b.mean(0),
    lambda a, b, column, row, w: a + b.var(0),
    lambda a, b, column, row, w: a - b.max(),
    lambda a, b, column, row, w: jnp.tanh(a) * b,
    lambda a, b, column, row, w: jnp.tril(a) + b[::-1],
    lambda a, b, column, row, w: jnp.roll(a, 1, 0) + jnp.pad(b, ((1, 0), (0, 0)))[:-1],
    lambda a, b, column, row, w: lax.cumsum(a, 1) / a.shape[1],
    lambda a, b, column, row, w: _product(a, w),
    lambda a, b, column, row, w: _product(a, w.T) + b,
    lambda a, b, column, row, w: jnp.tanh(_product(a, w)) * _product(a, w * column),
    lambda a, b, column, row, w: _product(a, _product(a.T, b)),
]
_RESULTS = [lambda x: x, lambda x: x.sum(0), lambda x: x.sum(1), lambda x: x.max(1).sum(), jnp.sum]


@dataclass(frozen=True)
class RowRecipe:
    """As `graphs.Recipe`."""

    seed: int
    steps: tuple[int, ...]

    def cook(self):
        chance = random.Random(self.seed)
        m, n, t = chance.choice(_ROWS), chance.choice(_COLUMNS), chance.choice(["f32", "f32", "f32", "bf16"])
        case = Case("rows", f"{t}[{m},{n}] {t}[{m},{n}] {t}[{n}] {t}[{m}] {t}[{n},{n}]", self._program)
        return case.module(), case.arrays()

    def _program(self, x, y, *others):
        matrices, results = [y, x], []
        for chance in (random.Random(f"{self.seed} {each}") for each in self.steps[:6]):
            step = chance.choice(_STEPS)
            matrices.append(step(chance.choice(matrices[-2:]), chance.choice(matrices), *others))
            if chance.random() < 0.3:
                results.append(chance.choice(_RESULTS)(matrices[-1]))
        return *results, matrices[-1]
