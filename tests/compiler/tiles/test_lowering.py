"""From a formula to launches, nests and loops, under a schedule that is as plain as can be."""

import jax
import jax.numpy as jnp
import pytest

from fusetune_compiler.tiles.aliasing import in_place
from fusetune_compiler.tiles.formula import formula
from fusetune_compiler.tiles.lower import lower, sweep
from fusetune_compiler.tiles.nests import Policy
from fusetune_compiler.tiles.program import Grid, Let, Loop, Routine, Tiling, statements
from fusetune_compiler.tiles.terms import Block, Load
from tests.compiler.tiles.helpers import body
from tests.conformance.cases import update

POLICY = Policy(programs=8, run=16, small=64, row=1024, column=64, depth=1024, panel=1 << 17)


def _one_program_for_each_row(nest, share):
    rows = (axis for axis in nest.axes if axis in nest.rows)
    grid = Grid(
        tuple(nest.split if nest.split and nest.split.axis is axis else Block(axis, 1) for axis in rows)
    )
    return Routine(grid, (sweep(nest.stores, grid, Tiling(dict.fromkeys(nest.axes, 1))),))


def _program(signature, function):
    return lower(formula(body(signature, function)), POLICY, _one_program_for_each_row)


def _parts(program):
    return [len(launch.parts) for launch in program.launches]


def test_softmax_is_one_launch_with_three_loops_over_a_row():
    program = _program("f32[40,70]", jax.nn.softmax)
    assert (_parts(program), program.launches[0].programs, program.scratch) == ([1], 40, ())
    (loops,) = program.parts[0].routine.sweeps
    assert [each.axis.extent for each, _ in statements(loops.body) if isinstance(each, Loop)] == [70] * 3


def test_sibling_reductions_share_a_loop():
    (part,) = _program("f32[40,70]", lambda x: (x.sum(1), x.max(1))).parts
    assert sum(isinstance(each, Loop) for each, _ in statements(part.routine.sweeps[0].body)) == 1


def test_a_value_is_loaded_outside_the_loops_that_it_does_not_need():
    (part,) = _program("f32[40,70] f32[40]", lambda x, y: (x * y[:, None]).sum(1)).parts
    lets = (
        (each.term, loops) for each, loops in statements(part.routine.sweeps[0].body) if isinstance(each, Let)
    )
    assert {term.buffer.type.size: len(loops) for term, loops in lets if isinstance(term, Load)} == {
        2800: 1,
        40: 0,
    }


def test_a_long_reduction_is_split_and_then_combined():
    program = _program("f32[20000]", jnp.sum)
    assert program.launches[0].programs >= POLICY.programs
    assert program.launches[-1].programs == 1
    assert program.scratch[0].type.size == program.launches[0].programs


def test_a_statistic_of_everything_is_computed_before_it_is_used():
    program = _program("f32[40,70]", lambda x: x - x.max())
    assert len(program.launches) > 1
    assert program.launches[-1].programs >= POLICY.programs


def test_row_and_column_sums_read_their_input_in_one_part():
    program = _program("f32[1024,70]", lambda x: (x.sum(0), x.sum(1)))
    assert [program.inputs[0] in part.buffers for part in program.parts].count(True) == 1


def test_unrelated_outputs_share_a_launch_and_alike_ones_their_code():
    program = _program("f32[70] f32[70] f32[90]", lambda *xs: [jnp.exp(x) for x in xs])
    assert _parts(program) == [3]
    assert len({part.routine for part in program.parts}) == 2


@pytest.mark.parametrize(
    ("signature", "function", "pairs"),
    [
        ("f32[70] f32[70]", jnp.add, {(0, 0), (0, 1)}),
        ("f32[70] f32[70]", lambda x, y: (x + y, x - y), {(0, 0), (0, 1), (1, 0), (1, 1)}),
        ("f32[40,70]", jax.nn.softmax, {(0, 0)}),
        ("f32[40,70]", lambda x: x - x.max(), {(0, 0)}),
        ("f32[70] f32[70]", lambda x, y: x + y[::-1], {(0, 0)}),
        ("f32[70] s32[70]", lambda x, y: x + y, {(0, 0)}),
        ("f32[40,40]", lambda x: x + x.T, set()),
        ("f32[70]", lambda x: x + jnp.roll(x, 1), set()),
        ("f32[40,40]", lambda x: x @ x, set()),
        ("f32[70] f32[70] s32[]", update, set()),
    ],
)
def test_in_place_pairs(signature, function, pairs):
    assert in_place(_program(signature, function)) == pairs


def test_an_input_that_a_later_launch_reads_is_not_overwritten():
    assert in_place(_program("f32[2800]", lambda x: (-x, x - x.max()))) == {(1, 0)}
