"""The sums and layouts behind the pages."""

from itertools import combinations
from xml.etree import ElementTree

import pytest

from fusetune_schemas.config import Decision, Timing, Trial
from fusetune_service.dashboard import breakdown, charts, graph
from tests.dashboard.helpers import config_of, deep_network, fusion, timing

SVG = {"": "http://www.w3.org/2000/svg"}


def parts(*fusions):
    return breakdown.parts_of(config_of(fusions=fusions))


def test_a_fusion_left_to_xla_counts_at_xlas_time():
    tuned, kept, untimed = parts(
        fusion("tuned"),
        fusion("kept", knobs=None, stock_seconds=3e-3, tuned_seconds=9),
        fusion("untimed", knobs=None, stock_seconds=None),
    )
    assert (tuned.share, tuned.speedup, tuned.roofline) == pytest.approx((0.25, 4, 0.8))
    assert (kept.share, kept.speedup) == (pytest.approx(0.75), None)
    assert (untimed.share, untimed.roofline) == (None, None)


def test_a_fusion_in_a_loop_counts_once_for_each_trip():
    looped, single = parts(fusion("looped", runs=9), fusion("single"))
    assert (looped.share, single.share) == pytest.approx((0.9, 0.1))


def test_a_refusal_stands_only_if_the_two_ended_up_apart():
    def decision(producer, consumer, reason, accepted=False):
        return Decision(stage="loop", producer=producer, consumer=consumer, accepted=accepted, reason=reason)

    decisions = (
        decision("a/exp", "b/add", "at first"),
        decision("a/exp", "b/add", "in the end"),
        decision("a/add", "a/exp", "merged by another route"),
        decision("x", "y", "not yet"),
        decision("x", "y", "pays now", accepted=True),
        decision("sort", "c/add", "opaque"),
    )
    config = config_of(fusions=[fusion("a"), fusion("b"), fusion("c")], decisions=decisions)
    a, b, c = breakdown.parts_of(config)
    standing = breakdown.refusals(config, [a, b, c])
    assert [each.reason for each in standing] == ["in the end", "opaque"]
    assert [each.reason for each in breakdown.bordering(b, standing)] == ["in the end"]


def test_fusions_are_paired_by_what_they_compute():
    left = config_of(fusions=[fusion("a", fingerprint="1"), fusion("b", fingerprint="2")])
    right = config_of(fusions=[fusion("a", fingerprint="2"), fusion("again", fingerprint="2")])
    names = [
        [part and part.fusion.name for part in (p.left, p.right)] for p in breakdown.pair_up(left, right)
    ]
    assert names == [["a", None], ["b", "a"]]


@pytest.mark.parametrize(
    "fusions",
    [
        deep_network(500),
        [fusion(f"f{index}") for index in range(500)],
        [fusion(f"f{index}", *(f"f{other}" for other in range(index))) for index in range(260)],
        [fusion(f"f{index}", *(["f250"] if index > 250 else [])) for index in range(500)],
    ],
    ids=["deep", "unconnected", "dense", "fan"],
)
def test_a_large_graph_is_drawn_around_the_chosen_fusion(fusions):
    drawing = graph.draw(parts(*fusions), 250)
    assert len(drawing.boxes) == graph.MOST_BOXES
    assert {250, 251} <= {box.part.index for box in drawing.boxes}
    assert len(drawing.arrows) <= 2 * graph.MOST_BOXES
    for one, other in combinations(drawing.boxes, 2):
        assert abs(one.x - other.x) >= one.width or abs(one.y - other.y) >= one.height
    for box in drawing.boxes:
        assert 0 <= box.x <= drawing.width - box.width and 0 <= box.y <= drawing.height - box.height


def test_producers_stand_left_of_consumers_and_boxes_count_their_hidden_neighbours():
    boxes = graph.draw(parts(*deep_network(100)), 0).boxes
    assert [box.x for box in boxes] == sorted({box.x for box in boxes})
    assert [box.hidden for box in boxes[-4:]] == [0, 1, 1, 2]


def test_bars_are_to_scale():
    chart = ElementTree.fromstring(charts.timings({"Stock": timing(6e-3), "Tuned": timing(2e-3)}))
    stock, tuned = (float(chart.find(f".//rect[@class='{c}']", SVG).get("width")) for c in ("stock", "tuned"))
    assert stock == pytest.approx(3 * tuned)


def test_a_wide_spread_stays_within_the_chart():
    chart = ElementTree.fromstring(charts.timings({"Stock": Timing(median=1, low=0.5, high=3.9, samples=9)}))
    reach = float(chart.find(".//g[@class='ci']/path", SVG).get("d").split()[0].removeprefix("M"))
    bar, plot = (chart.find(f".//g[@class='plot']//rect[@class='{c}']", SVG) for c in ("stock", "background"))
    assert reach == pytest.approx(float(bar.get("x")) + 3.9 * float(bar.get("width")))
    assert reach <= float(plot.get("width"))


def test_the_plot_marks_the_winner_and_keeps_an_outlier_in_sight():
    chart = ElementTree.fromstring(charts.candidates(fusion("a")))
    dots = chart.findall(".//circle", SVG)
    assert [dot.get("class") for dot in dots] == ["tuned", "stock", "winner"]
    first, outlier, winner = (float(dot.get("cy")) for dot in dots)
    assert 0 <= outlier < first < winner
    assert winner - first > 20


def test_there_is_no_plot_without_a_time():
    assert charts.candidates(fusion("a", trials=[Trial(knobs={}, verdict="crashed")])) is None
