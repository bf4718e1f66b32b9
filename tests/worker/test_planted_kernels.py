"""Real machine code, compiled from a function that is slightly off, in the place of the right kernel."""

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ir.graph import Module
from fusetune_compiler.runtime import as_function
from fusetune_worker.verify.draws import Inputs
from fusetune_worker.verify.examiner import Examiner
from fusetune_worker.verify.guard import guarded
from tests.compiler.helpers import trace
from tests.worker.test_examiner import ROWS, WRONG, layer_norm, softmax

pytestmark = pytest.mark.usefixtures("x64")


def examine(original, planted, shape=ROWS):
    body = trace(original, shape).graph
    space = open_backend(local_targets()[0]).space(trace(planted, shape).graph)
    examiner = Examiner(body, as_function(to_stablehlo(Module(body))), Inputs.of(body))
    return examiner.examine(guarded(body, space.compile(space.seeds()[0])))


@pytest.mark.parametrize("function", [softmax, layer_norm, jnp.sum, lambda x: x > 0])
def test_the_right_kernel_is_accepted(function):
    finding = examine(function, function)
    assert (finding.fault, finding.doubt) == ("", "")


@pytest.mark.parametrize(
    "name",
    ["softmax without its max", "variance in one pass", "a dropped epsilon", "a maximum that drops NaN"],
)
def test_a_plausible_kernel_is_rejected(name):
    original, planted, draw = WRONG[name]
    assert draw in examine(original, planted).fault


@pytest.mark.parametrize("function", [jnp.tanh, lambda x: x > 0, lambda x: x.astype("int8")])
def test_an_unwritten_tail_is_rejected(function):
    shape = jax.ShapeDtypeStruct((1001,), "float32")
    assert "output 0" in examine(function, lambda x: function(x[:-1]), shape).fault


def test_an_overrun_is_rejected():
    shape = jax.ShapeDtypeStruct((1001,), "float32")
    assert "past the end of output 0" in examine(lambda x: jnp.tanh(x[:-1]), jnp.tanh, shape).fault
