import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.build import broadcast, reshape, transpose
from fusetune_compiler.ir.graph import Graph, Module, Node, parameter
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from fusetune_compiler.ir.verifier import verify
from fusetune_compiler.passes.simplify import simplify
from fusetune_compiler.tiles.formula import refusal
from tests.compiler.helpers import MACHINE, ops, parse, run, trace

X = np.array([[0.0, -0.0, np.nan], [np.inf, -np.inf, 1.001]], np.float32)
SPLAT = "constant broadcast"
ONE, TINY = np.float32(1), np.float32(1e-30)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.reshape(6).reshape(3, 2), "reshape"),
        (lambda x: x.T.T, ""),
        (lambda x: x[None].transpose(1, 0, 2), "reshape"),
        (lambda x: jnp.broadcast_to(x[:, None], (5, 2, 4, 3)), "broadcast"),
        (lambda x: jnp.broadcast_to(x, (4, 2, 3)).transpose(1, 0, 2), "broadcast"),
        (lambda x: jnp.broadcast_to(x, (4, 2, 3)).reshape(2, 2, 2, 3), "broadcast"),
        (lambda x: jnp.broadcast_to(x, (4, 2, 3)).reshape(8, 3), "broadcast reshape"),
        (lambda x: -jnp.broadcast_to(x, (4, 2, 3)), "negate broadcast"),
        (lambda x: jnp.broadcast_to(-x[..., None], (2, 3, 4)), "negate broadcast"),
        (lambda x: lax.pad(x, ONE, [(0, 0, 0)] * 2), ""),
        (lambda x: lax.pad(x, ONE, [(1, -1, 0)] * 2), "constant pad"),
        (lambda x: x[None].max(0), ""),
        (lambda x: lax.dynamic_slice(x, (7, 1), (1, 2)), "slice"),
        (lambda x: jnp.maximum(x, -np.inf), ""),
        (lambda x: jnp.minimum(np.inf, x), ""),
        (lambda x: 1 * x / 1 - 0.0 + -0.0, ""),
        (lambda x: x + 0.0, f"{SPLAT} add"),
        (lambda x: lax.broadcasted_iota(np.int32, (2, 3), 1), "iota broadcast"),
        (lambda x: lax.broadcasted_iota(np.int32, (1, 3), 0), "iota reshape broadcast"),
        (lambda x: jnp.arange(3).reshape(1, 3, 1), "iota"),
        (lambda x: jnp.arange(6).reshape(2, 3), "iota reshape"),
        (lambda x: 2 * -x, f"negate {SPLAT} multiply"),
        (lambda x: 2 - -x, f"{SPLAT} negate subtract"),
        (lambda x: x * 0, f"{SPLAT} multiply"),
        (lambda x: 1 / x, f"{SPLAT} divide"),
        (lambda x: x**2.0, "multiply"),
        (lambda x: x * lax.sub(3 * ONE, 2 * ONE), ""),
        (lambda x: lax.add(ONE, TINY * 1e22), "constant constant add"),
        (lambda x: lax.mul(TINY, TINY * 1e21), "constant constant multiply"),
        (lambda x: jnp.where(lax.lt(1, 2), x, -x), ""),
        (lambda x: x.astype(jnp.bfloat16).astype(jnp.float32), "convert convert"),
    ],
)
def test_rule(function, expected):
    module = trace(function, X)
    graph = simplify(module.graph, MACHINE).graph
    verify(graph)
    assert ops(graph) == expected.split()
    assert run(Module(graph), X)[0].tobytes() == np.asarray(jax.jit(function)(X)).tobytes()


def test_row_sized_work_stays_row_sized():
    def norm(x):
        return x * lax.rsqrt(x.sum(-1, keepdims=True) / 3 + 1e-5)

    graph = simplify(parse(jax.jit(norm).lower(X).as_text("hlo")).graph, MACHINE).graph
    assert "reshape" not in ops(graph)
    assert [node.shape for node in graph.nodes if node.op in (Op.DIVIDE, Op.ADD, Op.RSQRT)] == [(2,)] * 3


def test_argmax_of_one_row_sees_its_iota():
    graph = simplify(parse(jax.jit(lambda x: x.argmax(-1)).lower(X[:1]).as_text("hlo")).graph, MACHINE).graph
    assert refusal(graph.results[0]) is None


def test_loop_bodies_are_simplified():
    module = trace(lambda x: lax.while_loop(lambda y: y[0, 0] > 1, lambda y: -(y * 1), x), X)
    result = simplify(module.graph, MACHINE)
    assert result.changed
    assert ops(result.graph.results[0].regions[1]) == ["negate"]


def evaluate(graph, *arguments):
    values = dict(zip(graph.parameters, arguments, strict=True))
    for node in graph.nodes[len(arguments) :]:
        x, *rest = (values[operand] for operand in node.operands)
        if node.op is Op.BROADCAST:
            axes = node["broadcast_dimensions"]
            added = [axis for axis in range(node.type.rank) if axis not in axes]
            values[node] = np.broadcast_to(
                np.expand_dims(x.transpose(np.argsort(axes).astype(int)), added), node.shape
            )
        elif node.op is Op.TRANSPOSE:
            values[node] = x.transpose(node["permutation"])
        else:
            values[node] = x.reshape(node.shape) if node.op is Op.RESHAPE else np.asarray(x - rest[0])
    return values[graph.results[0]]


def spread(node, shape, random):
    """A random broadcast of `node` that has the extents `shape` as well as its own."""
    extents = [int(random.choice([1, 2])) if extent == 1 else extent for extent in node.shape] + shape
    places = random.permutation(len(extents)).tolist()
    return broadcast(
        node, tuple(extents[places.index(a)] for a in range(len(places))), places[: node.type.rank]
    )


def step(node, random):
    shape = list(node.shape)
    match random.integers(5):
        case 0:
            return transpose(node, random.permutation(len(shape)).tolist())
        case 1 if node.type.size < 100:
            return spread(node, [int(random.integers(1, 4))], random)
        case 2:
            shape.insert(random.integers(len(shape) + 1), 1)
        case 3 if len(shape) > 1:
            axis = random.integers(len(shape) - 1)
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        case _:
            shape = [extent for extent in shape if extent > 1]
    return reshape(node, shape)


def test_random_chains_keep_their_values_and_reach_a_fixed_point():
    random = np.random.default_rng(0)
    for _ in range(1000):
        shape = tuple(random.integers(1, 4, random.integers(3)).tolist())
        parameters = parameter(TensorType(DType.F32, shape)), parameter(TensorType(DType.F32))
        node, scalar = parameters
        for _ in range(6):
            node = step(node, random)
            if random.random() < 0.3:
                node = Node(Op.SUBTRACT, (node, broadcast(scalar, node.shape)), node.type)
        graph = Graph(parameters, (node,))
        simpler = simplify(graph, MACHINE).graph
        verify(simpler)
        assert not simplify(simpler, MACHINE).changed
        arguments = random.normal(size=shape), random.normal(size=())
        np.testing.assert_array_equal(evaluate(simpler, *arguments), evaluate(graph, *arguments), strict=True)
