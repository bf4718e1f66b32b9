"""The search's decisions, against a lab that answers from a script."""

from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from fusetune_schemas.config import Accuracy, FusionConfig, FusionKind, Verdict
from fusetune_schemas.options import TuneOptions
from fusetune_worker.protocol import Baseline, Cut, Finding, Measurement, Opening, Site
from fusetune_worker.search import Search
from tests.worker.helpers import Job


@dataclass
class Lab:
    """XLA takes a second for any fusion. A fusion's candidates are a row of times, climbed from the left."""

    times: dict
    noise: dict = field(default_factory=dict)
    """For a method, the factors by which its first answers are off."""
    seeds: int = 1
    wrong: frozenset = frozenset()

    def __post_init__(self):
        self._noise = defaultdict(lambda: iter(()), {name: iter(each) for name, each in self.noise.items()})

    def within(self, _, method):
        return getattr(self, method.__name__)

    def open(self, fusion):
        seeds = tuple({"tile": tile} for tile in range(self.seeds))
        return Opening(seeds=seeds, stock_seconds=next(self._noise["open"], 1))

    def neighbours(self, fusion, knobs):
        return [{"tile": tile} for tile in range(knobs["tile"] + 1, len(self.times[fusion]))]

    def measure(self, fusion, knobs, rival):
        ratio = self.times[fusion][knobs["tile"]] / (self.times[fusion][rival["tile"]] if rival else 1)
        return Measurement(verdict=Verdict.TIMED, ratio=ratio * next(self._noise["measure"], 1))

    def anchor(self, fusion, knobs):
        ratio = self.times[fusion][knobs["tile"]] * next(self._noise["anchor"], 1)
        return Measurement(verdict=Verdict.TIMED, ratio=ratio, rival_seconds=1)

    def verify(self, fusion, knobs):
        if knobs["tile"] in self.wrong:
            return Finding(fault="it is wrong")
        return Finding(error=Accuracy(tuned=0, stock=0))

    def restart(self):
        pass


def search(times, noise=None, job=None, roofline=0.0, **script):
    outlines = (
        FusionConfig(
            fingerprint=name, knobs=None, name=name, kind=FusionKind.DOT, ops=(), roofline_seconds=roofline
        )
        for name in times
    )
    baseline = Baseline(seconds=len(times), dispatch_seconds=0)
    found = Search(Lab(times, noise or {}, **script), job or Job(), TuneOptions(), baseline)
    found.run(Cut(sites=tuple(Site(fusion=each, in_place={}) for each in outlines), decisions=()))
    return found


def tiles(found, fusion):
    return [trial.knobs["tile"] for trial in found.climbs[fusion].result.trials]


NOISE = {
    "none": {},
    "a first duel that says hopeless": {"measure": [20]},
    "an impossible gain": {"measure": [1, 0.001]},
    "a slow first time for XLA": {"open": [50]},
    "a noisy anchor": {"anchor": [10]},
}


@pytest.mark.parametrize("noise", NOISE.values(), ids=NOISE)
def test_one_noisy_measurement_changes_neither_the_winner_nor_its_time(noise):
    result = search({"a": [0.5, 0.3]}, noise).climbs["a"].result
    assert result.knobs == {"tile": 1}
    assert (result.stock_seconds, result.tuned_seconds) == pytest.approx((1, 0.3))


def test_a_hopeless_fusion_is_given_up():
    assert tiles(search({"a": [3, 2.9]}), "a") == [0]


def test_a_kernel_at_the_roofline_is_not_refined():
    assert tiles(search({"a": [0.5, 0.5]}, roofline=0.495), "a") == [0]


def test_a_roofline_that_a_kernel_beats_stops_nothing():
    assert tiles(search({"a": [0.5, 0.2]}, roofline=0.7), "a") == [0, 1]


def test_a_fusion_starts_from_the_winner_of_a_similar_one_in_the_cache():
    job, times = Job(), [0.5, 0.6, 0.6, 0.2]
    assert tiles(search({"a": times}, job=job), "a") == [0, 1, 2, 3]
    assert tiles(search({"b": times}, job=job), "b") == [0, 3]


def test_only_dots_that_do_not_clearly_win_call_for_another_cut():
    assert search({"a": [0.5], "b": [0.6]}).doubtful_dots() == ()
    assert search({"a": [0.5], "b": [1.5], "c": [0.95]}).doubtful_dots() == ("b", "c")
    assert search({"a": [0.95]}, roofline=0.94).doubtful_dots() == ()


@pytest.mark.parametrize("roofline", [0.0, 0.1], ids=["far from the roofline", "at the roofline"])
def test_a_wrong_candidate_does_not_end_the_search_by_being_fast(roofline):
    result = search({"a": [0.1, 0.5]}, roofline=roofline, seeds=2, wrong={0}).climbs["a"].result
    assert [trial.verdict for trial in result.trials] == [Verdict.WRONG, Verdict.TIMED]
    assert (result.knobs, result.tuned_seconds) == ({"tile": 1}, 0.5)
