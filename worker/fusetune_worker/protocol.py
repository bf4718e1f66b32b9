"""What the tuner asks of the lab in its sandbox. The tuner decides; the lab compiles, runs and compares."""

from typing import Protocol

from fusetune_schemas.base import Schema
from fusetune_schemas.config import Accuracy, Decision, FusionConfig, Knobs, Timing, TunedConfig, Verdict
from fusetune_schemas.options import InputRange
from fusetune_schemas.target import Target

_LEAST_GAIN, _MISSED_GAIN = 0.03, 0.08


class Identity(Schema):
    name: str
    fingerprint: str


class Baseline(Schema):
    seconds: float
    """The stock module's time."""
    dispatch_seconds: float
    """The time of a call that does nothing, which every measured time includes."""


class Peaks(Schema):
    """The most that the device can do."""

    bytes_per_second: dict[int, float]
    """By the bytes moved, which decide the cache that they come from."""
    dot_flops_per_second: float

    def __or__(self, other: "Peaks") -> "Peaks":
        rates = other.bytes_per_second
        return Peaks(
            bytes_per_second={size: max(rate, rates[size]) for size, rate in self.bytes_per_second.items()},
            dot_flops_per_second=max(self.dot_flops_per_second, other.dot_flops_per_second),
        )


class Site(Schema):
    """A fusion where it stands in the module."""

    fusion: FusionConfig
    in_place: dict[int, int]
    """For an output, the input whose buffer it will take."""


class Cut(Schema):
    """One way to partition the module into fusions."""

    sites: tuple[Site, ...]
    decisions: tuple[Decision, ...]


class Plan(Schema):
    """A whole module: a cut, and the knobs of the fusions that run as kernels, by fingerprint."""

    cut: int
    kernels: dict[str, Knobs]


class Opening(Schema):
    """Where the search over a fusion starts."""

    seeds: tuple[Knobs, ...] = ()
    stock_seconds: float = 0.0
    reason: str = ""
    """Why there are no seeds."""


class Measurement(Schema):
    verdict: Verdict
    ratio: float = 1.0
    """The candidate's time over its rival's."""
    rival_seconds: float = 0.0
    reason: str = ""


class Finding(Schema):
    """The result of a verification."""

    error: Accuracy | None = None
    fault: str = ""
    """How the results are wrong."""
    doubt: str = ""
    """Why the comparison, though it found no fault, proves nothing."""


class Race(Schema):
    """Stock against tuned, and against a second copy of itself."""

    stock: Timing
    tuned: Timing
    noise: float
    """How far a ratio of times may be off: the control's own ratio, and its uncertainty."""
    stock_peak_bytes: int
    tuned_peak_bytes: int

    @property
    def speedup(self) -> float:
        return self.stock.median / self.tuned.median

    @property
    def is_won(self) -> bool:
        return self.speedup > 1 + max(_LEAST_GAIN, 2 * self.noise)

    @property
    def is_decided(self) -> bool:
        """Whether it is won, or noise could hide no gain that anyone would miss."""
        return self.is_won or self.speedup + self.noise < 1 + _MISSED_GAIN


class Lab(Protocol):
    """Fusions are named by fingerprint. A method may rely on the first two having run, in order."""

    def attach(self, target: Target) -> None:
        """Open the device."""

    def ingest(self, module: bytes, ranges: tuple[InputRange, ...], memory_bytes: int) -> Identity:
        """Read the module, and refuse it if verifying it would take more than `memory_bytes`."""

    def calibrate(self) -> Peaks:
        """Measure the device. It needs no module."""

    def assume(self, peaks: Peaks) -> None:
        """Cut modules, and give rooflines, by these figures and not by the back end's own."""

    def partition(self) -> tuple[Cut, ...]:
        """The cost model's cut, and the one that `loosen` asked for."""

    def loosen(self, fusions: tuple[str, ...]) -> None:
        """Ask for a second cut, which leaves the dots of these fusions to XLA."""

    def compile_stock(self) -> None: ...

    def run_stock(self) -> None: ...

    def time_stock(self) -> Baseline: ...

    def open(self, fusion: str) -> Opening: ...

    def neighbours(self, fusion: str, knobs: Knobs) -> tuple[Knobs, ...]: ...

    def measure(self, fusion: str, knobs: Knobs, rival: Knobs | None) -> Measurement:
        """Time a candidate against another, or against stock XLA. A gain that noise explains is none."""

    def anchor(self, fusion: str, knobs: Knobs) -> Measurement:
        """Time a candidate that has been measured against stock XLA, at length."""

    def verify(self, fusion: str, knobs: Knobs) -> Finding: ...

    def launches(self, fusion: str, knobs: Knobs) -> int: ...

    def compare(self, plan: Plan, rival: Plan) -> float:
        """The time of the whole module under `plan`, over its time under `rival`."""

    def pack(self, plan: Plan | None, config: TunedConfig) -> bytes:
        """The `.tuned` file of a plan, or of the stock module."""

    def relabel(self, archive: bytes, config: TunedConfig) -> bytes:
        """The same `.tuned` file with another config."""

    def check(self, archive: bytes) -> Finding:
        """Verify a `.tuned` file, loaded as users load it."""

    def race(self, archive: bytes | None) -> Race:
        """Time a `.tuned` file, loaded as users load it; or only stock."""
