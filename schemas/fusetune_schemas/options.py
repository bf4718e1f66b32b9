"""What a submitter may say about how a module is tuned."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from fusetune_schemas.base import Schema

DEFAULT_BUDGET = 60.0

Budget = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class InputRange(Schema):
    """Every element of a parameter lies in [low, high]."""

    parameter: NonNegativeInt
    low: FiniteFloat
    high: FiniteFloat

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class TuneOptions(Schema):
    budget: Budget = DEFAULT_BUDGET
    """Seconds to spend on the search."""
    force: bool = False
    """Tune afresh, whatever is cached."""
    ranges: tuple[InputRange, ...] = ()
