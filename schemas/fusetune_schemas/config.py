"""The config: what tuning decided for one module on one target, and what it measured."""

from enum import StrEnum
from typing import Literal

from fusetune_schemas.base import Schema
from fusetune_schemas.constants import CODEGEN_EPOCH, FORMAT_VERSION
from fusetune_schemas.target import Target

Knobs = dict[str, int]
"""One point of a back end's search space: tile sizes and the other choices of a schedule."""


class Outcome(StrEnum):
    TUNED = "tuned"
    NO_GAIN = "no_gain"
    DEGRADED = "degraded"


class FusionKind(StrEnum):
    LOOP = "loop"
    REDUCTION = "reduction"
    MULTI_OUTPUT = "multi_output"
    HORIZONTAL = "horizontal"
    DOT = "dot"


class Timing(Schema):
    """Seconds per call: the median and the quartiles around it."""

    median: float
    low: float
    high: float
    samples: int


class Verdict(StrEnum):
    TIMED = "timed"
    PRUNED = "pruned"
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"


class Trial(Schema):
    """One candidate of a search, and what became of it."""

    knobs: Knobs
    verdict: Verdict
    seconds: float | None = None
    reason: str = ""


class Accuracy(Schema):
    """The worst relative error, in norm, against the same computation in wider floats."""

    tuned: float
    stock: float


class FusionSearch(Schema):
    """The search over one fusion. This is what the fusion cache holds."""

    fingerprint: str
    knobs: Knobs | None
    """The verified winner, or None where XLA keeps the fusion."""
    reason: str = ""
    """Why XLA keeps it."""
    stock_seconds: float | None = None
    tuned_seconds: float | None = None
    error: Accuracy | None = None
    trials: tuple[Trial, ...] = ()
    complete: bool = True
    """False if the budget cut the search short."""


class FusionConfig(FusionSearch):
    """A fusion as it stands in one module."""

    name: str
    kind: FusionKind
    ops: tuple[str, ...]
    sources: tuple[str, ...] = ()
    """The submitted module's names for `ops`, in the same order."""
    after: tuple[str, ...] = ()
    """The fusions whose results reach this one without passing through another."""
    runs: int = 1
    """How often one call of the module runs it: the trips of the loops around it."""
    launches: int = 0
    bytes_moved: int = 0
    flops: int = 0
    roofline_seconds: float | None = None
    cached: bool = False


class Decision(Schema):
    """A merge that a fusion pass accepted or refused."""

    stage: str
    producer: str
    consumer: str
    accepted: bool
    reason: str


class TunedConfig(Schema):
    format_version: Literal[1] = FORMAT_VERSION
    id: str
    name: str
    """The submitted module's own name."""
    fingerprint: str
    target: Target
    epoch: int = CODEGEN_EPOCH
    outcome: Outcome
    reason: str = ""
    """Why the outcome is not `tuned`."""
    speedup: float
    stock: Timing
    tuned: Timing
    stock_peak_bytes: int
    tuned_peak_bytes: int
    error: Accuracy | None = None
    fusions: tuple[FusionConfig, ...]
    decisions: tuple[Decision, ...] = ()
    budget: float
    complete: bool
    """False if the budget cut the search short; a larger budget then continues it."""
    tuning_seconds: float
