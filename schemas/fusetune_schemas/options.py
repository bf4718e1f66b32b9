"""What a submitter may say about how a module is tuned."""

from fusetune_schemas.base import Schema

DEFAULT_BUDGET = 60.0


class InputRange(Schema):
    """Every element of a parameter lies in [low, high]."""

    parameter: int
    low: float
    high: float


class TuneOptions(Schema):
    budget: float = DEFAULT_BUDGET
    """Seconds to spend on the search."""
    force: bool = False
    """Tune afresh, whatever is cached."""
    ranges: tuple[InputRange, ...] = ()
