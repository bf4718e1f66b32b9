import pytest

from fusetune_schemas.config import FusionConfig, FusionKind, FusionSearch
from fusetune_worker.plans import culprit, fastest_plan
from fusetune_worker.protocol import Cut, Plan, Site


def cut(*names):
    fusions = (FusionConfig(fingerprint=n, knobs=None, name=n, kind=FusionKind.LOOP, ops=()) for n in names)
    return Cut(sites=tuple(Site(fusion=fusion, in_place={}) for fusion in fusions), decisions=())


def choose(cuts, alone, in_place):
    """`alone` is each kernel's time over XLA's; `in_place` is what it adds to a module that takes 10."""
    searches = {
        name: FusionSearch(fingerprint=name, knobs={}, stock_seconds=1, tuned_seconds=ratio)
        for name, ratio in alone.items()
    }

    def seconds(plan):
        return 10 + sum(in_place[name] for name in plan.kernels)

    plan = fastest_plan(cuts, searches, lambda a, b: seconds(a) / seconds(b), lambda: True)
    return plan.cut, set(plan.kernels)


def test_a_kernel_that_wins_alone_but_loses_in_place_is_dropped():
    alone = {"a": 0.2, "b": 0.8, "c": 0.8}
    assert choose([cut(*alone)], alone, {"a": -3, "b": 1, "c": -2}) == (0, {"a", "c"})


def test_a_kernel_that_loses_alone_but_wins_in_place_is_kept():
    assert choose([cut("a")], {"a": 1.05}, {"a": -1}) == (0, {"a"})


def test_only_the_final_timing_gives_everything_back_to_xla():
    assert choose([cut("a")], {"a": 0.8}, {"a": 1}) == (0, {"a"})


def test_the_faster_cut_wins():
    alone = {"a": 0.5, "b": 0.5, "ab": 0.5}
    assert choose([cut("a", "b"), cut("ab")], alone, {"a": -1, "b": -1, "ab": -4}) == (1, {"ab"})


@pytest.mark.parametrize("guilty", "abcde")
def test_bisection_finds_the_guilty_kernel(guilty):
    plan = Plan(cut=0, kernels={name: {} for name in "abcde"})
    assert culprit(plan, lambda part: guilty in part.kernels) == guilty
