from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.types import DType
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.sort_expansion import sort_expansion
from tests.compiler.helpers import MACHINE, parse, run, trace
from tests.conformance.case import draw

SLOW_SORTS = replace(MACHINE, sorts_fast=False)


def expands(module, *arrays):
    """Whether the pass changes the module. It must keep every bit."""
    result = sort_expansion(module.graph, SLOW_SORTS)
    verify(result.graph)
    for ours, stock in zip(run(Module(result.graph), *arrays), run(module, *arrays), strict=True):
        assert ours.tobytes() == stock.tobytes()
    return result.changed


def values(dtype, shape, kind="special"):
    return draw(np.random.default_rng(0), dtype, shape, kind)


@pytest.mark.parametrize("dtype", [DType.F32, DType.BF16, DType.F16, DType.S32, DType.U32, DType.S8], ids=str)
def test_the_values_and_their_order_are_those_of_a_stable_sort(dtype):
    x = values(dtype, (9, 131))
    assert expands(trace(lambda x: (x.sort(), x.argsort()), x), x)


@pytest.mark.parametrize(("shape", "axis"), [((1025,), 0), ((3, 512), 1), ((700, 2), 1), ((5, 37, 7), 1)])
def test_any_length_and_axis(shape, axis):
    x = values(DType.F32, shape, "ties")
    assert expands(trace(partial(jnp.argsort, axis=axis), x), x)


DESCENDING = """
    HloModule test
    greater { a = f32[] parameter(0)  b = f32[] parameter(1)
      c = f32[] parameter(2)  d = f32[] parameter(3)
      ROOT test = pred[] compare(c, d), direction=GT, type=TOTALORDER }
    ENTRY main { x = f32[1100] parameter(0)  y = f32[1100] parameter(1)
      sorted = (f32[1100], f32[1100]) sort(x, y), dimensions={0}, is_stable=true, to_apply=greater
"""
PAIRS = np.arange(1100, dtype="float32"), values(DType.F32, (1100,))


def test_a_descending_sort_by_the_second_operand():
    assert expands(parse(DESCENDING + "}"), *PAIRS)


def test_a_top_k_stays():
    top = "order = f32[1100] get-tuple-element(sorted), index=0  top = f32[5] slice(order), slice={[0:5]} }"
    assert not expands(parse(DESCENDING + top), *PAIRS)


@pytest.mark.parametrize(
    ("program", "dtype", "shape"),
    [
        (jnp.sort, DType.F32, (3, 99)),
        (jnp.sort, DType.S32, (8, 20000)),
        (jnp.sort, DType.S32, (4, 2000)),
        (partial(jnp.argsort, stable=False), DType.F32, (2000,)),
        (lambda x: lax.sort((x, -x[::-1]), num_keys=2), DType.F32, (2000,)),
    ],
    ids=["small", "long integers", "few rows of integers", "unstable", "two keys"],
)
def test_other_sorts_stay(program, dtype, shape):
    x = values(dtype, shape, "ties")
    assert not expands(trace(program, x), x)


def test_a_device_that_sorts_fast_keeps_its_sorts():
    assert not sort_expansion(trace(jnp.sort, np.zeros(2000, "float32")).graph, MACHINE).changed
