"""Input ranges as text: PARAMETER:LOW:HIGH."""

from collections.abc import Iterable

from fusetune_schemas.options import InputRange
from fusetune_schemas.problems import ProblemCode, Rejection


def parse_ranges(texts: Iterable[str]) -> tuple[InputRange, ...]:
    """The ranges in the order of their parameters."""
    ranges: dict[int, InputRange] = {}
    for text in texts:
        parsed = _parse(text)
        if ranges.setdefault(parsed.parameter, parsed) != parsed:
            raise Rejection(ProblemCode.INVALID_REQUEST, f"Parameter {parsed.parameter} has two ranges.")
    return tuple(ranges[parameter] for parameter in sorted(ranges))


def format_range(bounds: InputRange) -> str:
    return f"{bounds.parameter}:{bounds.low!r}:{bounds.high!r}"


def _parse(text: str) -> InputRange:
    try:
        parameter, low, high = text.split(":")
        return InputRange(parameter=int(parameter), low=float(low), high=float(high))
    except ValueError:
        raise Rejection(
            ProblemCode.INVALID_REQUEST,
            f"The range {text!r} is not PARAMETER:LOW:HIGH with finite LOW ≤ HIGH, as in 1:0:999.",
        ) from None
