"""Charts, as SVG that the page's own style sheet colours."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.util import compute_scale

from fusetune_schemas.api import Bucket
from fusetune_schemas.config import FusionSearch, Timing, Trial, Verdict
from fusetune_service.dashboard.formats import round_seconds, schedule, seconds

_STYLE = pygal.style.Style(label_font_size=10, major_label_font_size=10, value_font_size=10)
_COMMON = {"width": 440, "margin": 2, "show_legend": False, "css": (), "js": (), "style": _STYLE}
_BAR_HEIGHT = 36


def histogram(buckets: Sequence[Bucket]) -> Markup:
    rows = {_span(bucket): bucket for bucket in reversed(buckets)}
    chart = pygal.HorizontalBar(
        **_COMMON,
        height=200,
        margin_right=36,
        x_labels=list(rows),
        show_x_labels=False,
        print_values=True,
        print_values_position="top",
        print_zeroes=False,
    )
    chart.add("", [_mark(bucket.count, "tuned" if bucket.low else "stock") for bucket in rows.values()])
    counts = (f"{label}: {bucket.count}" for label, bucket in rows.items())
    return _svg(chart, f"Configs by speed-up. {', '.join(counts)}")


def timings(rows: Mapping[str, Timing]) -> Markup:
    """Medians, with whiskers to the quartiles. Rows alternate between stock and tuned."""
    top = max(timing.high for timing in rows.values())
    chart = pygal.HorizontalBar(
        **_COMMON,
        height=_BAR_HEIGHT * len(rows) + 24,
        margin_right=12,
        x_labels=list(rows)[::-1],
        y_labels=_ticks(top),
        range=(0, top),
    )
    marks = [
        _mark(timing.median, ("stock", "tuned")[row % 2], tooltip=seconds(timing.median))
        | {"ci": {"low": timing.low, "high": timing.high}}
        for row, timing in enumerate(rows.values())
    ]
    chart.add("", marks[::-1])
    medians = (f"{label}: {seconds(timing.median)}" for label, timing in rows.items())
    return _svg(chart, f"Time per call. {', '.join(medians)}")


def candidates(search: FusionSearch) -> Markup | None:
    """Each candidate's time in the order tried, the best so far, and stock XLA's time."""
    timed = [(number, trial.seconds, trial) for number, trial in enumerate(search.trials, 1) if trial.seconds]
    if not timed:
        return None
    count, times = len(search.trials), [time for _, time, _ in timed]
    # A few hopeless candidates would flatten all the others, so they sit on the top edge.
    usual = max(search.stock_seconds or 0, sorted(times)[len(times) // 2])
    top = 1.08 * min(2.5 * usual, max(usual, *times))
    chart = pygal.XY(
        **_COMMON,
        height=160,
        x_labels=list(range(1, count + 1, math.ceil(count / 10))),
        y_labels=_ticks(top),
        xrange=(0.5, count + 0.5),
        range=(0, top),
        dots_size=3,
    )
    tried = [trial.knobs for trial in search.trials]
    dots = [
        _mark(
            (number, min(time, top)),
            _colour(trial, search),
            tooltip=f"{seconds(time)}: {schedule(trial.knobs, tried)}",
        )
        for number, time, trial in timed
    ]
    standing = [(number, min(time, top)) for number, time, trial in timed if trial.verdict is Verdict.TIMED]
    stock = [(edge, search.stock_seconds) for edge in (0.5, count + 0.5) if search.stock_seconds]
    chart.add("", stock, show_dots=False)
    chart.add("", _best_so_far(standing, count + 0.5), show_dots=False)
    chart.add("", dots, stroke=False)
    return _svg(chart, f"{len(timed)} candidates took from {seconds(min(times))} to {seconds(max(times))}")


def _colour(trial: Trial, search: FusionSearch) -> str:
    if trial.knobs == search.knobs:
        return "winner"
    return "tuned" if trial.verdict is Verdict.TIMED else "stock"


def _best_so_far(standing: Sequence[tuple[int, float]], end: float) -> list[tuple[float, float]]:
    """The corners of a staircase that falls at each candidate that beats all before it."""
    treads = pairwise([*(number for number, _ in standing), end])
    heights = accumulate((time for _, time in standing), min)
    return [(edge, height) for tread, height in zip(treads, heights, strict=True) for edge in tread]


def _span(bucket: Bucket) -> str:
    if bucket.high is None:
        return f"≥ {bucket.low:g}×"
    return f"{bucket.low:g}–{bucket.high:g}×" if bucket.low else f"< {bucket.high:g}×"


def _mark(value: object, kind: str, **extras: str) -> dict[str, object]:
    return {"value": value, "node": {"class": kind}, **extras}


def _ticks(top: float) -> list[dict[str, object]]:
    values = compute_scale(0, top, logarithmic=False, order_min=None, min_scale=3, max_scale=6)
    return [{"value": value, "label": round_seconds(value)} for value in values]


def _svg(chart: Any, description: str) -> Markup:
    root = chart.render_tree()
    # pygal's inline script and styles have no place under the content security policy.
    for parent in list(root.iter()):
        for child in list(parent):
            is_hint = child.tag == "title" and parent.get("class") == "guides"
            if child.tag in ("defs", "desc") or "style" in child.attrib or is_hint:
                parent.remove(child)
    root.remove(root.find("title"))
    root.attrib.pop("id")
    root.attrib.update({"class": "chart", "role": "img", "aria-label": description})
    return Markup(etree.tostring(root, encoding="unicode"))
