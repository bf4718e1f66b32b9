"""How figures and code read on a page."""

import re
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import humanize
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from fusetune_schemas.config import Knobs, TunedConfig
from fusetune_schemas.ranges import format_range

_NOTHING = "–"


def _optional(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: _NOTHING if value is None else show(value)


seconds = _optional(lambda value: humanize.metric(value, "s") if value else "0")


def round_seconds(value: float) -> str:
    """With no trailing zeros, for an axis."""
    number, space, unit = seconds(value).partition(" ")
    return f"{float(number):g}{space}{unit}"


def schedule(knobs: Knobs, rivals: Sequence[Knobs] = ()) -> str:
    """The knobs that tell it from its rivals, or all of them if none does."""
    telling = [name for name in knobs if any(rival.get(name) != knobs[name] for rival in rivals)]
    return " ".join(f"{name}={knobs[name]}" for name in telling or knobs)


def _percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def _moment(when: datetime | None) -> Markup:
    if when is None:
        return Markup(_NOTHING)
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(when.isoformat(), f"{when:%Y-%m-%d %H:%M:%S %Z}", humanize.naturaltime(when))


def _file_name(config: TunedConfig) -> str:
    """One that needs no quoting, in a shell or in Python."""
    return (re.sub(r"\W+", "_", config.name, flags=re.ASCII)[:60].strip("_") or "module") + ".tuned"


@lru_cache(maxsize=64)
def _highlight(code: str, language: str) -> Markup:
    return Markup(pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


FILTERS: dict[str, Callable[..., Any]] = {
    "amount": humanize.metric,
    "bounds": format_range,
    "counted": lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    "error": _optional(lambda value: f"{value:.1e}" if value else "0"),
    "file_name": _file_name,
    "highlight": _highlight,
    "moment": _moment,
    "percent": _optional(_percent),
    "quoted": shlex.quote,
    "schedule": schedule,
    "seconds": seconds,
    "size": lambda count: humanize.naturalsize(count, binary=True),
    "speedup": _optional("{:.2f}×".format),
    "words": lambda name: name.replace("_", " "),
}
