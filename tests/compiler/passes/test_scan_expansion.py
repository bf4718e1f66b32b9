from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.scan_expansion import scan_expansion
from tests.compiler.helpers import MACHINE, run, trace

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("scan", "shape", "axis"),
    [
        (lax.cumsum, (3, 64), 1),
        (lax.cumsum, (1001,), 0),
        (lax.cummax, (2, 37, 3), 1),
        (lax.cumprod, (50, 2), 0),
    ],
)
def test_a_scan_becomes_short_reductions(scan, shape, axis, reverse):
    program, x = partial(scan, axis=axis, reverse=reverse), RANDOM.integers(-50, 50, shape, np.int32) | 1
    module = trace(program, x)
    result = scan_expansion(module.graph, MACHINE)
    verify(result.graph)
    assert result.changed
    assert all(node.op is not Op.REDUCE_WINDOW for node in result.graph.nodes)
    np.testing.assert_array_equal(run(Module(result.graph), x)[0], jax.jit(program)(x))


def test_a_nan_spoils_only_what_comes_after_it():
    x = np.ones(100, np.float32)
    x[41] = np.nan
    module = trace(lax.cumsum, x)
    (sums,) = run(Module(scan_expansion(module.graph, MACHINE).graph), x)
    np.testing.assert_array_equal(sums, np.cumsum(x))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: lax.cumsum(x[:20]),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (99,), (1,), [(98, 0)]),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (100,), (2,), [(99, 0)]),
        lambda x: lax.reduce_window(x, 1.0, lax.add, (100,), (1,), [(99, 0)]),
    ],
    ids=["short", "sliding", "strided", "initial value"],
)
def test_other_windows_stay(program):
    assert not scan_expansion(trace(program, np.ones(100, np.float32)).graph, MACHINE).changed
