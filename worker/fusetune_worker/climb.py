"""The search over one fusion: its seeds, then hill climbing, then verification of the winner."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from fusetune_schemas.config import Accuracy, FusionConfig, FusionSearch, Knobs, Trial, Verdict
from fusetune_worker.protocol import Baseline, Lab
from fusetune_worker.remote import Remote
from fusetune_worker.sandbox.process import Failure, Hung, Raised

CANDIDATE_SECONDS = 20.0
"""To compile and time one candidate, beyond what its runs should take."""

_REAL_GAIN = 0.98
_PATIENCE = 0.85
"""What each fruitless candidate leaves of the hope that the next will be better."""
# After its seeds, a fusion this much slower than XLA will not be saved by its tile sizes.
_HOPELESS = 2.5
# A kernel slower than this is not worth verifying. One a little slower may still win in the whole module.
_CONTENDER = 1.1
_SURPRISE = 1.3
"""A time that differs by this factor from the last one measured against XLA is measured against XLA."""
_BELOW_ROOFLINE = 0.9
_MAX_CASUALTIES = 3
_CASUALTIES = (Verdict.WRONG, Verdict.CRASHED, Verdict.HUNG)


class Climb:
    def __init__(
        self,
        lab: Remote,
        outline: FusionConfig,
        baseline: Baseline,
        known: FusionSearch | None,
        lessons: Callable[[], Iterable[Knobs]],
    ) -> None:
        """`known` is what the fusion cache holds. `lessons` gives settings that helped similar fusions."""
        self.outline = outline
        self.roofline_seconds = outline.roofline_seconds or 0.0
        self.result = known
        """None while the search is open."""
        self.fault = ""
        """How our own compiler failed, if it did."""
        self.stock_seconds = (known.stock_seconds if known else None) or 0.0
        """Zero until it is measured."""
        self._known = known
        self._lab = lab
        self._limit = CANDIDATE_SECONDS + 100 * baseline.seconds
        self._dispatch_seconds = baseline.dispatch_seconds
        self._trials = list(known.trials) if known else []
        self._seeds: tuple[Knobs, ...] | None = None
        self._reason = ""
        self._fingerprint = outline.fingerprint
        self._lessons = lessons
        self._neighbours: tuple[Knobs, Sequence[Knobs]] | None = None
        self._anchored = self._best()
        """The last candidate to be timed against XLA at length."""

    @property
    def trials(self) -> Sequence[Trial]:
        return self._trials

    @property
    def cached(self) -> bool:
        return self._known is not None and self.result is self._known

    @property
    def started(self) -> bool:
        return bool(self._trials)

    @property
    def best_seconds(self) -> float:
        if self.result and self.result.knobs is None:
            return self.stock_seconds
        return min(_seconds(best), self.stock_seconds) if (best := self._best()) else self.stock_seconds

    @property
    def slack(self) -> float:
        """How far the best time lies above the roofline. A roofline that it clearly beats is no bound."""
        working = max(self.best_seconds - self._dispatch_seconds, 0.0)
        is_bound = self.started and working > _BELOW_ROOFLINE * self.roofline_seconds
        return max(working - self.roofline_seconds, 0.0) if is_bound else working

    @property
    def promise(self) -> float:
        """The seconds, in each run of the fusion, that another candidate may be hoped to save."""
        since = self._trials[self._trials.index(best) + 1 :] if (best := self._best()) else []
        fruitless = sum(t.verdict is Verdict.TIMED and t.knobs not in (self._seeds or ()) for t in since)
        return self.slack * _PATIENCE**fruitless

    def open(self) -> bool:
        """Time the fusion under XLA, and find its seeds. False if there is nothing to search."""
        self._seeds, self.result = (), None
        try:
            opening = self._lab.within(self._limit, Lab.open)(self._fingerprint)
        except Failure as failure:
            self.fault = f"Preparing a fusion {failure}"
            return False
        self._seeds, self._reason = opening.seeds, opening.reason
        self.stock_seconds = self.stock_seconds or opening.stock_seconds
        return bool(self._seeds)

    def step(self) -> bool:
        """Try one more candidate. False if there is none worth trying."""
        if self.fault or len(self._casualties) >= _MAX_CASUALTIES:
            return False
        if not self._anchored:
            self._anchor()
        tried = [trial.knobs for trial in self._trials]
        try:
            knobs = next((knobs for knobs in self._candidates() if knobs not in tried), None)
        except Hung:
            return False  # A fusion too large to refine in time keeps its best so far.
        except Failure as failure:
            self.fault = f"Listing a fusion's candidates {failure}"
            return False
        if knobs is not None:
            self._trials.append(self._measure(knobs, self._best()))
            if (
                self._anchored
                and (best := self._best())
                and _differ(_seconds(best), _seconds(self._anchored))
            ):
                self._anchor()
        return knobs is not None

    def settle(self, *, complete: bool) -> FusionSearch:
        """End the search with its fastest candidate that is right, if that one is fast enough."""
        if self._known and self._known.complete and tuple(self._trials) == self._known.trials:
            self.result = self._known
            return self.result
        self._rematch()
        error = self._verify_best()
        best = self._best()
        self.result = FusionSearch(
            fingerprint=self._fingerprint,
            knobs=best.knobs if best and error else None,
            reason="" if error else self._why_not(complete),
            stock_seconds=self.stock_seconds or None,
            tuned_seconds=best.seconds if best else None,
            error=error,
            trials=tuple(self._trials),
            complete=complete,
        )
        return self.result

    @property
    def _casualties(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.verdict in _CASUALTIES]

    def _best(self) -> Trial | None:
        return next(reversed(_leaders(self._trials)), None)

    def _candidates(self) -> Iterator[Knobs]:
        if not self._seeds:
            return
        first = self._seeds[0]
        yield first
        yield from (first | settings for settings in self._lessons() if settings.keys() <= first.keys())
        yield from self._seeds
        if (best := self._best()) and _seconds(best) < _HOPELESS * self.stock_seconds:
            if not self._neighbours or self._neighbours[0] != best.knobs:
                found = self._lab.within(self._limit, Lab.neighbours)(self._fingerprint, best.knobs)
                self._neighbours = best.knobs, found
            # A setting that was tried and left behind waits for the ones that never were.
            seen = Counter(setting for trial in self._trials for setting in trial.knobs.items())
            yield from sorted(
                self._neighbours[1], key=lambda knobs: min((seen[s] for s in knobs.items()), default=0)
            )

    def _measure(self, knobs: Knobs, rival: Trial | None) -> Trial:
        measure = self._lab.within(self._limit, Lab.measure)
        try:
            measured = measure(self._fingerprint, knobs, rival.knobs if rival else None)
        except Failure as failure:
            return self._casualty(knobs, failure)
        if measured.verdict is not Verdict.TIMED:
            return Trial(knobs=knobs, verdict=measured.verdict, reason=measured.reason)
        # Only the ratio is trusted: the machine's speed drifts between one measurement and the next.
        seconds = measured.ratio * (_seconds(rival) if rival else self.stock_seconds)
        return Trial(knobs=knobs, verdict=Verdict.TIMED, seconds=seconds)

    def _anchor(self) -> None:
        """Times are a chain of ratios, and one noisy link spoils all after it. So time the best against XLA
        afresh, and rescale the others to agree. If that surprises, it is done twice."""
        best = self._best()
        if not best or self.fault or best == self._anchored:
            return
        anchor = self._lab.within(self._limit, Lab.anchor)
        chained = _seconds(best) / self.stock_seconds
        try:
            duels = [anchor(self._fingerprint, best.knobs)]
            if _differ(duels[0].ratio, chained) or _differ(duels[0].rival_seconds, self.stock_seconds):
                duels.append(anchor(self._fingerprint, best.knobs))
        except Failure as failure:
            self._replace(best, self._casualty(best.knobs, failure))
            return
        # A busy machine only ever makes a time longer.
        self.stock_seconds = min(duel.rival_seconds for duel in duels)
        scale = min(duel.ratio * duel.rival_seconds for duel in duels) / _seconds(best)
        self._trials = [
            t.model_copy(update={"seconds": t.seconds and t.seconds * scale}) for t in self._trials
        ]
        self._anchored = self._best()

    def _rematch(self) -> None:
        """The winner may have been lucky: time the first and the previous leader against it again."""
        leaders = _leaders(self._trials)
        for leader in leaders[:-1][:1] + leaders[1:-1][-1:]:
            if not self.fault:
                self._replace(leader, self._measure(leader.knobs, leaders[-1]))

    def _verify_best(self) -> Accuracy | None:
        """Strike out candidates until the best is right. Gives its error, or None if XLA keeps the fusion."""
        for _ in range(_MAX_CASUALTIES):
            self._anchor()
            # A winner that skips work may have been so fast that no other seed was tried.
            while self._casualties and not self._best() and self.step():
                pass
            if self.fault or not (best := self._best()) or _seconds(best) > _CONTENDER * self.stock_seconds:
                break
            try:
                finding = self._lab.within(10 * self._limit, Lab.verify)(self._fingerprint, best.knobs)
            except Failure as failure:
                self._replace(best, self._casualty(best.knobs, failure))
                continue
            if not finding.fault:
                self._reason = finding.doubt
                return None if finding.doubt else finding.error
            self._lab.restart()  # It ran unguarded while it was timed, and may have written anywhere.
            self._replace(best, best.model_copy(update={"verdict": Verdict.WRONG, "reason": finding.fault}))
        return None

    def _casualty(self, knobs: Knobs, failure: Failure) -> Trial:
        if isinstance(failure, Raised):
            self.fault = f"A candidate {failure}"
        verdict = Verdict.HUNG if isinstance(failure, Hung) else Verdict.CRASHED
        return Trial(knobs=knobs, verdict=verdict, reason=str(failure))

    def _replace(self, old: Trial, new: Trial) -> None:
        self._trials[self._trials.index(old)] = new

    def _why_not(self, complete: bool) -> str:
        if self.fault or self._reason:
            return self.fault or self._reason
        if self._casualties:
            return f"No candidate was both right and fast. The first to fail: {self._casualties[0].reason}"
        if self._best():
            return "XLA is faster"
        if self._trials:
            return f"No candidate could be built: {self._trials[0].reason}"
        return "It takes too little of the module's time" if complete else "The budget ran out before it"


def lesson(trials: Sequence[Trial]) -> Knobs:
    """The settings in which a search's best candidate differs from its first."""
    best = next(reversed(_leaders(trials)), None)
    return dict(best.knobs.items() - trials[0].knobs.items()) if best else {}


def _leaders(trials: Iterable[Trial]) -> list[Trial]:
    """Each candidate that was clearly faster than all before it."""
    leaders: list[Trial] = []
    for trial in trials:
        if trial.verdict is Verdict.TIMED and (
            not leaders or _seconds(trial) < _REAL_GAIN * _seconds(leaders[-1])
        ):
            leaders.append(trial)
    return leaders


def _differ(one: float, other: float) -> bool:
    return abs(math.log(one / other)) > math.log(_SURPRISE)


def _seconds(trial: Trial) -> float:
    return trial.seconds or 0.0
