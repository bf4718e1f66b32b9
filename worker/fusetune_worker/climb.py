"""The search over one fusion: its seeds, then hill climbing, then verification of the winner."""

from collections import Counter
from collections.abc import Iterator

from fusetune_schemas.config import Accuracy, FusionSearch, Knobs, Trial, Verdict
from fusetune_worker.protocol import Baseline, Lab
from fusetune_worker.remote import Remote
from fusetune_worker.sandbox.process import Failure, Hung, Raised

CANDIDATE_SECONDS = 20.0
"""To compile and time one candidate, beyond what its runs should take."""

_REAL_GAIN = 0.98
_PATIENCE = 0.75
"""What each fruitless candidate leaves of the hope that the next will be better."""
# After its seeds, a fusion this much slower than XLA will not be saved by its tile sizes.
_HOPELESS = 2.5
# A kernel slower than this is not worth verifying. One a little slower may still win in the whole module.
_CONTENDER = 1.1
_DOUBTFUL = 0.9
_MAX_CASUALTIES = 3
_CASUALTIES = (Verdict.WRONG, Verdict.CRASHED, Verdict.HUNG)


class Climb:
    def __init__(self, lab: Remote, fingerprint: str, baseline: Baseline, known: FusionSearch | None) -> None:
        """`known` is what the fusion cache holds."""
        self.fingerprint = fingerprint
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

    @property
    def cached(self) -> bool:
        return self._known is not None and self.result is self._known

    @property
    def started(self) -> bool:
        return bool(self._trials)

    @property
    def best_seconds(self) -> float:
        return min(_seconds(best), self.stock_seconds) if (best := self._best()) else self.stock_seconds

    @property
    def promise(self) -> float:
        """The seconds, in each run of the fusion, that another candidate may be hoped to save."""
        since = self._trials[self._trials.index(best) + 1 :] if (best := self._best()) else []
        fruitless = sum(t.verdict is Verdict.TIMED and t.knobs not in (self._seeds or ()) for t in since)
        return max(self.best_seconds - self._dispatch_seconds, 0.0) * _PATIENCE**fruitless

    def open(self) -> bool:
        """Time the fusion under XLA, and find its seeds. False if there is nothing to search."""
        self._seeds, self.result = (), None
        try:
            opening = self._lab.within(self._limit, Lab.open)(self.fingerprint)
        except Failure as failure:
            self.fault = f"Preparing a fusion {failure}"
            return False
        self._seeds, self._reason = opening.seeds, opening.reason
        self.stock_seconds = self.stock_seconds or opening.stock_seconds
        return bool(self._seeds)

    def step(self) -> bool:
        """Try one more candidate. False if there is none worth trying."""
        if self.fault or sum(trial.verdict in _CASUALTIES for trial in self._trials) >= _MAX_CASUALTIES:
            return False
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
            fingerprint=self.fingerprint,
            knobs=best.knobs if best and error else None,
            reason="" if error else self._why_not(complete),
            stock_seconds=self.stock_seconds or None,
            tuned_seconds=best.seconds if best else None,
            error=error,
            trials=tuple(self._trials),
            complete=complete,
        )
        return self.result

    def _leaders(self) -> list[Trial]:
        """Each candidate that was clearly faster than all before it."""
        leaders: list[Trial] = []
        for trial in self._trials:
            if trial.verdict is Verdict.TIMED and (
                not leaders or _seconds(trial) < _REAL_GAIN * _seconds(leaders[-1])
            ):
                leaders.append(trial)
        return leaders

    def _best(self) -> Trial | None:
        return next(reversed(self._leaders()), None)

    def _candidates(self) -> Iterator[Knobs]:
        yield from self._seeds or ()
        if (best := self._best()) and _seconds(best) < _HOPELESS * self.stock_seconds:
            neighbours = self._lab.within(self._limit, Lab.neighbours)(self.fingerprint, best.knobs)
            # A setting that was tried and left behind waits for the ones that never were.
            seen = Counter(setting for trial in self._trials for setting in trial.knobs.items())
            yield from sorted(neighbours, key=lambda knobs: min((seen[s] for s in knobs.items()), default=0))

    def _measure(self, knobs: Knobs, rival: Trial | None) -> Trial:
        measure = self._lab.within(self._limit, Lab.measure)
        try:
            measured = measure(self.fingerprint, knobs, rival.knobs if rival else None)
        except Failure as failure:
            return self._casualty(knobs, failure)
        if measured.verdict is not Verdict.TIMED:
            return Trial(knobs=knobs, verdict=measured.verdict, reason=measured.reason)
        # Only the ratio is trusted: the machine's speed drifts between one measurement and the next.
        seconds = measured.ratio * (_seconds(rival) if rival else self.stock_seconds)
        return Trial(knobs=knobs, verdict=Verdict.TIMED, seconds=seconds)

    def _rematch(self) -> None:
        """The winner may have been lucky: time the first and the previous leader against it again. And all
        times rest on the first candidate's duel with XLA, so repeat that if it says that XLA wins."""
        best = self._best()
        if best and not self.fault and _seconds(best) > _DOUBTFUL * self.stock_seconds:
            again = self._measure(best.knobs, None)
            scale = (again.seconds or _seconds(best)) / _seconds(best)
            self._trials = [
                t.model_copy(update={"seconds": t.seconds and t.seconds * scale}) for t in self._trials
            ]
        leaders = self._leaders()
        for leader in leaders[:-1][:1] + leaders[1:-1][-1:]:
            if not self.fault:
                self._replace(leader, self._measure(leader.knobs, leaders[-1]))

    def _verify_best(self) -> Accuracy | None:
        """Strike out candidates until the best is right. Gives its error, or None if XLA keeps the fusion."""
        for _ in range(_MAX_CASUALTIES):
            if self.fault or not (best := self._best()) or _seconds(best) > _CONTENDER * self.stock_seconds:
                break
            try:
                finding = self._lab.within(10 * self._limit, Lab.verify)(self.fingerprint, best.knobs)
            except Failure as failure:
                self._replace(best, self._casualty(best.knobs, failure))
                continue
            if not finding.fault:
                self._reason = finding.doubt
                return None if finding.doubt else finding.error
            self._replace(best, best.model_copy(update={"verdict": Verdict.WRONG, "reason": finding.fault}))
            self._lab.restart()  # It ran unguarded while it was timed, and may have written anywhere.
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
        if casualty := next((trial for trial in self._trials if trial.verdict in _CASUALTIES), None):
            return f"No candidate was both right and fast. The first to fail: {casualty.reason}"
        if self._best():
            return "XLA is faster"
        if self._trials:
            return f"No candidate could be built: {self._trials[0].reason}"
        return "It takes too little of the module's time" if complete else "The budget ran out before it"


def _seconds(trial: Trial) -> float:
    return trial.seconds or 0.0
