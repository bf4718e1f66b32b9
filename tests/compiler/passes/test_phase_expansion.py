import jax
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.phase_expansion import phase_expansion
from tests.compiler.helpers import MACHINE, run, trace


def expanded(window, dilation, padding, strides=(1, 1), weight=1):
    """The graph, its result and the right result. Whole numbers make every order of adding exact."""

    def program(x, kernel):
        return lax.conv_general_dilated(x, kernel, strides, padding, lhs_dilation=dilation)

    chance = np.random.default_rng(0)
    x, kernel = (chance.integers(1, 9, shape).astype("float32") for shape in ((2, 3, 5, 6), (4, 3, *window)))
    kernel[1, 2, 0, 0] = weight
    graph = phase_expansion(trace(program, x, kernel).graph, MACHINE).graph
    verify(graph)
    spread = lax.pad(
        x, np.float32(0), [(0, 0, 0)] * 2 + [(*p, d - 1) for p, d in zip(padding, dilation, strict=True)]
    )
    return graph, run(Module(graph), x, kernel)[0], jax.lax.conv(spread, kernel, strides, "VALID")


@pytest.mark.parametrize(
    ("window", "dilation", "padding", "strides", "convolutions"),
    [
        ((4, 4), (2, 2), [(2, 2), (2, 2)], (1, 1), 4),
        ((3, 3), (2, 3), [(2, 1), (0, 4)], (1, 1), 6),
        ((1, 1), (2, 2), [(0, 1), (0, 1)], (1, 1), 1),
        ((3, 2), (3, 1), [(-2, -1), (1, 0)], (1, 2), 3),
        ((3, 3), (2, 2), [(1, 1), (1, 1)], (3, 1), 2),
        ((3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1), 1),
        ((5, 5), (5, 5), [(4, 4), (4, 4)], (1, 1), 1),
    ],
)
def test_each_phase_is_a_convolution_of_its_own(window, dilation, padding, strides, convolutions):
    graph, result, expected = expanded(window, dilation, padding, strides)
    assert sum(node.op is Op.CONVOLUTION for node in graph.nodes) == convolutions
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("weight", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_spoils_the_holes_too(weight):
    _, result, expected = expanded((3, 3), (2, 2), [(0, 0), (0, 0)], weight=weight)
    assert np.isnan(expected[:, 1]).any()
    np.testing.assert_array_equal(result, expected)


def test_a_weight_too_large_for_the_result_spoils_nothing():
    def program(x, kernel):
        return lax.conv_general_dilated(x, kernel, (1,), [(2, 2)], (2,), preferred_element_type=np.float16)

    arrays = np.full((1, 2, 5), 2.0**-13, jax.numpy.bfloat16), np.full((2, 2, 3), 2.0**18, jax.numpy.bfloat16)
    graph = phase_expansion(trace(program, *arrays).graph, MACHINE).graph
    assert set(run(Module(graph), *arrays)[0].flat) == {64, 128}
