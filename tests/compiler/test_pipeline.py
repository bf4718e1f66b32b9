import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Graph, Node, get, parameter
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.printer import show
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.pipeline import optimise, passes
from fusetune_compiler.passes.rename import rename
from fusetune_schemas.config import FusionKind
from tests.compiler.helpers import MACHINE, draw, run, trace

X = np.ones((64, 64), np.float32)
PROGRAMS = {
    "nothing": lambda x, y: x,
    "opaque": lambda x, y: lax.sort(x),
    "softmax": lambda x, y: jax.nn.softmax(x) + jax.nn.softmax(x) * y,
    "moments": lambda x, y: (x.mean(1), (x * x).mean(1), jnp.tanh(y[0]), jnp.exp(y[1] + 1)),
    "dense": lambda x, y: jax.nn.gelu((x * 2).T @ y / 64 + y[0]),
    "loop": lambda x, y: lax.fori_loop(0, 3, lambda _, z: jax.nn.softmax(z * 1 + y), x),
}


def check_every_pass(graph):
    for run_pass in passes(MACHINE):
        for _ in range(2):  # The second run is the likelier to change nothing.
            result = run_pass(graph, MACHINE)
            verify(result.graph)
            assert result.changed == (show(result.graph) != show(graph)), run_pass
            graph = result.graph


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_pass_reports_changed_exactly_when_the_printed_graph_differs(name):
    check_every_pass(trace(PROGRAMS[name], X, X).graph)


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_optimised_module_computes_the_same_on_stock_xla(name):
    module = trace(PROGRAMS[name], X, X)
    arguments = draw(module)
    optimised, _ = optimise(module, MACHINE)
    for result, expected in zip(run(optimised, *arguments), run(module, *arguments), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_only_fusions_are_renamed():
    x = value = parameter(TensorType(DType.F32), "x")
    for name in ("b", "a"):
        body = Graph((x,), (Node(Op.NEGATE, (x,), x.type, name="minus"),))
        value = get(Node(Op.FUSION, (value,), (x.type,), {"kind": FusionKind.LOOP}, (body,), name=name), 0)
    graph = rename(Graph((x,), (value,)), MACHINE).graph
    assert [node.name for node in graph.nodes if node.op is not Op.GET] == ["x", "fusion.0", "fusion.1"]
    assert not rename(graph, MACHINE).changed
