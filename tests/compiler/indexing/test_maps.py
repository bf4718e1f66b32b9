"""Maps against brute force: NumPy runs the op on tensors that hold their own indices."""

import doctest
import random
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusetune_compiler.indexing.fusion import accesses
from fusetune_compiler.indexing.maps import compose, identity
from fusetune_compiler.indexing.operands import domain, input_to_output, output_to_input
from fusetune_compiler.ir import build
from fusetune_compiler.ir.graph import Graph, parameter
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.ir.types import DType, TensorType
from tests.compiler.helpers import trace
from tests.compiler.indexing.helpers import relation
from tests.conformance.bounded import exact
from tests.conformance.reference import Reference, move, reduced
from tests.differential.graphs import Maker

MOVES = [
    *("bitcast", "broadcast", "concatenate", "dynamic_slice", "dynamic_update_slice"),
    *("gather", "pad", "reshape", "reverse", "slice", "transpose"),
]
_SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 5, 6]), min_size=1, max_size=3).map(tuple)
_SEEDS = st.integers(0, 1 << 32)
_QUICK = settings(max_examples=40, derandomize=True, deadline=None)


def _numbered(node):
    return np.arange(node.type.size).reshape(node.shape)


def _arrays(operands, seed):
    """Indices from below their range to above it."""
    numbers = np.random.default_rng(seed)
    return {each: numbers.integers(-2, 9, each.shape) for each in operands}


def _moved(node, number, arrays):
    """The (result, operand) pairs of flat indices, where the result is a copy of that operand's element."""
    data = (
        len(node.operands)
        if node.op in (Op.CONCATENATE, Op.PAD)
        else 1 + (node.op is Op.DYNAMIC_UPDATE_SLICE)
    )
    given = [
        arrays[each] if n >= data else _numbered(each) if n == number else np.full(each.shape, -1)
        for n, each in enumerate(node.operands)
    ]
    found = move(node, [exact(each) for each in given]).value.ravel().tolist()
    return {(at, source) for at, source in enumerate(found) if source >= 0}


def _multiplied(node, number):
    """Plants a NaN in each element of one side in turn."""
    graph, pairs = Graph(node.operands, (node,)), set()
    for source in range(node.operands[number].type.size):
        sides = [np.ones(each.shape) for each in node.operands]
        sides[number] = np.where(_numbered(node.operands[number]) == source, np.nan, 1)
        pairs |= {
            (at, source) for at in np.flatnonzero(np.isnan(Reference()(graph, sides)[0].value)).tolist()
        }
    return pairs


def _read(node, number, arrays):
    if node.op.contracts:
        return _multiplied(node, number)
    if node.regions:
        rows = reduced(node, _numbered(node.operands[number]), np.array(-1)).reshape(node.types[0].size, -1)
        return {(at, source) for at, row in enumerate(rows.tolist()) for source in row if source >= 0}
    return _moved(node, number, arrays)


def _random(kind, shape, seed):
    operand = parameter(TensorType(DType.F32, shape))
    node = getattr(Maker(random.Random(seed), limit=100, empty=0), kind)(operand)
    node = node.operands[0] if node.op is Op.GET else node
    assume(node is not operand and node.types[0].size <= 2000)
    return node.with_operands(parameter(each.type) for each in node.operands)


@pytest.mark.parametrize("kind", [*MOVES, "argmax", "convolution", "dot", "reduce", "reduce_window"])
@_QUICK
@given(_SHAPES, _SEEDS)
def test_both_maps_relate_what_the_op_reads(kind, shape, seed):
    node = _random(kind, (*shape, 2, 3)[-4:] if kind == "convolution" else shape, seed)
    arrays = _arrays(node.operands, seed)
    numbers = {
        "concatenate": range(len(node.operands)),
        "dynamic_update_slice": [1],
        "argmax": [0, 1],
        "convolution": [0, 1],
        "dot": [0, 1],
    }
    for number in numbers.get(kind, [0]):
        expected = _read(node, number, arrays)
        assert relation(output_to_input(node, number), node.operands[number].shape, arrays) == expected
        backward = relation(input_to_output(node, number), domain(node), arrays)
        assert {(at, source) for source, at in backward} == expected


@pytest.mark.parametrize(
    ("kind", "number"), [("pad", 1), ("reduce", 1), ("dynamic_slice", 1), ("dynamic_update_slice", 2)]
)
def test_every_element_reads_a_scalar_operand(kind, number):
    node = getattr(Maker(random.Random(0), limit=100), kind)(parameter(TensorType(DType.S32, (3, 4))))
    everything = range(node.type.size)
    assert relation(output_to_input(node, number), (), {}) == {(at, 0) for at in everything}
    assert relation(input_to_output(node, number), node.shape, {}) == {(0, at) for at in everything}


def test_a_gather_reads_its_whole_index_vector():
    numbers = jax.lax.GatherDimensionNumbers((1,), (0,), (0, 1))
    module = trace(
        lambda x, i: jax.lax.gather(x, i, numbers, (1, 4)), np.zeros((5, 6)), np.zeros((3, 2), int)
    )
    assert str(output_to_input(module.graph.results[0], 1)) == "(d0, d1)[s0 < 2] -> (d0, s0)"


@settings(_QUICK, max_examples=200)
@given(
    st.lists(st.sampled_from([*MOVES, "reduce", "reduce_window"]), min_size=2, max_size=4), _SHAPES, _SEEDS
)
def test_composed_maps_are_composed_relations(kinds, shape, seed):
    start, composed, expected, arrays = (
        shape,
        identity(shape),
        {(n, n) for n in range(np.prod(shape, dtype=int))},
        {},
    )
    for step, kind in enumerate(kinds):
        node = _random(kind, shape, seed + step)
        assume(node.operands[0].shape == shape and node.op is not Op.DYNAMIC_UPDATE_SLICE)
        arrays |= _arrays(node.operands, seed)
        sources = {}
        for at, source in expected:
            sources.setdefault(at, []).append(source)
        expected = {(at, first) for at, source in _read(node, 0, arrays) for first in sources.get(source, ())}
        composed, shape = compose(output_to_input(node, 0), composed), node.shape
    assert relation(composed, start, arrays) == expected
    assert not (composed.is_empty and expected)


@settings(_QUICK, max_examples=300)
@given(st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 7, 10, 12]), min_size=1, max_size=4).map(tuple), _SEEDS)
def test_a_reshape_and_its_inverse_give_the_identity(shape, seed):
    x = parameter(TensorType(DType.F32, shape))
    back = build.reshape(build.reshape(x, Maker(random.Random(seed), limit=1).regrouped(shape)), shape)
    assert accesses(back)[x] == [identity(shape)]


def _maps_to_argument(function, shape):
    graph = trace(function, np.zeros(shape, np.float32)).graph
    return sorted(map(str, accesses(graph.results[0])[graph.parameters[0]]))


def test_a_sum_with_its_transpose_has_two_maps():
    assert _maps_to_argument(lambda x: x + x.T, (8, 8)) == ["(d0, d1) -> (d0, d1)", "(d0, d1) -> (d1, d0)"]


def test_softmax_has_two_maps():
    assert _maps_to_argument(jax.nn.softmax, (4, 9)) == [
        "(d0, d1) -> (d0, d1)",
        "(d0, d1)[s0 < 9] -> (d0, s0)",
    ]


def test_a_slice_that_misses_an_operand_has_no_map_to_it():
    assert _maps_to_argument(lambda x: jax.numpy.pad(x, (0, 5))[9:], (8,)) == []


def test_the_manual_is_true():
    results = doctest.testfile(str(Path(__file__).parents[3] / "docs/indexing.md"), module_relative=False)
    assert results.attempted and not results.failed
