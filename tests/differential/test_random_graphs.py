"""A fixed handful of random graphs. `campaign.py` runs as many as there is time for."""

import os
from contextlib import closing

import pytest

from tests.differential.campaign import generate, shrink
from tests.differential.images import ImageRecipe
from tests.differential.rows import RowRecipe
from tests.differential.trial import Isolated


@pytest.fixture(scope="module")
def attempt():
    with closing(Isolated()) as isolated:
        yield isolated


def test_kernels_compute_what_the_reference_does(attempt):
    kernels = 0
    for recipe in generate(seed=0, count=16):
        outcome = attempt(recipe)
        assert not outcome.kind, shrink(recipe, outcome, attempt)
        kernels += outcome.kernels
    assert kernels >= 25


@pytest.mark.parametrize(("family", "count"), [(RowRecipe, 8), (ImageRecipe, 5)])
def test_programs_over_rows_and_images_do_too(attempt, family, count):
    outcomes = [attempt(family(each.seed, each.steps)) for each in generate(seed=1, count=count)]
    assert [outcome.report for outcome in outcomes if outcome.kind] == []
    assert sum(outcome.kernels for outcome in outcomes) >= count


def test_a_crash_is_a_fault_like_any_other(attempt):
    class Fatal:
        """Ends the process that unpickles it."""

        cook = generate(seed=0, count=1)[0].cook

        def __reduce__(self):
            return os._exit, (1,)

    assert attempt(Fatal()).kind == "crash or hang"


def test_a_sum_down_the_columns_of_pipelined_rows(attempt):
    assert attempt(RowRecipe(1548465634, (550, 12053))).report == ""
