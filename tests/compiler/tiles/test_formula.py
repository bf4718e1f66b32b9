from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.indexing.fusion import accesses
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.tiles.formula import formula, refusal
from fusetune_compiler.tiles.terms import Apply, Load, Reduction, Within, find
from tests.compiler.tiles.helpers import body, interpret
from tests.conformance.case import Case
from tests.conformance.cases import update, window
from tests.conformance.reference import Reference, fault
from tests.conformance.runner import as_one_fusion
from tests.differential.campaign import generate


def test_a_random_graph_and_its_formula_agree():
    checked = 0
    for recipe in generate(seed=1, count=200):
        module, arrays = recipe.cook()
        computed = module.graph.nodes[len(arrays) :]
        if not any(refusal(node) or node.types[0].size > 2000 for node in computed):
            results = Reference(fusion=interpret)(as_one_fusion(module.graph), arrays)
            assert not fault([each.value for each in results], Reference()(module.graph, arrays)), recipe
            checked += 1
    assert checked > 50


def _extents(signature, function):
    stores = formula(body(signature, function)).stores
    return [sorted(axis.extent for axis in store.axes) for store in stores]


def test_axes_that_move_together_are_merged():
    assert _extents("f32[5,6,7] f32[5,6,7]", jnp.add) == [[210]]
    assert _extents("f32[5,6,7] f32[7]", jnp.add) == [[7, 30]]


def test_an_axis_is_split_where_a_reshape_divides_it():
    assert _extents("f32[6,10]", lambda x: x.T.reshape(60)) == [[6, 10]]


def test_a_very_short_last_axis_is_unrolled():
    assert _extents("f32[50,3] f32[3]", jnp.add) == [[50]] * 3


def test_softmax_has_one_load_and_one_exponential():
    stores = formula(body("f32[5,70]", jax.nn.softmax)).stores
    assert len(find(Load, stores)) == 1
    assert [term.op for term in find(Apply, stores)].count(Op.EXP) == 1


def test_axes_that_meet_in_one_term_stay_apart():
    assert _extents("f32[9]", lambda x: x[:, None] - x) == [[9, 9]]


def test_a_short_reduction_is_a_chain_of_ops():
    assert not find(Reduction, formula(body("f32[50,3]", lambda x: x.sum(1))).stores)


def test_a_comparison_of_iotas_is_a_constraint():
    stores = formula(body("f32[9,9]", jnp.tril)).stores
    assert len(find(Within, stores)) == 1
    assert [term.op for term in find(Apply, stores)] == [Op.SELECT]


def test_a_slice_of_a_concatenation_reads_only_its_part():
    stores = formula(body("f32[9] f32[9]", lambda x, y: jnp.concatenate([x, y])[10:])).stores
    assert [load.buffer.number for load in find(Load, stores)] == [1]


def test_an_update_writes_only_its_window_unless_the_whole_is_read():
    signature = "f32[90] f32[7] s32[]"
    assert _extents(signature, update) == [[7]]
    assert formula(body(signature, update)).updates == {0: 0}
    assert formula(body(signature, lambda x, *rest: (update(x, *rest), -x))).updates == {}


def _picking(choose, index=np.int32):
    def function(x):
        return lax.reduce((x, lax.iota(index, len(x))), (np.float32(0), index(0)), choose, (0,))

    return function


def _larger(left, right):
    wins = left[0] >= right[0]
    return tuple(lax.select(wins, a, b) for a, b in zip(left, right, strict=True))


def _first_positive_and_least_index(left, right):
    """The index does not follow the value, so it cannot say which side came first."""
    return lax.select(left[0] > right[0] - right[0], left[0], right[0]), lax.select(
        left[1] < right[1], left[1], right[1]
    )


def _refusals(signature, function):
    graph = Case("", signature, function).module().graph
    return " ".join(refusal(node) or "" for node in graph.nodes[len(graph.parameters) :]).strip()


@pytest.mark.parametrize(
    ("signature", "function", "reason"),
    [
        ("f32[9]", jnp.sort, "not an op that kernels compute"),
        ("f32[0,3]", jnp.exp, "empty"),
        ("f32[9]", lambda x: x.astype(jnp.complex64), "of a type"),
        ("f32[9]", lambda x: lax.reduce(x, np.float32(0), lax.sub, (0,)), "order of the elements"),
        ("f32[9]", _picking(_first_positive_and_least_index), "order of the elements"),
        ("f32[300]", _picking(_larger, np.int8), "order of the elements"),
        ("f32[9]", window(lax.add, 1, (3,), (1,), "SAME"), "not neutral"),
        ("s8[9] s8[9]", partial(lax.dot, preferred_element_type=jnp.float32), "do not fit"),
    ],
)
def test_refuses(signature, function, reason):
    assert reason in _refusals(signature, function)


@pytest.mark.parametrize(
    "function",
    [
        jnp.argmax,
        _picking(_larger),
        window(lax.add, 1, (3,), (1,), "VALID"),
        window(lax.max, 1, (3,), (1,), "SAME"),
    ],
)
def test_accepts(function):
    assert not _refusals("f32[300]", function)


def test_gives_up_on_a_fusion_that_recomputes_without_end():
    def butterflies(x):
        for _ in range(16):
            x = x[0::2] * x[1::2]
        return x

    with pytest.raises(Unsupported, match="recomputes too much"):
        formula(body("f32[131072]", butterflies))


def test_gives_up_on_reshapes_that_never_simplify():
    def shuffles(x):
        for _ in range(20):
            x = x.T.reshape(21, 55).T.reshape(35, 33)
        return x

    fusion = body("f32[35,33]", shuffles)
    (reads,) = accesses(fusion.results[0])[fusion.parameters[0]]
    assert reads.ranges
    with pytest.raises(Unsupported, match="index too long"):
        formula(fusion)
