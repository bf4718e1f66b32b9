"""The search over one fusion: its seeds, then hill climbing, then verification of the winner."""

from collections.abc import Iterator

from fusetune_schemas.config import Accuracy, FusionSearch, Knobs, Trial, Verdict
from fusetune_worker.protocol import Lab
from fusetune_worker.remote import Remote
from fusetune_worker.sandbox.process import Failure, Hung, Raised

CANDIDATE_SECONDS = 20.0
"""To compile and time one candidate, beyond what its runs should take."""

_REAL_GAIN = 0.98
# After its seeds, a fusion this much slower than XLA will not be saved by its tile sizes.
_HOPELESS = 2.5
# A kernel slower than this is not worth verifying. One a little slower may still win in the whole module.
_CONTENDER = 1.1
_MAX_CASUALTIES = 3
_CASUALTIES = (Verdict.WRONG, Verdict.CRASHED, Verdict.HUNG)
_PATIENCE = 0.72
"""What each fruitless candidate leaves of the hope that the next will be better."""


class Climb:
    def __init__(
        self, lab: Remote, fingerprint: str, stock_seconds: float, known: FusionSearch | None
    ) -> None:
        """`stock_seconds` is the whole module's time, which scales the time limits."""
        self.fingerprint = fingerprint
        self.result = known
        """None while the search is open."""
        self.fault = ""
        """How our own compiler failed, if it did."""
        self._known = known
        self._lab = lab
        self._limit = CANDIDATE_SECONDS + 100 * stock_seconds
        self._trials = list(known.trials) if known else []
        self._stock_seconds = known.stock_seconds if known else None
        self._seeds: tuple[Knobs, ...] | None = None
        self._reason = ""

    @property
    def cached(self) -> bool:
        return self._known is not None and self.result is self._known

    @property
    def started(self) -> bool:
        return bool(self._trials)

    @property
    def promise(self) -> float:
        """The seconds, in each run of the fusion, that another candidate may be hoped to save."""
        if not (ranked := self._ranked()):
            return self._stock_seconds or 0.0
        best = ranked[0]
        fruitless = [
            trial
            for trial in self._trials[self._trials.index(best) + 1 :]
            if trial.verdict is Verdict.TIMED and trial.knobs not in (self._seeds or ())
        ]
        return min(best.seconds or 0.0, self._stock_seconds or 0.0) * _PATIENCE ** len(fruitless)

    def open(self) -> bool:
        """Time the fusion under XLA, and find its seeds. False if there is nothing to search."""
        if self._seeds is None:
            self._seeds, self.result = (), None
            try:
                opening = self._lab.within(self._limit, Lab.open)(self.fingerprint)
            except Failure as failure:
                self.fault = f"Opening its search {failure}"
            else:
                self._seeds, self._reason = opening.seeds, opening.reason
                self._stock_seconds = self._stock_seconds or opening.stock_seconds
        return bool(self._seeds)

    def step(self) -> bool:
        """Try one more candidate. False if there is none worth trying."""
        if not self.open() or self._given_up():
            return False
        tried = [trial.knobs for trial in self._trials]
        try:
            knobs = next((knobs for knobs in self._candidates() if knobs not in tried), None)
        except Failure as failure:
            self.fault = f"Listing its candidates {failure}"
            return False
        if knobs is not None:
            self._trials.append(self._measure(knobs))
        return knobs is not None

    def settle(self, *, complete: bool) -> FusionSearch:
        """End the search with its fastest candidate that is right, if that one is fast enough."""
        if self._known and self._known.complete and tuple(self._trials) == self._known.trials:
            self.result = self._known
            return self.result
        winner, error = self._verified_winner() or (None, None)
        best = winner or next(iter(self._ranked()), None)
        self.result = FusionSearch(
            fingerprint=self.fingerprint,
            knobs=winner.knobs if winner else None,
            reason="" if winner else self._why_not(complete),
            stock_seconds=self._stock_seconds,
            tuned_seconds=best.seconds if best else None,
            error=error,
            trials=tuple(self._trials),
            complete=complete,
        )
        return self.result

    def _ranked(self) -> list[Trial]:
        """Fastest first. A later candidate must be clearly faster to pass an earlier one."""
        timed = [trial for trial in self._trials if trial.verdict is Verdict.TIMED]
        best = timed[:1]
        for trial in timed:
            if (trial.seconds or 0.0) < _REAL_GAIN * (best[0].seconds or 0.0):
                best = [trial]
        return best + sorted((trial for trial in timed if trial not in best), key=lambda t: t.seconds or 0.0)

    def _slowdown(self, trial: Trial) -> float:
        return (trial.seconds or 0.0) / (self._stock_seconds or 1.0)

    def _given_up(self) -> bool:
        return bool(self.fault) or sum(t.verdict in _CASUALTIES for t in self._trials) >= _MAX_CASUALTIES

    def _candidates(self) -> Iterator[Knobs]:
        yield from self._seeds or ()
        if (ranked := self._ranked()) and self._slowdown(ranked[0]) < _HOPELESS:
            yield from self._lab.within(self._limit, Lab.neighbours)(self.fingerprint, ranked[0].knobs)

    def _measure(self, knobs: Knobs) -> Trial:
        rival = next(iter(self._ranked()), None)
        try:
            measured = self._lab.within(self._limit, Lab.measure)(
                self.fingerprint, knobs, rival.knobs if rival else None
            )
        except Failure as failure:
            return self._casualty(knobs, failure)
        if measured.verdict is not Verdict.TIMED:
            return Trial(knobs=knobs, verdict=measured.verdict, reason=measured.reason)
        # Only the ratio is trusted: the machine's speed drifts between one measurement and the next.
        seconds = measured.ratio * ((rival.seconds if rival else self._stock_seconds) or 0.0)
        return Trial(knobs=knobs, verdict=Verdict.TIMED, seconds=seconds)

    def _casualty(self, knobs: Knobs, failure: Failure) -> Trial:
        if isinstance(failure, Raised):
            self.fault = f"A candidate {failure}"
        verdict = Verdict.HUNG if isinstance(failure, Hung) else Verdict.CRASHED
        return Trial(knobs=knobs, verdict=verdict, reason=str(failure))

    def _verified_winner(self) -> tuple[Trial, Accuracy | None] | None:
        for trial in self._ranked()[:_MAX_CASUALTIES]:
            if self.fault or self._slowdown(trial) > _CONTENDER:
                break
            index = self._trials.index(trial)
            try:
                finding = self._lab.within(10 * self._limit, Lab.verify)(self.fingerprint, trial.knobs)
            except Failure as failure:
                self._trials[index] = self._casualty(trial.knobs, failure)
                continue
            if finding.fault:
                self._trials[index] = trial.model_copy(
                    update={"verdict": Verdict.WRONG, "reason": finding.fault}
                )
                self._lab.restart()  # It ran unguarded while it was timed, and may have written anywhere.
            elif finding.doubt:
                self._reason = finding.doubt
                break
            else:
                return trial, finding.error
        return None

    def _why_not(self, complete: bool) -> str:
        if self.fault or self._reason:
            return self.fault or self._reason
        if casualty := next((trial for trial in self._trials if trial.verdict in _CASUALTIES), None):
            return f"No candidate was both right and fast. The first that failed: {casualty.reason}"
        if self._ranked():
            return "XLA is faster"
        if self._trials:
            return f"No candidate could be built: {self._trials[0].reason}"
        return "It takes too little of the module's time" if complete else "The budget ran out before it"
