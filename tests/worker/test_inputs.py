import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler.ir.graph import Module
from fusetune_compiler.ir.types import DType
from fusetune_schemas.options import InputRange
from fusetune_worker.lab.sites import may_not_end, trip_count
from fusetune_worker.verify.domains import Domain, domains
from fusetune_worker.verify.draws import Draw, Inputs, nearby
from fusetune_worker.verify.reference import WIDER, retype
from tests.compiler.helpers import parse, run, trace

MATRIX = np.zeros((20, 30), "float32")
LABELS = np.zeros(20, "int32")


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (lambda m, v: m / jnp.sqrt(0.9 * v + m * m), (MATRIX, MATRIX), [Domain(), Domain(positive=True)]),
        (lambda x, w: x @ w.T, (MATRIX, MATRIX), [Domain(), Domain(fan_in=30)]),
        (lambda table, rows: table[rows], (MATRIX, LABELS), [Domain(), Domain(extent=20)]),
        (lambda labels: jax.nn.one_hot(labels, 77), (LABELS,), [Domain(extent=77)]),
        (lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.log(y), x), (MATRIX,), [Domain(positive=True)]),
    ],
    ids=["second moment", "weights", "indices", "labels", "through a loop"],
)
def test_domains_follow_from_use(function, arguments, expected):
    assert domains(trace(function, *arguments).graph) == expected


@pytest.mark.parametrize("shape", ["", "1", "0,3", "5,7"])
def test_every_draw_has_the_parameters_types(shape):
    names = ["pred", "s4", "u4", "s8", "u8", "s32", "u64", "f8e4m3fn", "bf16", "f16", "f32", "f64", "c64"]
    graph = parse("\n".join(f"p{n} = {name}[{shape}] parameter({n})" for n, name in enumerate(names))).graph
    for draw in Draw:
        drawn = [(values.dtype, values.shape) for values in Inputs.of(graph).draw(draw)]
        assert drawn == [(node.dtype.numpy, node.shape) for node in graph.parameters]


def test_a_confined_parameter_stays_in_its_range_on_every_draw():
    ranges = [InputRange(parameter=0, low=-1, high=2), InputRange(parameter=1, low=2.5, high=9)]
    inputs = Inputs.of(trace(lambda x, n: (x, n), MATRIX, LABELS).graph, ranges, confined=True)
    for draw in Draw:
        x, n = inputs.draw(draw)
        assert -1 <= x.min() <= x.max() <= 2
        assert 3 <= n.min() <= n.max() <= 9


def test_nearby_values_move_a_little_and_keep_ties():
    values = np.tile(np.random.default_rng(0).normal(size=500).astype("float32"), (2, 1))
    moved = nearby(values, seed=1)
    assert (moved != values).mean() > 0.5
    np.testing.assert_array_max_ulp(moved, values, 4)
    np.testing.assert_array_equal(moved[0], moved[1])


@pytest.mark.usefixtures("x64")
def test_the_reference_is_wide_except_where_the_type_is_the_meaning():
    def function(x):
        looped = lax.fori_loop(0, 3, lambda _, y: y + 1e-9, x)
        return looped, lax.bitcast_convert_type(x, "int32"), jnp.sort(x)

    wide = retype(trace(function, np.ones(2, "float32")).graph, WIDER)
    assert [node.dtype for node in wide.results] == [DType.F64, DType.S32, DType.F64]
    looped, bits, ordered = run(Module(wide), np.array([2.0, 1.0]))
    np.testing.assert_allclose(looped - [2, 1], 3e-9, rtol=1e-5)
    assert (bits.tolist(), ordered.tolist()) == ([0x40000000, 0x3F800000], [1, 2])


def test_trips_are_counted_where_constants_decide_them():
    counted = trace(lambda x: lax.scan(lambda y, row: (y + row, y), x[0], x), MATRIX).graph
    assert [trip_count(node) for node in counted.nodes if node.regions] == [20]
    assert not may_not_end(counted)
    assert may_not_end(trace(lambda x: lax.while_loop(lambda y: y.sum() < 9, jnp.exp, x), MATRIX).graph)


def test_an_offset_keeps_a_whole_modules_moments_positive_but_not_a_fusions():
    graph = trace(lambda x, moment: x / jnp.sqrt(moment), *[jax.ShapeDtypeStruct((8,), "float32")] * 2).graph
    signs = (np.sign(Inputs.of(graph, confined=whole).draw(Draw.LOW)).mean(1) for whole in (True, False))
    assert [list(each) for each in signs] == [[-1, 1], [-1, -1]]
