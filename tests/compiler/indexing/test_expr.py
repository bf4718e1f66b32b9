import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusetune_compiler.indexing.expr import ZERO, Quotient, Remainder, Variable, flatten, unflatten
from tests.compiler.indexing.helpers import evaluate

a, b, c = Variable("a", 6).expr, Variable("b", 8).expr, Variable("c", 64).expr


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (a - a, "0"),
        (b + a + b - 3, "a + 2 * b - 3"),
        (Variable("one", 1).expr + 2, "2"),
        (b // 8, "0"),
        (b % 8, "b"),
        (b // 1, "b"),
        (b % 1, "0"),
        ((b + 16) // 8, "2"),
        ((b - 8) // 8, "-1"),
        ((b - 8) % 8, "b"),
        ((b - 3) // 4, "(b + 1) // 4 - 1"),
        ((a * 8 + b) // 8, "a"),
        ((a * 8 + b) % 8, "b"),
        ((a * 8 + b) // 16, "a // 2"),
        ((a * 8 + b) % 16, "8 * (a % 2) + b"),
        ((a * 8 + b) // 4, "2 * a + b // 4"),
        (c // 4 // 2, "c // 8"),
        (c % 16 % 4, "c % 4"),
        (c % 16 // 4, "(c // 4) % 4"),
        (c // 8 * 8 + c % 8, "c"),
        (c // 8 % 4 * 8 + c % 8, "c % 32"),
        (c // 8 * 4 + c % 8, "c % 8 + 4 * (c // 8)"),
        ((b * -1 + 7) // 8, "0"),
    ],
)
def test_simplifies(expr, text):
    assert str(expr) == text


def test_equal_expressions_are_one_object():
    assert a + b * 2 is b + a + b


def test_stride_is_known_only_where_it_is_constant():
    offset = a * 40 - b * 2 + c // 4
    assert [offset.stride(each.atom) for each in (a, b, c)] == [40, -2, None]


_DIVISORS = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 35, 48])
_EXTENTS = st.lists(st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12, 24]), min_size=3, max_size=3)


def _digits(x, base, upper):
    """The shape of sum that the simplifier joins again, and near misses of it."""
    return x // base % upper * base + x % base


_TREES = st.recursive(
    st.integers(0, 2),
    lambda tree: st.one_of(
        st.tuples(st.sampled_from([operator.add, operator.sub]), st.tuples(tree, tree), st.just(())),
        st.tuples(
            st.sampled_from([operator.add, operator.mul]), st.tuples(tree), st.tuples(st.integers(-9, 24))
        ),
        st.tuples(
            st.sampled_from([operator.floordiv, operator.mod, operator.mul]),
            st.tuples(tree),
            st.tuples(_DIVISORS),
        ),
        st.tuples(st.just(_digits), st.tuples(tree), st.tuples(_DIVISORS, _DIVISORS)),
    ),
    max_leaves=8,
)


def _built(tree, leaves):
    if isinstance(tree, int):
        return leaves[tree]
    function, operands, numbers = tree
    return function(*(_built(each, leaves) for each in operands), *numbers)


def _variables(extents):
    variables = [Variable(name, extent) for name, extent in zip("xyz", extents, strict=True)]
    return dict(zip(variables, np.indices(extents), strict=True))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(_TREES, _EXTENTS)
def test_simplifying_keeps_the_value_and_bounds_hold(tree, extents):
    values = _variables(extents)
    expr, expected = _built(tree, [each.expr for each in values]), _built(tree, list(values.values()))
    assert (evaluate(expr, values) == expected).all()
    assert expr.low <= expected.min() <= expected.max() <= expr.high
    assert all(atom.dividend.low >= 0 for atom in expr.atoms() if isinstance(atom, Quotient | Remainder))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(_TREES, _TREES, _EXTENTS)
def test_substitution_is_composition(outer, inner, extents):
    values = _variables(extents)
    leaves, arrays = [each.expr for each in values], list(values.values())
    first = next(iter(values))
    expr = _built(outer, leaves).substitute({first: _built(inner, leaves) % first.extent})
    assert (
        evaluate(expr, values) == _built(outer, [_built(inner, arrays) % first.extent, *arrays[1:]])
    ).all()


@pytest.mark.parametrize("size", [1, 7, 24, 60, 210, 256])
def test_flatten_undoes_unflatten(size):
    offset = Variable("offset", size).expr
    divisors = [n for n in range(1, size + 1) if size % n == 0]
    for shape in itertools.product(divisors, repeat=3):
        if size % np.prod(shape) == 0:
            whole = (*shape, size // int(np.prod(shape)))
            assert flatten(unflatten(offset, whole), whole) - offset is ZERO, whole
