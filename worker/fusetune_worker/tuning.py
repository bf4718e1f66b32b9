"""One job, step by step: read, search, choose, verify, time."""

import math
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from fusetune_schemas.config import Accuracy, FusionConfig, FusionSearch, Outcome, Timing, TunedConfig
from fusetune_schemas.errors import ErrorCode
from fusetune_schemas.options import InputRange, TuneOptions
from fusetune_schemas.target import Target
from fusetune_worker.contract import Job, Known, Tuned
from fusetune_worker.plans import culprit, fastest_plan, without
from fusetune_worker.protocol import Baseline, Cut, Finding, Identity, Lab, Plan, Race
from fusetune_worker.remote import Remote, refusing
from fusetune_worker.sandbox.process import Failure
from fusetune_worker.search import Search

READ_SECONDS = 20.0
COMPILE_SECONDS = 25.0
SECONDS_PER_MEGABYTE = 60.0
"""Added to both of the above."""
RUN_SECONDS = 20.0
"""For one run of the stock module."""

QUIET = 0.08
"""Timing noise above this is measured again."""
_RACES = 3
_UNLUCKY = 1.6
"""A stock time so many times its first is measured again, in another process."""


def seconds_for_size(module: bytes) -> float:
    return SECONDS_PER_MEGABYTE * len(module) / 2**20


def read(lab: Remote, module: bytes, ranges: tuple[InputRange, ...] = ()) -> Identity:
    """Give the lab its module. This runs nothing on the device."""
    with refusing(ErrorCode.INVALID_MODULE, "Reading the module"):
        ingest = lab.setting_up(READ_SECONDS + seconds_for_size(module), Lab.ingest)
        return ingest(module, ranges, lab.memory_bytes)


def tune(
    lab: Remote,
    target: Target,
    module: bytes,
    options: TuneOptions,
    job: Job,
    take_device: Callable[[], None],
    calibrate: Callable[[], None],
) -> Tuned | Known:
    started, for_size = time.monotonic(), seconds_for_size(module)

    def find_config() -> str | None:
        return None if options.force else job.find_config(identity.fingerprint)

    identity = read(lab, module, options.ranges)
    if known := find_config():
        return Known(known)

    job.report(0.0, "waiting for the device")
    asked = time.monotonic()
    take_device()
    started += time.monotonic() - asked
    if known := find_config():  # The job that had the device may have tuned the same module.
        return Known(known)

    job.report(0.04, "timing stock XLA")
    with refusing(ErrorCode.STOCK_FAILED, "Compiling the module with stock XLA"):
        lab.within(COMPILE_SECONDS + for_size, Lab.compile_stock)()
    with refusing(ErrorCode.STOCK_FAILED, "Running the module with stock XLA"):
        lab.within(RUN_SECONDS, Lab.run_stock)()
        baseline = lab.within(6 * RUN_SECONDS, Lab.time_stock)()

    with refusing(ErrorCode.INTERNAL, "Measuring the device"):
        calibrate()

    unmeasured = Timing(median=0.0, low=0.0, high=0.0, samples=0)
    draft = TunedConfig(
        id=uuid.uuid4().hex,
        name=identity.name,
        fingerprint=identity.fingerprint,
        target=target,
        outcome=Outcome.NO_GAIN,
        speedup=1.0,
        stock=unmeasured,
        tuned=unmeasured,
        stock_peak_bytes=0,
        tuned_peak_bytes=0,
        fusions=(),
        budget=options.budget,
        complete=True,
        tuning_seconds=0.0,
    )
    limit = 4 * (COMPILE_SECONDS + for_size) + 500 * baseline.seconds
    return _Tuning(lab, job, options, baseline, draft, limit, started).run()


@dataclass(frozen=True)
class _Verified:
    plan: Plan
    archive: bytes
    error: Accuracy | None


@dataclass
class _Tuning:
    """A job from the point at which stock XLA is known to run it, and so an answer is certain."""

    lab: Remote
    job: Job
    options: TuneOptions
    baseline: Baseline
    draft: TunedConfig
    limit: float
    """The seconds allowed for any step that takes the whole module."""
    started: float
    cut: Cut = field(default_factory=lambda: Cut(sites=(), decisions=()))
    searches: dict[str, FusionSearch] = field(default_factory=dict)
    cached: set[str] = field(default_factory=set)
    launches: dict[str, int] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    """For a kernel that cannot stand in the whole module, why."""
    faults: list[str] = field(default_factory=list)
    """What went wrong on our side."""
    complete: bool = True
    why_stock: str = "No kernel is both right and faster than stock XLA"

    def run(self) -> Tuned:
        try:
            verified = self._verify(self._search())
        except Failure as failure:
            self.faults.append(f"Rewriting the module {failure}")
            verified = None
        self.job.report(0.9, "timing the result")
        race, verified = self._race(verified)
        config = self._config(race, verified)
        with refusing(ErrorCode.INTERNAL, "Writing the tuned module"):
            if verified:
                return Tuned(config, self.lab.within(self.limit, Lab.relabel)(verified.archive, config))
            return Tuned(config, self.lab.within(self.limit, Lab.pack)(None, config))

    def _search(self) -> Plan:
        self.job.report(0.08, "fusing")
        cuts = self.lab.within(self.limit, Lab.partition)()
        search = Search(self.lab, self.job, self.options, self.baseline)
        search.run(cuts[0])
        if doubtful := search.doubtful_dots():
            self.complete = search.seconds_left > 0
            if self.complete:
                self.lab.setting_up(self.limit, Lab.loosen)(doubtful)
                cuts = self.lab.within(self.limit, Lab.partition)()
                search.run(cuts[1])
        self.searches = {fusion: climb.result for fusion, climb in search.climbs.items() if climb.result}
        self.cached = {fusion for fusion, climb in search.climbs.items() if climb.cached}
        self.faults += [climb.fault for climb in search.climbs.values() if climb.fault]

        self.job.report(0.75, "choosing kernels")
        plan = fastest_plan(cuts, self.searches, self._compare, lambda: search.seconds_left > 0)
        self.cut = cuts[plan.cut]
        return plan

    def _compare(self, plan: Plan, rival: Plan) -> float:
        try:
            return self.lab.within(self.limit, Lab.compare)(plan, rival)
        except Failure:
            return math.inf  # If the rival is to blame, the final check finds out.

    def _verify(self, plan: Plan) -> _Verified | None:
        """The plan, less any kernels that make the whole module wrong. None if no kernel is left."""
        self.job.report(0.82, "verifying")
        while plan.kernels:
            archive, finding = self._check(plan)
            if finding.doubt:
                self.why_stock = f"{finding.doubt}. Input ranges may help"
                return None
            if not finding.fault:
                count = self.lab.within(self.limit, Lab.launches)
                self.launches = {fusion: count(fusion, knobs) for fusion, knobs in plan.kernels.items()}
                return _Verified(plan, archive, finding.error)
            self.faults.append(f"The final check failed: {finding.fault}")
            if self._fails(without(plan, list(plan.kernels))):
                return None
            fusion = culprit(plan, self._fails)
            self.dropped[fusion] = self.faults[-1]
            plan = without(plan, [fusion])
        return None

    def _check(self, plan: Plan) -> tuple[bytes, Finding]:
        try:
            archive = self.lab.within(self.limit, Lab.pack)(plan, self.draft)
            return archive, self.lab.within(self.limit, Lab.check)(archive)
        except Failure as failure:
            return b"", Finding(fault=f"it {failure}")

    def _fails(self, plan: Plan) -> bool:
        return bool(self._check(plan)[1].fault)

    def _race(self, verified: _Verified | None) -> tuple[Race, _Verified | None]:
        """The final timing, and `verified` if it is measurably faster."""
        # A fresh process has a user's heap, and none of the kernels but those that the file brings.
        self.lab.restart()
        if verified:
            try:
                race = self._typical_race(verified.archive)
            except Failure as failure:
                self.faults.append(f"Timing the tuned module {failure}")
            else:
                return race, verified if self._is_faster(race) else None
        with refusing(ErrorCode.STOCK_FAILED, "Running the module with stock XLA"):
            return self.lab.within(self.limit, Lab.race)(None), None

    def _typical_race(self, archive: bytes) -> Race:
        """In some processes one side is slow throughout. No gain should be claimed for that, or lost."""
        races = [self._quietest_race(archive)]
        if not races[0].is_won or races[0].stock.median > _UNLUCKY * self.baseline.seconds:
            self.lab.restart()
            races.append(self._quietest_race(archive))
        return min(races, key=lambda race: race.stock.median * race.tuned.median)

    def _quietest_race(self, archive: bytes) -> Race:
        races: list[Race] = []
        while len(races) < _RACES and not any(race.noise <= QUIET and race.is_decided for race in races):
            races.append(self.lab.within(self.limit, Lab.race)(archive))
        return min(races, key=lambda race: (not race.is_decided, race.noise))

    def _is_faster(self, race: Race) -> bool:
        self.why_stock = f"With kernels it runs at {race.speedup:.2f}× stock's speed, which is no sure gain"
        if not race.is_decided:
            self.faults.append(f"Timing is too noisy: stock XLA differs from itself by {race.noise:.0%}")
        return race.is_won

    def _config(self, race: Race, verified: _Verified | None) -> TunedConfig:
        outcome = Outcome.DEGRADED if self.faults else Outcome.TUNED if verified else Outcome.NO_GAIN
        tuned = race.tuned if verified else race.stock
        return self.draft.model_copy(
            update={
                "outcome": outcome,
                "reason": "; ".join(dict.fromkeys(self.faults)) or ("" if verified else self.why_stock),
                "speedup": race.stock.median / tuned.median,
                "stock": race.stock,
                "tuned": tuned,
                "stock_peak_bytes": race.stock_peak_bytes,
                "tuned_peak_bytes": race.tuned_peak_bytes if verified else race.stock_peak_bytes,
                "error": verified.error if verified else None,
                "fusions": tuple(self._fusion(site.fusion, verified) for site in self.cut.sites),
                "decisions": self.cut.decisions,
                "complete": self.complete and all(search.complete for search in self.searches.values()),
                "tuning_seconds": time.monotonic() - self.started,
            }
        )

    def _fusion(self, outline: FusionConfig, verified: _Verified | None) -> FusionConfig:
        fusion = outline.fingerprint
        search = self.searches[fusion]
        update = {**dict(search), "cached": fusion in self.cached}
        if verified and fusion in verified.plan.kernels:
            update["launches"] = self.launches[fusion]
        elif search.knobs is not None:
            reason = self.dropped.get(fusion, "Its kernel does not make the whole module faster")
            update |= {"knobs": None, "reason": reason}
        return outline.model_copy(update=update)
